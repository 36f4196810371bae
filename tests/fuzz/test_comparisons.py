"""Bugs behind comparisons, which chance does not pass, and the batches in which they are tried."""

import random

import pytest

import testbench
from testbench.emulator.instruments import NEW_STOP
from testbench.fuzz.case import Action
from testbench.fuzz.case_runner import CaseRunner
from testbench.fuzz.guided.snapshot_chain import SnapshotChain, Tally
from testbench.fuzz.guided.solver import ComparisonSolver
from testbench.fuzz.replay import replay
from tests.emulator.firmwares import METER, meter
from tests.fuzz.planted import BY_NAME, IN_LOGGER, comparisons, find

KEY = bytes.fromhex("7c3a91e5d2406bf8")
UNLOCK, RUN, WRITE = b"\x02", b"\x04", b"\x05"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cpu", "name", "part"),
    [
        ("m3", "WIDE_KEY", KEY),
        ("m0", "BYTE_CHAIN", b"MTR\xa5\x03\x5c"),
        ("rv32", "MEMCMP", b"\x89CAL\r\n\x1a\n\x00\x42\xc7\x13"),
        ("m3", "STRCMP", b"sensor.recalibrate"),
        ("m3", "SWITCH_TABLE", bytes.fromhex("6b20 51c0de0b")),
    ],
)
def test_the_constant_is_put_into_one_request(tmp_path, cpu, name, part):
    found, _ = find({name: comparisons(cpu)[name]}, tmp_path)
    [action] = found[name].finding.case
    assert part in action.packet


@pytest.mark.parametrize(
    ("cpu", "key"), [("m3", 0x5AFEC0DE), ("m3", 0x5AFEC0DE << 32), ("rv32", 0xFFFFFFFF_5AFEC0DE)]
)
def test_a_half_of_a_key_that_is_all_zeros_or_ones_has_no_comparison_of_its_own(cpu, key):
    with testbench.open_link(meter(cpu, "-DBUG=WIDE_KEY", f"-DKEY={key:#x}"), protocol=METER) as link:
        runner, tally = CaseRunner(link, timeout=2), Tally()
        link.emulator.instruments.watch(True)
        snapshots = SnapshotChain(runner, (Action(UNLOCK + KEY),), tally)
        ComparisonSolver(runner.grammar, random.Random(0)).solve(snapshots, False, lambda: 0)
    assert (Action(UNLOCK + key.to_bytes(8)),) in [
        candidate.case for candidate in tally.candidates if candidate.outcome & NEW_STOP
    ]


def test_each_entry_of_a_switchs_table_is_tried():
    with comparisons("m3")["SWITCH_TABLE"].open() as link:
        runner, tally = CaseRunner(link, timeout=2), Tally()
        link.emulator.instruments.watch(True)
        snapshots = SnapshotChain(runner, (Action(WRITE + bytes.fromhex("6b20 12345678")),), tally)
        ComparisonSolver(runner.grammar, random.Random(0)).solve(snapshots, False, lambda: 0)
    stopping = [candidate.case[0].packet for candidate in tally.candidates if candidate.outcome & NEW_STOP]
    assert stopping == [WRITE + bytes.fromhex("6b20 51c0de0b")]


def test_a_long_string_is_solved_over_several_turns():
    with comparisons("m3")["STRCMP"].open() as link:
        runner, tally = CaseRunner(link, timeout=2), Tally()
        link.emulator.instruments.watch(True)
        solver = ComparisonSolver(runner.grammar, random.Random(0))
        for _ in range(60):
            snapshots, start = SnapshotChain(runner, (Action(RUN + b"help"),), tally), tally.cases
            solver.solve(snapshots, False, lambda start=start: (tally.cases - start) / 8)
    stopping = [candidate.case[0].packet for candidate in tally.candidates if candidate.outcome & NEW_STOP]
    assert RUN + b"sensor.recalibrate" in stopping


@pytest.mark.slow
def test_a_checksum_inside_a_payload_is_mended(tmp_path):
    found, _ = find({"sum": IN_LOGGER["INNER_CHECKSUM"]}, tmp_path)
    [action] = found["sum"].finding.case
    record = action.packet[1:]
    assert (record[2], int.from_bytes(record[:2], "little")) == (0x9D, 0x1D0F + sum(record[2:]))


@pytest.mark.slow
def test_guarded_crashes_in_a_users_functions_are_found_by_name_alone(tmp_path):
    found, _ = find(BY_NAME, tmp_path)
    assert found.keys() == {"unlock", "load_config"}
    for name, discovery in found.items():
        with BY_NAME[name].open() as link:
            assert replay(discovery.finding, link).evidence.stop.crashed


def test_a_batch_hands_back_the_case_that_stops_and_nothing_that_it_has_seen():
    # All differ, since a short case that has run before is not run again. The first are enough to have a
    # frame whose CRC needs an escape, which takes other code.
    bodies = [UNLOCK + bytes([byte] * 7 + [last]) for last in range(1, 17) for byte in range(1, 40)]
    harmless, before, after = bodies[:-78], bodies[-78:-39], bodies[-39:]
    with comparisons("m3")["WIDE_KEY"].open() as link:
        runner, tally = CaseRunner(link, timeout=2), Tally()
        snapshots = SnapshotChain(runner, (Action(harmless[0]),), tally)
        snapshots.run(0, 0, harmless)
        tally.candidates.clear()
        snapshots.run(0, 0, [*before, UNLOCK + KEY, *after])
        assert tally.cases == len(bodies) + 1
        assert tally.candidates == [((Action(UNLOCK + KEY),), NEW_STOP)]
        assert runner.play(tally.candidates[0].case).failure
        assert runner.play((Action(harmless[0]),)).failure is None
