"""The checks on the C server, in Unicorn and in QEMU."""

import shutil

import pytest

import testbench
from testbench.checks.runner import CheckRunner, Outcome, Settings
from testbench.firmware.bugs import bugs
from testbench.protocols.minrpc.checks.catalog import CHECKS
from tests.builds import built
from tests.firmware.triggers import TRIGGERS

BOARDS = {"mps2-an385": "qemu-system-arm", "virt-rv32": "qemu-system-riscv32"}


def not_passed(target, checks=CHECKS, **settings):
    with testbench.open_link(target) as link:
        runner = CheckRunner(link, Settings(strict=True, **settings))
        results = [runner.run(check) for check in checks]
    return {result.check.name: result.lines() for result in results if result.outcome is not Outcome.PASSED}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("board", "rx_buffer", "optimize"),  # each pair of choices once
    [
        ("mps2-an385", 512, "0"),
        ("mps2-an385", 65536, "s"),
        ("virt-rv32", 512, "s"),
        ("virt-rv32", 65536, "0"),
    ],
)
def test_the_stubs_pass_in_unicorn(board, rx_buffer, optimize):
    assert not_passed(built(board, rx_buffer=rx_buffer, optimize=optimize)) == {}


@pytest.mark.slow
@pytest.mark.parametrize("board", BOARDS)
def test_the_stubs_pass_in_qemu(board):
    if not shutil.which(BOARDS[board]):
        pytest.skip(f"{BOARDS[board]} is not installed")
    # QEMU's UART is slow, and the properties run on the same code in Unicorn.
    # The Cortex-M3 build meets clauses 2 and 3 on QEMU's pty, in the example suite.
    elsewhere = (2, 3) if board == "mps2-an385" else ()
    exact = [check for check in CHECKS if not check.generated and check.clause not in elsewhere]
    assert not_passed(f"qemu:{built(board, rx_buffer=512)}", exact, timeout=20) == {}


# That one takes three particular requests in a row, and is left to the fuzzer.
@pytest.mark.slow
@pytest.mark.parametrize("bug", [bug for bug in bugs() if bug != "dangling-stream"])
def test_each_planted_bug_fails_a_check_that_names_the_faulty_function(bug):
    with testbench.open_link(built("mps2-an385", bug=bug)) as link:
        runner = CheckRunner(link)
        failure = next(r.failure for r in map(runner.run, CHECKS) if r.outcome is Outcome.FAILED)
    if function := TRIGGERS[bug][1]:
        assert function in [place.function for place in failure.evidence.stop.chain[:3]]
