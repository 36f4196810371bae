"""The search for bugs that need earlier requests, one mechanism at a time."""

import binascii
import random

import pytest

from testbench.emulator.instruments import NEW_EDGE, NEW_STOP
from testbench.fuzz.case import Action
from testbench.fuzz.guided.snapshot_chain import SnapshotChain, Tally
from testbench.fuzz.guided.solver import ComparisonSolver
from testbench.fuzz.guided.starts import Starts
from testbench.fuzz.guided.trimming import Trimmer
from tests.fuzz import planted
from tests.fuzz.searches import on

LOGIN, STATUS, BEGIN = b"\x04fieldtech", b"\x02", b"\x07\x10\0\0\0"


def case(*bodies):
    return tuple(map(Action, bodies))


def watched(link):
    runner = on(link)
    runner.instruments.watch(True)
    return runner


def starts_of(runner, tally):
    rng = random.Random(0)
    return Starts(runner, runner.grammar.generator(rng, ()), rng, tally)


def having(tally, outcome):
    return [candidate.case for candidate in tally.candidates if candidate.outcome & outcome]


def test_a_case_keeps_only_the_requests_that_it_needs():
    with planted.BEHIND_LOGIN["LAST_SLOT"].open() as link:
        trimmed = Trimmer(watched(link), Tally()).trimmed(case(STATUS, LOGIN, STATUS, BEGIN, STATUS))
    assert trimmed == [case(STATUS), case(LOGIN), case(LOGIN, BEGIN)]


def test_raw_bytes_are_cut_down_to_their_frame():
    frame = b"\xa5\x5a\x01\x01" + binascii.crc_hqx(b"\x01\x01", 0xFFFF).to_bytes(2, "big")
    with planted.UNDESCRIBED["LENGTH_PREFIX RESIDUE POLLED"].open() as link:
        trimmer = Trimmer(watched(link), Tally())
        for known in b"noise" + frame[:-1] + b"? and more", b"\xa5\x5a\x09 and more":
            trimmer.trimmed(case(known))
        assert trimmer.trimmed(case(b"other" + frame[:1], frame[1:] + b"noise"))[-1] == case(frame)


def test_a_request_that_is_found_later_is_tried_after_an_earlier_start():
    with planted.BEHIND_LOGIN["LAST_SLOT"].open() as link:
        starts = starts_of(watched(link), tally := Tally())
        starts.add(case(LOGIN, b"\x06\x05"), has_new_edge=False)
        for found in case(STATUS), case(LOGIN, BEGIN):
            assert not having(tally, NEW_STOP)
            starts.add(found, has_new_edge=True)
            while starts.has_untried:
                starts.follow()
    assert set(having(tally, NEW_STOP)) == {case(LOGIN, b"\x06\x05", BEGIN)}
    assert having(tally, NEW_EDGE)


def test_a_request_that_compares_a_stored_value_is_paired_with_its_store():
    write, other, apply = b"\x05\x01\0klmn", b"\x05\x02\0klmn", b"\x06"
    with planted.comparisons("m3")["STORED_VALUE"].open() as link:
        starts = starts_of(watched(link), Tally())
        for body in apply, other, write:
            starts.add(case(body), has_new_edge=body == apply)
        pairs = [pair for _ in range(3) for pair in starts.follow()]
    assert case(write, apply) in pairs
    assert case(other, apply) not in pairs


def test_a_comparison_is_solved_again_after_a_start():
    login, erase = b"\x11tr0ub4dor", b"\x12\0"
    with planted.IN_LOGGER["AFTER_LOGIN"].open() as link:
        runner, tally = watched(link), Tally()
        solver = ComparisonSolver(runner.grammar, random.Random(0))
        for start in (), case(login):
            solver.solve(SnapshotChain(runner, (*start, Action(erase)), tally), False, lambda: 0, start)
            assert bool(having(tally, NEW_STOP)) == bool(start)


@pytest.mark.slow
def test_a_search_finds_a_bug_behind_a_login_and_two_requests(tmp_path):
    found, _ = planted.find({"LAST_SLOT": planted.BEHIND_LOGIN["LAST_SLOT"]}, tmp_path)
    assert [action.packet[0] for action in found["LAST_SLOT"].finding.case] == [4, 6, 7]
