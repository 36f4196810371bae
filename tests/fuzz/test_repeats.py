import pytest

import testbench
from testbench.emulator.instruments import REACHED, Goal
from testbench.fuzz.case import Action
from testbench.fuzz.guided import repeats
from testbench.fuzz.guided.snapshot_chain import SnapshotChain, Tally
from tests.fuzz.searches import on
from tests.state import node

PING, LOGIN, WRONG_PIN, MEASURE = map(bytes.fromhex, ["01", "023412", "027856", "0405"])


@pytest.fixture
def runner():
    with testbench.open_link(node.target()) as link:
        runner = on(link)
        runner.instruments.watch(True)
        yield runner


def chain(runner, tally, *bodies):
    return SnapshotChain(runner, tuple(map(Action, bodies)), tally)


@pytest.mark.slow
def test_a_short_case_runs_once_after_the_same_requests_and_again_after_others(runner):
    tally = Tally()
    first = chain(runner, tally, LOGIN, PING).trace(1, 1, MEASURE)
    assert chain(runner, tally, LOGIN, MEASURE).trace(1, 1, MEASURE) == first
    assert (tally.cases, tally.repeated_cases) == (1, 1)
    assert chain(runner, tally, WRONG_PIN, PING).trace(1, 1, MEASURE) != first


@pytest.mark.slow
def test_a_repeat_reaches_the_goal_that_it_reached_before(runner):
    snapshots = chain(runner, tally := Tally(), PING)
    pin = next(
        each for each in snapshots.trace(0, 0, WRONG_PIN) if {each.left, each.right} == {0x1234, 0x5678}
    )
    goal = Goal(pin.pc, pin.caller, pin.history, 0x1234)
    assert snapshots.run(0, 0, [WRONG_PIN, WRONG_PIN, LOGIN, MEASURE], goal)[0] == 2
    assert snapshots.run(0, 0, [WRONG_PIN, LOGIN, MEASURE], goal) == (1, REACHED)
    assert (tally.cases, tally.repeated_cases) == (3, 3)
    assert snapshots.run(0, 0, [LOGIN]) is None


def test_what_is_remembered_is_bounded(monkeypatch):
    monkeypatch.setattr(repeats, "_MOST_BYTES", 10_000)
    kept = repeats.Repeats()
    for number in range(1000):
        kept.add_outcomes("setting", {b"%d" % number: 0})
    assert 0 < len(kept.outcomes("setting")) < 100
