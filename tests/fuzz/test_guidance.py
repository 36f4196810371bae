"""Coverage and snapshots: through any wrapper, and credited to the case that earned them."""

import pytest

import testbench
from testbench.emulator.coverage.reach import reachable
from testbench.fuzz.case import Action
from testbench.fuzz.fuzzer import Fuzzer, Plan
from testbench.protocols.minrpc.checks.requests import lookup
from testbench.protocols.minrpc.wire.classic import CLASSIC
from tests.builds import built
from tests.fuzz.searches import first_success, on


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--write-size", 4096], ["--faults", "h2d:split:0.05"]])
def test_a_wrapped_emulator_still_has_coverage_and_a_corpus(cli, tmp_path, flags):
    done = cli(
        "fuzz", built("mps2-an385", rx_buffer=512), *flags, "--cases", 8, "--seed", 1, "--out", tmp_path
    )
    assert done.returncode == 0, done.stdout
    assert (tmp_path / "coverage.lcov").exists()
    assert list(tmp_path.glob("corpus/*.json"))


def test_line_faults_are_part_of_a_snapshot():
    case = (Action(CLASSIC.encode(lookup("no.such" + "x" * 400))),) * 30
    with testbench.open_link(built("mps2-an385", rx_buffer=512), faults="h2d:flip:0.0003") as link:
        runner = on(link)
        verdicts = [runner.play(case) for _ in range(3)]
    assert verdicts[0].failure
    assert verdicts[0] == verdicts[1] == verdicts[2]


def test_a_link_with_no_emulator_says_so():
    with testbench.open_link("sim://", write_size=64) as link:
        assert link.emulator is None
        with pytest.raises(testbench.LinkError, match="snapshot"):
            link.snapshot()


@pytest.mark.slow
def test_coverage_that_shrinking_reaches_is_not_left_for_the_next_case(tmp_path):
    with testbench.open_link(built("mps2-an385", bug="stale-buffer", rx_buffer=512)) as link:

        def search(seed):
            link.reset()
            fuzzer = Fuzzer(on(link), Plan(tmp_path), str(seed))
            while not fuzzer.discoveries and fuzzer.cases < 1000:
                fuzzer.step(lambda: True)
                assert link.new_edges() == 0
            return fuzzer

        for first in 0, 10, 20:
            first_success(lambda seed, first=first: search(first + seed))


@pytest.mark.slow
@pytest.mark.parametrize("board", ["mps2-an385", "virt-rv32"])
def test_what_requests_can_reach_leaves_out_the_boot_and_holds_what_has_not_run_yet(board):
    with testbench.open_link(built(board)) as link:
        program, boot = link.machine.image.program, link.coverage()
        on(link)
        coverage = link.coverage()
    names = {name for _, name in reachable(program, boot, coverage)}
    unrun = {"minrpc_heap_allocate", "minrpc_time_evaluator"}
    assert unrun.isdisjoint(program.function_at(start).name for start, _ in coverage.blocks)
    assert names >= {"minrpc_receive", *unrun}
    assert names.isdisjoint({"minrpc_start", "fault_handler"})
