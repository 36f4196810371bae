"""Interrupts that a case places: found, shrunk, stored, replayed, and never held against sound firmware."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import testbench
from testbench.fuzz.case import Action
from testbench.fuzz.case_runner import CaseRunner
from testbench.fuzz.findings import load_finding
from testbench.fuzz.guided.timing import every_placement, play_fairly, untimed
from testbench.fuzz.replay import NotReplayed, replay
from tests.emulator.firmwares import FOLDER, ring
from tests.emulator.gdb_sessions import needs_gdb, replaying
from tests.fuzz.planted import find, hunt, races

SAMPLE = Path(__file__).parents[1] / "data" / "findings" / "version-2-timing.json"


def place_of(comment):
    lines = (FOLDER / "ring.c").read_text(encoding="utf-8").splitlines()
    [number] = (number for number, line in enumerate(lines, 1) if line.endswith(f"// {comment}"))
    return f"ring.c:{number}"


def assert_names_both_places(lines):
    [at] = (at for at, line in enumerate(lines) if line.startswith("race "))
    assert place_of("main loop's count") in lines[at]
    assert place_of("handler's count") in lines[at + 1]


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["m3", "rv32"])
def test_an_unguarded_counter_is_one_short_finding_that_needs_its_timing(tmp_path, cpu):
    bug = races(cpu)["COUNTER"]
    _, seed = find({"counter": replace(bug, cause="")}, tmp_path)
    [finding] = map(load_finding, (tmp_path / str(seed) / "findings").iterdir())
    assert (len(finding.case), finding.cause.split()[-2:]) == (1, ["on", "count"])
    assert_names_both_places(finding.report)
    with bug.open() as link:
        runner = CaseRunner(link, timeout=2)
        assert runner.play(finding.case).failure == runner.play(finding.case).failure is not None
        assert runner.play(untimed(finding.case)).failure is None


@pytest.mark.slow
def test_a_seed_repeats_the_timing(tmp_path):
    wanted = {"read": races("m3")["TORN_READ"]}
    found, seed = find(wanted, tmp_path)
    first, second = found["read"], hunt(wanted, tmp_path / "again", seed)[1]["read"][1]
    assert (first.finding, first.cases) == (second.finding, second.cases)


@pytest.mark.parametrize("cpu", ["m3", pytest.param("m0", marks=pytest.mark.slow)])
def test_a_stored_race_fails_on_any_build_that_has_it(cpu):
    with testbench.open_link(ring(cpu, "-DBUG=COUNTER")) as link:
        assert_names_both_places(replay(load_finding(SAMPLE), link).lines())


@pytest.mark.slow
def test_a_stored_race_passes_once_it_is_mended():
    with testbench.open_link(ring("m3")) as link:
        assert replay(load_finding(SAMPLE), link) is None


def test_a_stored_race_does_not_pass_where_no_interrupt_can_be_placed():
    with testbench.open_link() as link, pytest.raises(NotReplayed, match="only the emulator"):
        replay(load_finding(SAMPLE), link)


@pytest.mark.slow
def test_firmware_is_not_blamed_for_the_time_that_a_placed_interrupt_takes_away():
    with testbench.open_link(ring("m3", "-DMAILBOX")) as link:
        runner = CaseRunner(link, timeout=2)
        cases = every_placement(runner, (Action(runner.grammar.plainest),))[:60]
        failing = [case for case in cases if runner.play(case).failure]
        assert failing
        assert not [case for case in failing if play_fairly(runner, case).failure]


@pytest.mark.parametrize(
    "timing", [{"byte": 1}, {"byte": -1, "instructions": 0}, {"byte": 1, "instructions": "2"}]
)
def test_a_damaged_timing_is_a_clear_error(tmp_path, timing):
    document = json.loads(SAMPLE.read_text(encoding="utf-8"))
    document["actions"][0]["timing"] = timing
    (tmp_path / "bad.json").write_text(json.dumps(document))
    with pytest.raises(testbench.UsageError, match="not a finding"):
        load_finding(tmp_path / "bad.json")


@needs_gdb
@pytest.mark.slow
def test_under_gdb_the_handler_comes_inside_the_decrement():
    elf = ring("m3", "-DBUG=COUNTER")
    with testbench.open_link(elf) as link:
        race = replay(load_finding(SAMPLE), link).preemption
    with replaying(elf, SAMPLE) as session:
        stacked_pc = "((unsigned *)$sp)[6]"
        output = session(f"break *uart_handler if {stacked_pc} == {race.address}", "run", "monitor backtrace")
        assert "Breakpoint 1, uart_handler" in output
        assert place_of("main loop's count") in output
        assert "no longer" not in output + session("delete", "continue")
