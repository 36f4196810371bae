"""Helpers for holding a description against another implementation of its protocol."""

from hypothesis import strategies as st

from testbench.wire.frames import Direction
from testbench.wire.loader import load_protocol
from tests.described.protocols import DATA
from tests.wire.streams import payloads, read

REQUESTS, REPLIES = Direction.TO_DEVICE, Direction.TO_HOST
U8, U16, U24, U32 = (st.integers(0, 2**bits - 1) for bits in (8, 16, 24, 32))
I16, I32 = (st.integers(-(2**bits), 2**bits - 1) for bits in (15, 31))


def described(name):
    return load_protocol(DATA / f"{name}.toml")


def decode(protocol, direction, wire):
    """The one message in `wire`, which must be framed again to the same bytes."""
    [payload] = payloads(read(protocol.decoder(direction, 2048), bytes(wire), 7))
    assert protocol.framing_for(direction).encode(payload) == wire
    return protocol.parse(payload, direction)


def encode(protocol, name, **fields):
    return protocol.framing.encode(protocol.encode(protocol.request(name, **fields)))


def assert_same(protocol, message, wire):
    """We write `message` as `wire`, and read `wire` as `message`."""
    assert framed(protocol, message) == wire
    assert decode(protocol, direction_of(message), wire) == message


def framed(protocol, message):
    return protocol.framing_for(direction_of(message)).encode(protocol.encode(message))


def direction_of(message):
    return REQUESTS if message.role == "request" else REPLIES


def array(items, size):
    return st.lists(items, min_size=size, max_size=size)


def text(least, most=None):
    return st.text(st.characters(min_codepoint=32, max_codepoint=126), min_size=least, max_size=most or least)
