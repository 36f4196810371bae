import pytest

import testbench
from testbench import Simulator
from testbench.checks.failure import Symptom
from testbench.checks.runner import CheckRunner, Outcome, Settings
from testbench.links.base import Traits
from testbench.links.transports.simulated import SimulatorLink
from testbench.protocols.minrpc.checks.catalog import CHECKS
from testbench.protocols.minrpc.wire import packets, session
from testbench.protocols.minrpc.wire.packets import Code, Raised, Return
from testbench.protocols.minrpc.wire.values import NULL
from testbench.wire.frames import Drop
from tests.checks import broken
from tests.checks.boards import BY_NAME, as_board
from tests.checks.broken import Broken, dropped, when
from tests.checks.seeds import first_failure

STRICT = Settings(strict=True)


def run_all(link, settings=STRICT):
    runner = CheckRunner(link, settings)
    return {check.name: runner.run(check) for check in CHECKS}, runner.capacity


def names(results, outcome):
    return [name for name, result in results.items() if result.outcome is outcome]


@pytest.mark.slow
@pytest.mark.parametrize("size", [256, 512, 2048, 65536])
def test_the_simulator_passes(size):
    results, capacity = run_all(testbench.open_link(f"sim://?rx_buffer={size}"))
    assert names(results, Outcome.PASSED) == list(BY_NAME)
    assert str(capacity) == f"{size:,} bytes, as advertised"


@pytest.mark.slow
@pytest.mark.parametrize("name", BY_NAME)
def test_each_check_fails_on_a_device_that_is_broken_in_its_way(name):
    result, _ = first_failure(lambda: broken.link_to(name), BY_NAME[name], strict=True)
    assert (result.outcome, result.remark) == (Outcome.FAILED, "")
    assert result.failure.steps


@pytest.mark.parametrize("code", [Code.GetGlobalFunc, Code.DevAllocData, Code.DevFreeData])
def test_a_device_that_ignores_a_surplus_argument_fails(code):
    result = CheckRunner(SimulatorLink(Broken(*broken.ignores_surplus(code)))).run(
        BY_NAME["wrong-argument-type"]
    )
    assert result.outcome is Outcome.FAILED
    assert result.failure.symptom is Symptom.WRONG_REPLY


def test_a_device_that_uploads_by_the_shape_fails():
    fault = broken.changed(packets.CopyTo, broken.by_shape_on_any_device)
    result = CheckRunner(SimulatorLink(Broken(*fault))).run(BY_NAME["copy-on-other-device"])
    assert result.outcome is Outcome.FAILED
    assert result.failure.happened.startswith("byte 8 of the block")


@pytest.mark.slow
@pytest.mark.parametrize(("real", "advertised"), [(65536, 2048), (513, 512), (3001, 256), (1024, 1000)])
def test_the_real_limit_is_measured_and_compared_with_the_advertised(real, advertised):
    results, capacity = run_all(SimulatorLink(Simulator(real, advertise=advertised)))
    assert names(results, Outcome.PASSED) == list(BY_NAME)
    assert results["buffer-size"].remark == f"{real:,} bytes, though {advertised:,} are advertised"
    assert capacity.exact == real


def test_a_device_that_advertises_too_much_is_measured():
    result = CheckRunner(broken.link_to("buffer-size")).run(BY_NAME["buffer-size"])
    assert result.failure.happened == "it is 300 bytes, though 512 are advertised"


@pytest.mark.slow
def test_a_heap_smaller_than_the_buffer_skips_only_what_must_be_read_back():
    results, capacity = run_all(testbench.open_link("sim://?heap=4k"))
    unproved = ["below-limit", "at-limit", "at-limit-escaped", "at-limit-after-handshake", "buffer-size"]
    assert names(results, Outcome.SKIPPED) == unproved
    assert names(results, Outcome.PASSED) == [name for name in BY_NAME if name not in unproved]
    assert (capacity.answered, capacity.dropped) == (65536, 65537)


def test_what_the_device_lacks_is_a_skip_with_its_reason():
    results, _ = run_all(testbench.open_link("sim://?heap=0"))
    assert not names(results, Outcome.FAILED)
    for name in "copy-round-trip", "bad-crc", "exhaust-heap", "any-damage", "memory-model":
        assert results[name].outcome is Outcome.SKIPPED
        assert "cannot allocate" in results[name].remark


@pytest.mark.slow
def test_a_board_gets_nothing_wild_and_no_shutdown_and_keeps_no_block():
    exchanges = []
    simulator = Simulator(512, observer=lambda *exchange: exchanges.append(exchange))
    results, _ = run_all(as_board(simulator))
    assert names(results, Outcome.SKIPPED) == [check.name for check in CHECKS if check.clause == 6]
    refusals = [reply.text for _, reply in exchanges if isinstance(reply, Raised)]
    assert not [
        text for text in refusals if "live block" in text or "is not a" in text.partition(":")[0][:30]
    ]
    assert packets.Shutdown() not in [request for request, _ in exchanges]
    assert (simulator.heap.blocks, simulator.counters.resets) == ({}, 0)


@pytest.mark.slow
def test_unsafe_runs_the_strict_checks_on_a_board():
    results, _ = run_all(as_board(Simulator(512)), Settings(unsafe=True))
    assert names(results, Outcome.PASSED) == list(BY_NAME)


def test_with_no_reset_an_overflow_leaves_a_lower_bound_and_the_rest_not_run():
    results, capacity = run_all(as_board(Broken(*broken.FAULTS["over-limit"])))
    assert names(results, Outcome.FAILED) == ["buffer-size"]
    assert str(capacity) == "at least 512 bytes; 512 are advertised"
    assert results["short-packet"].outcome is Outcome.NOT_RUN
    assert results["bad-crc"].outcome is Outcome.PASSED


@pytest.mark.slow
def test_with_a_reset_one_failure_does_not_spoil_the_rest():
    results, capacity = run_all(as_board(Broken(*broken.FAULTS["over-limit"]), resettable=True))
    failed = [name for name in names(results, Outcome.FAILED) if not BY_NAME[name].generated]
    assert failed == ["over-limit", "double-limit", "nested-frame", "huge-length"]
    assert (names(results, Outcome.NOT_RUN), capacity.exact) == ([], 512)


@pytest.mark.slow
def test_a_handshake_recovers_a_board_and_its_blocks_are_freed():
    device = Broken(*broken.FAULTS["bad-crc"])
    results, _ = run_all(as_board(device))
    assert "bad-crc" in names(results, Outcome.FAILED)
    assert (names(results, Outcome.NOT_RUN), device.heap.blocks) == ([], {})


@pytest.mark.parametrize(
    ("fault", "symptom"),
    [
        (when("event", dropped(Drop.CUT), lambda mcu, *_: mcu._reply(Return(NULL))), Symptom.WRONG_REPLY),
        (broken.FAULTS["cut-frame"], Symptom.LOST_REQUEST),
        (
            when("event", dropped(Drop.CUT), lambda mcu, *_: mcu._receive(session.TERMINATE)),
            Symptom.NEEDS_HANDSHAKE,
        ),
        (when("event", dropped(Drop.CUT), broken.hang), Symptom.NEEDS_RESET),
        (when("event", dropped(Drop.CUT), lambda mcu, *_: mcu.reset()), Symptom.DIED),
    ],
)
def test_symptoms(fault, symptom):
    assert CheckRunner(SimulatorLink(Broken(*fault))).run(BY_NAME["cut-frame"]).failure.symptom is symptom


@pytest.mark.slow
def test_a_device_may_take_each_liberty_that_the_contract_gives():
    """It is silent at malformed packets, ignores their length field, and refuses large frames aloud."""

    class Lax(Simulator):
        def _dropped(self, event):
            if event.reason is Drop.TOO_LARGE:
                self._reply(Raised("too large"))

        def _serve(self, body):
            try:
                packet = broken.CLASSIC.decode(body)
            except broken.MalformedPacket as error:
                packet = error.salvaged
            if packet and packet.code not in (Code.DevGetAttr, 22):
                super()._serve(broken.CLASSIC.encode(packet))

    results, capacity = run_all(SimulatorLink(Lax(512)))
    assert (names(results, Outcome.PASSED), capacity.exact) == (list(BY_NAME), 512)


def test_a_strict_breach_is_a_warning_by_default():
    assert CheckRunner(broken.link_to("bad-free")).run(BY_NAME["bad-free"]).outcome is Outcome.WARNING


def test_a_property_is_shrunk_and_its_seed_repeats_it():
    first, seed = first_failure(lambda: broken.link_to("any-encoding"), BY_NAME["any-encoding"])
    second = CheckRunner(broken.link_to("any-encoding"), Settings(seed=seed)).run(BY_NAME["any-encoding"])
    assert first.failure == second.failure
    assert first.failure.steps[1].said[0].startswith("CopyToRemote 2 bytes")


@pytest.mark.slow
def test_the_plan_allows_for_the_lines_speed():
    """Every byte of a run is counted, and timed at 115,200 baud."""
    sizes = []

    class Counted(SimulatorLink):
        def write(self, data, timeout):
            sizes.append(len(data))
            return super().write(data, timeout)

        def read(self, timeout):
            sizes.append(len(data := super().read(timeout)))
            return data

    link = Counted(Simulator())
    link.traits = Traits("a slow line", byte_time=10 / 115200)
    planned = CheckRunner(link).expected_seconds(CHECKS)
    run_all(link)
    wire_time = sum(sizes) * link.traits.byte_time
    assert wire_time < 200
    assert planned == pytest.approx(wire_time, rel=0.2)
