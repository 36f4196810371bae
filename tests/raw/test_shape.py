"""A change to a burst leaves its frame sound. The CRCs are held against the standard library's."""

import binascii
import random

import pytest

from testbench.protocols.raw.grammar import RawGrammar
from testbench.protocols.raw.rig import LONGEST_BURST
from testbench.wire.framings.cobs import Cobs

GRAMMAR = RawGrammar()


def with_crc(data, start=0xFFFF):
    return data + binascii.crc_hqx(data, start).to_bytes(2, "big")


def cobs(payload):
    return Cobs().encode(with_crc(payload))


def prefixed(payload):
    return b"\xaa" + with_crc(len(payload).to_bytes(2, "little") + payload) + b"\x03"


@pytest.mark.parametrize("frame", [cobs, prefixed])
def test_a_value_with_a_zero_is_found_and_replaced(frame):
    body = frame(b"\x6bab\0d")
    changed = GRAMMAR.searchable(body).replace(b"ab\0d", b"\0xyz")
    assert GRAMMAR.mended(body, changed) == frame(b"\x6b\0xyz")


@pytest.mark.parametrize("frame", [cobs, prefixed, lambda payload: payload + b"\r\n"])
def test_a_payload_can_grow(frame):
    string = next(each for each in GRAMMAR.strings(frame(b"kabc")) if each.text == b"kabc")
    assert string.rebuild(b"k\0longer") == frame(b"k\0longer")


def test_a_change_to_the_crc_itself_is_left():
    body = prefixed(b"kabc")
    assert GRAMMAR.mended(body, wrong := body[:-2] + b"!\x03") == wrong


def test_the_guesses_hold_the_right_crc():
    assert cobs(b"kabc") in GRAMMAR.guesses(Cobs().encode(b"kabc??"))
    assert prefixed(b"kabc") in GRAMMAR.guesses(prefixed(b"kabc")[:-3] + b"??\x03")


def test_a_frame_of_zeros_has_a_reading_for_the_crc_that_starts_at_zero():
    assert any(any(each) and each == with_crc(each[:-2], 0) for each in GRAMMAR.clearer(bytes(5)))


def test_a_crc_of_two_equal_bytes_is_read_in_both_orders():
    frames = (with_crc(b"k" + number.to_bytes(2)) for number in range(1 << 16))
    body = next(each for each in frames if each[-1] == each[-2])
    others = [each for each in GRAMMAR.clearer(body) if each[:1] == b"k"]
    assert {each[-2:] == with_crc(each[:-2])[-2:] for each in others} == {True, False}


def test_no_burst_upsets_the_grammar():
    rng = random.Random(0)
    generator = GRAMMAR.generator(rng, ())
    for _ in range(100):
        body = generator.case()[0].packet
        for _ in range(12):
            body = generator.with_other_bytes(body)
            assert len(GRAMMAR.searchable(body)) == len(body) <= LONGEST_BURST
            assert GRAMMAR.describe(body).isprintable()
            assert all(len(string.text) <= len(body) for string in GRAMMAR.strings(body))
