"""Described protocols: decoding to fields beside `pymavlink` and `pyubx2`, and fuzzing beside commit a06051e.

The interpreter that TESTBENCH_PEER_PYTHON names runs this very file for the second, as it does for `emulator`.
"""

import io
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5
MESSAGES = 3000  # in a stream
CHUNK = 4096  # bytes in one read from a port
WARM_UP, CASES = 100, 1000


def _mavlink():
    """A stream of a vehicle's usual messages, and the peer's way to read it."""
    from pymavlink.dialects.v20 import common

    rng, stream = random.Random(0), io.BytesIO()
    sender = common.MAVLink(stream, 1, 1)
    for at in range(MESSAGES // 4):
        sender.heartbeat_send(2, 3, 81, at % 9, 4)
        sender.attitude_send(at, *(rng.uniform(-3, 3) for _ in range(6)))
        sender.global_position_int_send(at, *(rng.randrange(2**30) for _ in range(4)), 1, 2, 3, 0)
        sender.vfr_hud_send(rng.random(), rng.random(), 90, 50, rng.random(), 0)

    def read(data):
        parser = common.MAVLink(None)
        return sum(len(parser.parse_buffer(data[at : at + CHUNK]) or ()) for at in range(0, len(data), CHUNK))

    return stream.getvalue(), read


def _ubx():
    from pyubx2 import GET, UBXMessage, UBXReader

    rng, messages = random.Random(0), []
    for at in range(MESSAGES // 3):
        messages += [
            UBXMessage("NAV", "NAV-PVT", GET, iTOW=at, year=2024, lat=rng.uniform(-90, 90), numSV=9),
            UBXMessage("NAV", "NAV-POSLLH", GET, iTOW=at, lon=rng.uniform(-180, 180)),
            UBXMessage("NAV", "NAV-STATUS", GET, iTOW=at, gpsFix=3),
        ]
    # Its bit fields are left whole, since the description does not split them all.
    return (
        b"".join(message.serialize() for message in messages),
        lambda data: sum(1 for _ in UBXReader(io.BytesIO(data), parsebitfield=False)),
    )


def _reader(name):
    from testbench.protocols.described import load
    from testbench.protocols.described.source import built_in_files
    from testbench.wire.frames import Direction

    protocol = load(built_in_files()[name])

    def read(data):
        decoder, found = protocol.decoder(Direction.TO_HOST, CHUNK), 0
        for at in range(0, len(data), CHUNK):
            for frame in decoder.feed(data[at : at + CHUNK]):
                found += bool(protocol.parse(frame.payload, Direction.TO_HOST).fields)
        return found

    return read


def _messages_a_second(read, stream):
    start = time.process_time()
    assert read(stream) == MESSAGES
    return MESSAGES / (time.process_time() - start)


def _fuzz(elf, description, seed):
    """Judged cases in a CPU second, with the short ones that guidance plays between them."""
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
        start = time.process_time()
        while fuzzer.cases < WARM_UP + CASES:
            fuzzer.step(lambda: True)
        assert not fuzzer.discoveries
        return CASES / (time.process_time() - start)


def _cases_a_second(python, *arguments):
    command = [python, "-I", __file__, *map(str, arguments)]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main(wanted):
    from benchmarks.measure import heading, row, spread
    from tests.emulator.motor import FOLDER, motor

    def compare(work, peer, rounds, floor, aim):
        ratios = [ours / theirs for ours, theirs in rounds]
        lines = (
            f"{each} {'met' if statistics.median(ratios) >= each else 'missed'}" for each in (floor, aim)
        )
        row(work, peer, *(spread(side, "/s") for side in zip(*rounds, strict=True)), spread(ratios), *lines)

    heading("Work", "Peer", "Ours", "Peer's", "Ratio", "Floor", "Aim")
    for name, peer, make in ("MAVLink", "`pymavlink`", _mavlink), ("UBX", "`pyubx2`", _ubx):
        if wanted(work := f"Decoding {name} to fields"):
            (stream, theirs), ours = make(), _reader(name.lower())
            rounds = [[_messages_a_second(read, stream) for read in (ours, theirs)] for _ in range(ROUNDS)]
            compare(work, peer, rounds, 0.5, 2)
    if wanted(work := "Cases on the motor example"):
        if not (peer := os.environ.get("TESTBENCH_PEER_PYTHON")):
            raise SystemExit("set TESTBENCH_PEER_PYTHON to an interpreter that has commit a06051e installed")
        files = motor()[0], FOLDER / "motor.toml"
        rounds = [
            [_cases_a_second(each, *files, seed) for each in (sys.executable, peer)] for seed in range(ROUNDS)
        ]
        compare(work, "Commit a06051e", rounds, 0.9, 1.5)


if __name__ == "__main__":
    print(_fuzz(*sys.argv[1:]))
