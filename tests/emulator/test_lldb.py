"""`serve --gdb`, driven by lldb, which uses other packets than gdb does."""

import re
import shutil
import subprocess

import pytest

from tests.emulator.gdb_sessions import waiting
from tests.emulator.probes import probe


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("lldb"), reason="needs lldb")
def test_lldb_writes_registers_and_the_firmware_has_them():
    with waiting("serve", probe(), "--tcp", 0) as (_, address):
        commands = [
            f"gdb-remote {address}",
            "register write r11 0x12345678",
            "register write sp 0x20000800",
            "thread step-inst",  # after which lldb has to read them again
            "register read r11 msp",
            "process detach",
        ]
        options = [part for command in commands for part in ("--one-line", command)]
        done = subprocess.run(
            ["lldb", "--no-lldbinit", "--batch", probe(), *options],
            capture_output=True,
            text=True,
            timeout=120,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "r11 = 0x12345678" in done.stdout
    assert re.search(r"msp = 0x20000[78]", done.stdout)
