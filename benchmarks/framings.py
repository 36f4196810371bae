"""Decoding COBS and SLIP beside the `cobs` and `sliplib` packages, and how each decoder's time grows."""

import random
import time
import timeit
from functools import partial

import sliplib
from cobs import cobs

from benchmarks.measure import heading, row, spread
from testbench.wire.framings.stock import build_framing
from tests.wire.streams import BANNER, CHECKED, is_message, payloads, read

ROUNDS = 5
SIZE = 1 << 18  # payload bytes in a stream
CHUNK = 4096  # bytes in one read from a port
RANDOM = random.Random(0).randbytes(4096)
PAYLOADS = [
    ("cobs", "32 random bytes", RANDOM[:32]),
    ("cobs", "4 KiB of random bytes", RANDOM),
    ("cobs", "4 KiB of zeros", bytes(4096)),
    ("cobs", "4 KiB, every other byte zero", b"\x11\0" * 2048),
    ("slip", "32 random bytes", RANDOM[:32]),
    ("slip", "4 KiB of random bytes", RANDOM),
    ("slip", "4 KiB, all escaped", b"\xc0\xdb" * 2048),
]


def with_cobs(stream):
    found, rest = [], b""
    for at in range(0, len(stream), CHUNK):
        *frames, rest = (rest + stream[at : at + CHUNK]).split(b"\0")
        found += map(cobs.decode, frames)
    return found


def with_sliplib(stream):
    found, driver = [], sliplib.Driver()
    for at in range(0, len(stream), CHUNK):
        driver.receive(stream[at : at + CHUNK])
        found += iter(partial(driver.get, block=False), None)
    return found


def with_ours(framing, stream, judge=None):
    return payloads(read(framing.decoder(256 if judge else 4096, judge), stream, CHUNK))


def cpu_seconds(work, *arguments, number=5):
    return timeit.timeit(partial(work, *arguments), timer=time.process_time, number=number) / number


def growth(framing, unit):
    small, large = (cpu_seconds(with_ours, framing, unit * n, is_message, number=1) for n in (1, 10))
    return large / small


def main(wanted):
    heading("Decoding", "Ours", "Peer's", "Ratio")
    for kind, what, payload in PAYLOADS:
        if wanted(name := f"{kind.upper()}, {what}"):
            framing, peer = build_framing(kind), with_cobs if kind == "cobs" else with_sliplib
            stream = framing.encode(payload) * (SIZE // len(payload))
            assert with_ours(framing, stream) == peer(stream)
            times = [
                (cpu_seconds(with_ours, framing, stream), cpu_seconds(peer, stream)) for _ in range(ROUNDS)
            ]
            speeds = (
                spread([SIZE / 1e6 / each for each in side], " MB/s") for side in zip(*times, strict=True)
            )
            row(name, *speeds, spread([theirs / ours for ours, theirs in times]))
    heading("A host's decoder", "Ten times the noise takes this many times as long", "Ten times the text")
    for name in filter(wanted, ("cobs", "slip", "hdlc", "length", "length-marked", "nmea", "modbus")):
        units = RANDOM, BANNER * (4096 // len(BANNER))
        row(name, *(spread([growth(CHECKED[name], unit) for _ in range(ROUNDS)]) for unit in units))
