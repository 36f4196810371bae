"""Decoding COBS, SLIP, MAVLink and UBX beside a package for each, in CPU time."""

import io
import random
from functools import partial

import pyubx2
import sliplib
from cobs import cobs
from pymavlink.dialects.v20 import common

from benchmarks.measure import Comparison, compare, cpu_rate
from testbench.wire.frames import Direction
from testbench.wire.framings.stock import build_framing
from testbench.wire.loader import load_protocol
from tests.wire.streams import payloads, read

SECONDS = 0.1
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


def with_ours(framing, stream):
    return payloads(read(framing.decoder(4096), stream, CHUNK))


def mavlink_stream():
    sender = common.MAVLink(None, srcSystem=1, srcComponent=1)
    messages = [
        common.MAVLink_heartbeat_message(2, 3, 81, 0, 4, 3),
        common.MAVLink_attitude_message(1000, 0.1, -0.2, 1.5, 0.01, 0.02, 0.03),
        common.MAVLink_global_position_int_message(1000, 473977420, 85455940, 488000, 1200, 3, -4, 5, 9000),
        common.MAVLink_vfr_hud_message(12.5, 11.0, 90, 40, 488.0, 0.5),
    ]
    return b"".join(message.pack(sender) for message in messages) * 500


def ubx_stream():
    sizes = {"NAV-PVT": 92, "NAV-POSLLH": 28, "NAV-VELNED": 36, "NAV-DOP": 18}
    messages = (
        pyubx2.UBXMessage("NAV", name, pyubx2.GET, payload=RANDOM[:size]) for name, size in sizes.items()
    )
    return b"".join(message.serialize() for message in messages) * 100


def with_pymavlink(stream):
    parser = common.MAVLink(None)
    return [
        each for at in range(0, len(stream), CHUNK) for each in parser.parse_buffer(stream[at : at + CHUNK])
    ]


def with_pyubx2(stream):
    return list(pyubx2.UBXReader(io.BytesIO(stream), parsebitfield=False))


def with_description(protocol, stream):
    found = payloads(read(protocol.decoder(Direction.TO_HOST, 4096), stream, CHUNK))
    return [protocol.parse(payload, Direction.TO_HOST) for payload in found]


def _speed(amount, decode, stream):
    return lambda: amount * cpu_rate(partial(decode, stream), SECONDS)


def _to_fields(name, stream, package, peer):
    ours = partial(with_description, load_protocol(name))
    messages = len(ours(stream))
    assert messages == len(peer(stream))
    ours, theirs = (_speed(messages, each, stream) for each in (ours, peer))
    return Comparison(f"{name} messages, to fields", ours, f"`{package}`", theirs, 0.5, 2)


def _to_payloads(kind, what, payload):
    framing = build_framing(kind)
    package, peer = ("cobs", with_cobs) if kind == "cobs" else ("sliplib", with_sliplib)
    stream = framing.encode(payload) * (SIZE // len(payload))
    assert with_ours(framing, stream) == peer(stream)
    ours, theirs = (_speed(SIZE / 1e6, each, stream) for each in (partial(with_ours, framing), peer))
    return Comparison(f"{kind.upper()}, {what}", ours, f"`{package}`", theirs, unit=" MB/s")


def main(wanted):
    table = [
        _to_fields("MAVLink", mavlink_stream(), "pymavlink", with_pymavlink),
        _to_fields("UBX", ubx_stream(), "pyubx2", with_pyubx2),
        *(_to_payloads(*each) for each in PAYLOADS),
    ]
    compare(table, wanted)
