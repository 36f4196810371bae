"""The example suite, unchanged, on each kind of target."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from testbench.protocols.minrpc.checks.catalog import CHECKS
from tests.builds import built
from tests.links.peers import Board, posix_only, simulated, telnet

EXAMPLE = Path(__file__).parents[2] / "examples" / "firmware_tests"
FIRMWARE_TESTS = 7


@pytest.fixture(autouse=True)
def _example(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)


def assert_passes(run):
    assert run.status == 0, run.output
    assert len(run.outcomes) == FIRMWARE_TESTS + len(CHECKS)
    assert all(name.startswith("test_contract") for name in run.having("skipped"))
    assert len(run.having("skipped")) < len(CHECKS) / 4


@pytest.mark.slow
def test_on_the_simulator_and_from_its_recording(suite):
    assert_passes(suite("--testbench-record=recorded"))
    run = suite("--testbench-target=replay:recorded")
    assert run.status == 0, run.output
    assert len(run.having("passed")) == FIRMWARE_TESTS - 1
    assert "generated anew" in run.texts["test_echo"]
    run = suite("--testbench-target=replay:recorded", "-n2", "-k", "add or logs")
    assert run.status == 0, run.output
    assert {"test_add[300]", "test_the_device_logs"} <= run.having("passed")


@pytest.mark.slow
def test_on_the_stub_elf(suite):
    assert_passes(suite(f"--testbench-target={built('mps2-an385', rx_buffer=512)}"))


@pytest.mark.slow
@posix_only
@pytest.mark.skipif(not shutil.which("qemu-system-arm"), reason="needs QEMU")
def test_on_qemu_through_its_own_pty(suite):
    command = ["qemu-system-arm", "-M", "mps2-an385", "-nodefaults", "-display", "none", "-serial", "pty"]
    command += ["-kernel", built("mps2-an385", rx_buffer=512)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as qemu:
        try:
            path = next(found[0] for line in qemu.stdout if (found := re.search(r"/dev/\S+", line)))
            assert_passes(suite(f"--testbench-target={path}", "--testbench-timeout=60"))
        finally:
            qemu.kill()


@pytest.mark.slow
def test_over_rfc2217(suite):
    with telnet(Board(simulated(rx_buffer=512))) as url:
        assert_passes(suite(f"--testbench-target={url}?timeout=60", "--testbench-timeout=60"))
