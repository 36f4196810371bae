"""`qemu:`, and QEMU as the judge of what Unicorn does."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

import testbench
from testbench.emulator.qemu.link import QemuLink
from testbench.errors import LinkClosed, LinkError, UsageError
from tests.builds import built
from tests.emulator.probes import STM32_BOARD, ask, crash, functions, hang, probe, word
from tests.emulator.qemu_sessions import PATIENCE, exchange, needs_qemu, receive, stop_after

pytestmark = needs_qemu


@pytest.mark.parametrize("board", ["mps2-an385", "virt-rv32"])
def test_the_server_answers(board):
    with testbench.connect(f"qemu:{built(board)}", timeout=PATIENCE) as device:
        assert device.system_lib()["echo"]("héllo") == "héllo"


def test_every_byte_passes_and_resets_work(cpu):
    data = bytes(range(256)) + b"\x01x\x01c\r\n\x03\x04"  # with the escapes of QEMU's console
    with QemuLink(probe(cpu)) as link:
        assert exchange(link, b"".join(b"e%c" % byte for byte in data), 1 + len(data)) == b">" + data
        assert link.diagnose() is None
        assert exchange(link, b"R", 1) == b">"
        link.send(b"a", PATIENCE)
        link.reset()
        assert exchange(link, b"e!", 2) == b">!"


def test_results_do_not_depend_on_where_unicorn_pauses_and_agree_with_qemu(boot, monkeypatch):
    """Unicorn has been known to break an IT block at an instruction limit and at a memory hook."""
    requests = [part for seed in (1, 0x1234_5678, 0xDEAD_BEEF) for part in (b"I" + word(seed), b"!")]

    def run(length):
        monkeypatch.setattr("testbench.emulator.running.runner.SLICE", length)
        link = boot(probe())
        return b"".join(ask(link, request) for request in requests)

    results = {run(length) for length in (*range(1, 24), 10_000)}
    assert len(results) == 1
    (expected,) = results
    with QemuLink(probe()) as link:
        assert exchange(link, b"".join(requests), 1 + len(expected)) == b">" + expected


@pytest.mark.parametrize("core", ["m4", "m7"])
def test_floating_point_gets_a_machine_that_has_it(core):
    with QemuLink(probe(core)) as link:
        assert exchange(link, b"F" + word(1001), 5) == b">" + word(3103)


@pytest.mark.slow
@pytest.mark.parametrize("request_", [b"r" + word(0x9000_0000), b"u", b"+", b"j" + word(0x9000_0001)])
def test_a_crash_is_named_as_in_unicorn(boot, cpu, request_):
    expected = crash(boot(probe(cpu)), request_)
    with QemuLink(probe(cpu)) as link:
        stop = stop_after(link, request_)
    assert (stop.kind, stop.summary.split()[-1]) == (expected.kind, expected.summary.split()[-1])
    assert list(map(str, stop.chain)) == list(map(str, expected.chain))


@pytest.mark.slow
@pytest.mark.parametrize("request_", [b"a", b"l", b"z"])
def test_a_spin_is_named_as_in_unicorn(boot, cpu, request_):
    expected = hang(boot(probe(cpu), budget=100_000), request_)
    with QemuLink(probe(cpu)) as link:
        stop = stop_after(link, request_)
        assert link.diagnose().chain == stop.chain
    assert (stop.kind, functions(stop)) == ("spin", functions(expected))


def test_a_stack_overflow_on_a_cortex_m():
    with QemuLink(probe()) as link:
        stop = stop_after(link, b"o\0")
    assert (stop.kind, functions(stop)[:2]) == ("stack overflow", ["ping", "pong"])


def test_a_fault_in_the_fault_handler():
    with QemuLink(probe("m3", "-DFAULT_AGAIN")) as link:
        stop = stop_after(link, b"r" + word(0x9000_0000))
    assert (stop.kind, functions(stop)) == ("lockup", ["illegal", "on_fault"])


def test_interrupts_are_delivered_and_sleep_is_no_hang():
    with QemuLink(probe("m3", '-DINTERRUPTS="wfi"')) as link:
        assert receive(link, 1) == b">"
        assert exchange(link, b"ping", 4) == b"ping"
        assert link.diagnose() is None


@pytest.mark.parametrize(
    ("machine", "error", "message"),
    [
        ('qemu = "no-such"', LinkError, "did not start: .*unsupported machine"),
        ("", UsageError, "no QEMU machine"),
    ],
)
def test_a_board_that_qemu_lacks(tmp_path, machine, error, message):
    board = tmp_path / "board.toml"
    board.write_text(STM32_BOARD.read_text().replace('qemu = "netduino2"', machine))
    with pytest.raises(error, match=message):
        QemuLink(probe("m3", "-DSTM32", flash=0x08000000), str(board))


def test_a_missing_qemu_is_named(monkeypatch):
    path = probe("rv32")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(LinkError, match=r"qemu-system-riscv32 is not installed.*qemu-system-misc"):
        QemuLink(path)


def test_a_closed_link_says_so():
    link = QemuLink(probe())
    link.close()
    link.close()
    with pytest.raises(LinkClosed):
        link.read(0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_qemu_does_not_outlive_a_killed_parent(tmp_path):
    path = shutil.copy(probe(), tmp_path / "with, a comma.elf")
    script = "import pathlib, testbench.emulator.qemu.link as q; "
    script += f"q.QemuLink(pathlib.Path({str(path)!r})); input('up')"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        assert parent.stdout.read(2) == b"up"
        assert len(processes_with(path)) == 2
        parent.kill()
    deadline = time.monotonic() + PATIENCE
    while processes_with(path) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not processes_with(path)


def processes_with(argument):
    found = []
    for entry in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if os.fsencode(argument) in entry.read_bytes().replace(b",,", b","):
                found.append(entry)
    return found
