"""What the emulator does to the process that it runs in, and what it says when the system refuses."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbench.emulator.link import EmulatorLink
from testbench.emulator.qemu.link import QemuLink
from testbench.errors import UsageError
from tests.emulator.probes import STM32_BOARD, ask, probe, word


def test_emulators_on_several_threads_leave_the_unraisable_hook_as_it_was():
    path, hook, interval = probe(), sys.unraisablehook, sys.getswitchinterval()

    def work(_):
        with EmulatorLink(path) as link:
            return [ask(link, b"c" + word(500))[-1:] for _ in range(100)]

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, range(4))) == [[b"."] * 100] * 4
    finally:
        sys.setswitchinterval(interval)
    assert sys.unraisablehook is hook


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_too_little_memory_names_the_region(tmp_path):
    board = tmp_path / "board.toml"
    board.write_text(
        STM32_BOARD.read_text().replace("ram = [", "ram = [{ start = 0x60000000, size = 0x70000000 }, ")
    )
    firmware = probe("m3", "-DSTM32", flash=0x08000000)
    command = [sys.executable, "-m", "testbench", "check", firmware, "--board", board]
    limited = ["sh", "-c", 'ulimit -v 1500000; OPENBLAS_NUM_THREADS=1 exec "$@"', "sh", *command]
    done = subprocess.run(limited, capture_output=True, text=True)
    assert done.returncode == 2
    assert "0x60000000" in done.stderr


def test_qemu_is_refused_on_windows_with_the_reason(monkeypatch):
    path = probe()
    monkeypatch.setattr("testbench.emulator.qemu.link.platform.system", lambda: "Windows")
    with pytest.raises(UsageError, match=r"does not work on Windows.*carriage returns.*without qemu:"):
        QemuLink(path)
