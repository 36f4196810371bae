import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from testbench import DeviceTimeout, Simulator
from testbench.links.base import LinkWrapper
from testbench.links.transports.simulated import SimulatorLink
from testbench.protocols.minrpc.sim.heap import BASE, Heap, Refused
from testbench.protocols.minrpc.wire.packets import CopyTo
from testbench.workers.job import EpochResult
from testbench.workers.load import Load
from testbench.workers.soak import SoakResult, WorkerReport

SAMPLE = Path(__file__).parents[1] / "data" / "soak" / "version-1.json"


def soaked(simulator, epochs=4, call=None, link=None):
    """One round in each epoch."""
    load = Load(link or simulator, seconds=0, size=1024, call=call, timeout=1)
    load.open()
    try:
        return WorkerReport("sim", [load.run_epoch(epoch, lambda: None) for epoch in range(1, epochs + 1)])
    finally:
        load.close()


class PageHeap(Heap):
    """Behaves as TVM's page allocator does: a freed block is only ever given out again whole."""

    def __init__(self, size, page):
        super().__init__(size)
        self.page, self.carved, self.spans, self.spare = page, 0, {}, []

    def allocate(self, size, alignment=8):
        span = -(-size // self.page) * self.page
        address = next((address for address in self.spare if self.spans[address] >= span), None)
        if address:
            self.spare.remove(address)
            return address
        if self.carved + span > self.size:
            raise Refused("")
        address = super().allocate(span)
        self.spans[address], self.carved = span, self.carved + span
        assert address == BASE + self.carved - span
        return address

    def free(self, address):
        self.spare.append(address)


def test_a_sound_device_is_left_as_it_was():
    simulator = Simulator(512, heap=50_000)
    report = soaked(simulator)
    assert {(e.count, e.bytes_moved, e.errors, e.free_bytes) for e in report.epochs} == {(8, 2048, 0, 50_000)}
    assert (report.exit_status, report.memory.lost_bytes, simulator.heap.blocks) == (0, 0, {})


def test_a_leak_is_measured():
    simulator = Simulator(heap=50_000, functions={"leak": lambda: simulator.heap.allocate(64) and None})
    report = soaked(simulator, call="leak")
    assert (report.memory.lost_bytes, report.memory.leaking, report.exit_status) == (3 * 8 * 64, True, 1)


@pytest.mark.parametrize("page", [64, 256, 4096])
@pytest.mark.parametrize("call", [None, "leak"])
def test_a_page_allocator_is_gauged_and_not_carved_up(page, call):
    simulator = Simulator(functions={"leak": lambda: heap.allocate(1) and None})
    heap = simulator._runtime.heap = PageHeap(1 << 20, page)
    report = soaked(simulator, call=call)
    assert (report.errors, report.memory.leaking) == (0, bool(call))
    assert heap.carved <= 40 * max(page, 256) + 4096  # each of the 32 leaks can take a block of the gauge


def test_changed_bytes_are_errors():
    def flip(request, reply):
        if isinstance(request, CopyTo):
            simulator.heap.view(request.tensor.address, 5, 1)[0] ^= 1

    simulator = Simulator(observer=flip)
    report = soaked(simulator, epochs=2)
    assert (report.errors, report.exit_status, report.epochs[0].bytes_moved) == (2, 1, 0)
    assert "1 of 1,024 bytes changed; byte 5 " in report.epochs[0].first_error


@dataclass
class Deaf(LinkWrapper):
    """Loses the writes whose numbers are in `lost`."""

    inner: SimulatorLink
    lost: range
    writes: int = 0

    def __post_init__(self):
        self.traits = self.inner.traits

    def write(self, data, timeout):
        self.writes += 1
        return len(data) if self.writes in self.lost else self.inner.write(data, timeout)


def test_a_lost_request_is_counted_and_a_dead_device_ends_the_load():
    report = soaked(None, link=Deaf(SimulatorLink(Simulator()), range(20, 21)))
    assert [epoch.errors for epoch in report.epochs] == [1, 0, 0, 0]
    with pytest.raises(DeviceTimeout, match="no reply to"):
        soaked(None, link=Deaf(SimulatorLink(Simulator()), range(20, 10**6)))


@pytest.mark.parametrize(
    ("medians", "drifted"),
    [
        ([100, 101, 130, 160, 190, 200], True),
        ([200, 190, 100, 101], True),
        ([100, 101, 102, 103, 104, 105], False),
        ([100, 101, 100, 100, 99, 900], False),
    ],
)
def test_drift_is_a_lasting_change(medians, drifted):
    assert WorkerReport("", [EpochResult(median_us=median) for median in medians]).drift.drifted is drifted


def test_memory_that_went_once_is_no_leak():
    report = WorkerReport("", [EpochResult(free_bytes=free) for free in (900, 800, 800, 800)])
    assert (report.memory.lost_bytes, report.memory.leaking, report.exit_status) == (100, False, 0)


def test_the_json_has_all_of_the_sample():
    workers = json.loads(SAMPLE.read_text())["workers"]
    reports = [WorkerReport(w["target"], [EpochResult(**epoch) for epoch in w["epochs"]]) for w in workers]
    written = json.loads(SoakResult(reports).to_json())
    for epoch in (epoch for worker in written["workers"] for epoch in worker["epochs"]):
        assert epoch.pop("timeouts") == 0  # the one key that has been added
    assert written == json.loads(SAMPLE.read_text())


@pytest.mark.slow
def test_the_command_outlasts_a_worker(cli, tmp_path):
    (tmp_path / "well.py").write_text("def work(): pass")
    (tmp_path / "fatal.py").write_text("import os\ndef work(): os._exit(9)")
    targets = "sim://?functions=well.py", "sim://?functions=fatal.py"
    done = cli(
        "soak", *targets, "--epochs=4", "--seconds=0.01", "--call=work", "--json=out.json", cwd=tmp_path
    )
    assert done.returncode == 2
    assert "worker 2, sim://?functions=fatal.py, in epoch 1: the worker left" in done.stderr
    assert "4 epochs, 0 errors" in done.stdout
    assert "free memory: did not shrink" in done.stdout
    well, fatal = json.loads((tmp_path / "out.json").read_text())["workers"]
    assert (len(well["epochs"]), fatal["failure"]["kind"]) == (4, "killed")


@pytest.mark.slow
def test_a_target_that_cannot_be_opened_exits_2_before_any_load(cli, tmp_path):
    done = cli("soak", "sim://", tmp_path / "no-port")
    assert (done.returncode, done.stdout) == (2, "")
    assert "no-port, at start-up: cannot open" in done.stderr


@pytest.mark.slow
def test_each_device_that_hangs_has_its_timeouts_counted_and_a_section_that_says_so(cli, tmp_path):
    targets = [f"sim://?faults=d2h:stall@{offset}+20" for offset in (3000, 12000)]
    flags = "--timeout=0.1 --epochs=50 --seconds=0.0001 --json=out.json --html=out.html"
    done = cli("soak", *targets, *flags.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout.count("3 errors (3 timeouts), then it dropped out")) == (1, 2)
    report = json.loads((tmp_path / "out.json").read_text())
    assert [sum(epoch["timeouts"] for epoch in worker["epochs"]) for worker in report["workers"]] == [3, 3]
    sections = (tmp_path / "out.html").read_text().split("<section")[1:]
    assert ["Dropped out in epoch" in each and "3 timeouts" in each for each in sections] == [True, True]


def test_a_reply_that_changes_is_an_error():
    simulator = Simulator()
    load = Load(simulator, seconds=0, size=16, call=None, timeout=1)
    load.open()
    answers = iter(range(100))
    load._device.interceptor = lambda function, args, call: call() + next(answers)
    assert "the same request was answered with" in load.run_epoch(1, lambda: None).first_error


def test_a_leak_that_leaves_no_room_for_the_gauge_is_no_pass():
    simulator = Simulator(functions={"leak": lambda: heap.allocate(1) and None})
    heap = simulator._runtime.heap = PageHeap(19 * 256, 256)
    load = Load(simulator, seconds=0, size=16, call="leak", timeout=1)
    load.open()
    report = WorkerReport("sim", [load.run_epoch(epoch, lambda: None) for epoch in (1, 2)])
    assert [epoch.errors for epoch in report.epochs] == [0, 1]
    assert "the heap has run out" in report.epochs[1].first_error


def test_no_load_is_no_pass():
    assert SoakResult([WorkerReport("sim://")]).exit_status == 2
