"""Fuzzing the motor example from its description, beside commit a06051e.

The interpreter that TESTBENCH_PEER_PYTHON names runs this very file, as it does for `emulator`.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5
FLOOR, AIM = 0.9, 1.5
WARM_UP, CASES = 100, 1000


def _fuzz(elf, description, seed):
    """Judged cases in a CPU second, and the short ones that guidance plays in that same second."""
    import testbench
    from testbench.fuzz.fuzzer import Fuzzer, Plan

    try:
        from testbench.fuzz.case_runner import CaseRunner
    except ImportError:  # the release that this is measured against
        from testbench.fuzz.player import Player as CaseRunner

    with testbench.open_link(elf, protocol=description) as link, tempfile.TemporaryDirectory() as out:
        fuzzer = Fuzzer(CaseRunner(link, timeout=2), Plan(Path(out), guided=True), f"{seed}/0")
        while fuzzer.cases < WARM_UP:
            fuzzer.step(lambda: True)
        start, short = time.process_time(), fuzzer.short_cases
        while fuzzer.cases < WARM_UP + CASES:
            fuzzer.step(lambda: True)
        assert not fuzzer.discoveries
        seconds = time.process_time() - start
        return CASES / seconds, (fuzzer.short_cases - short) / seconds


def _cases_a_second(python, *arguments):
    command = [python, "-I", __file__, *map(str, arguments)]
    return [*map(float, subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split())]


def main(wanted):
    from benchmarks.measure import heading, row, spread
    from tests.emulator.motor import FOLDER, motor

    if not (peer := os.environ.get("TESTBENCH_PEER_PYTHON")):
        raise SystemExit("set TESTBENCH_PEER_PYTHON to an interpreter that has commit a06051e installed")
    files = motor()[0], FOLDER / "motor.toml"
    rounds = [
        [_cases_a_second(each, *files, seed) for each in (sys.executable, peer)] for seed in range(ROUNDS)
    ]
    heading("On the motor example", "Ours", "Commit a06051e", "Ratio", "Floor", "Aim")
    for at, name in enumerate(["Judged cases", "Short cases"]):
        ours, theirs = ([each[side][at] for each in rounds] for side in (0, 1))
        ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
        lines = (
            f"{each} {'met' if statistics.median(ratios) >= each else 'missed'}" for each in (FLOOR, AIM)
        )
        if wanted(name):
            row(name, spread(ours, "/s"), spread(theirs, "/s"), spread(ratios), *lines)


if __name__ == "__main__":
    print(*_fuzz(*sys.argv[1:]))
