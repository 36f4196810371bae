"""Where in a body one side of a comparison may have come from, and how to put another value there."""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

from testbench.fuzz.grammar import String

_WORD = 0xFFFFFFFF
_FILLER = b"ijklmnop"  # each letter is easy to find again
_LENGTH_SLACK = 4  # a length that firmware checks may count a terminator, a type or a checksum too
_MOST_GROWTH = 1024
_CASE_BIT = 0x20


class Place(NamedTuple):
    write: Callable[[int], bytes]  # the whole body, with that value there
    span: range = range(0)


def _written(body: bytes, span: range, order: Literal["little", "big"], value: int) -> bytes:
    return body[: span.start] + (value % (1 << 8 * len(span))).to_bytes(len(span), order) + body[span.stop :]


def _widths(have: int, wanted: int) -> set[int]:
    """The fewest bytes that hold both, with and without a sign. A wider field has those bytes too."""
    unsigned = (have | wanted | 1).bit_length()
    signed = (min(have, _WORD - have) | min(wanted, _WORD - wanted)).bit_length() + 1
    return {-(-unsigned // 8), -(-min(signed, unsigned) // 8)}


def _occurrences(body: bytes, part: bytes) -> Iterator[int]:
    at = body.find(part)
    while at >= 0:
        yield at
        at = body.find(part, at + 1)


def numbers(body: bytes, have: int, wanted: int) -> Iterator[Place]:
    """Wherever `have` stands as an integer, in either byte order."""
    if have & 0xFF not in body:  # as for most values. The lowest byte is in every width and order
        return
    orders: tuple[Literal["little", "big"], ...] = "little", "big"
    for width in _widths(have, wanted):
        for order in orders[: 1 + (width > 1)]:
            for at in _occurrences(body, (have % 256**width).to_bytes(width, order)):
                span = range(at, at + width)
                yield Place(partial(_written, body, span, order), span)


def with_largest_lengths(body: bytes, strings: Sequence[String]) -> Iterator[bytes]:
    """With all ones in each field that may be a string's length. A sum in a check of bounds wraps at that."""
    for size in dict.fromkeys(len(string.text) for string in strings if string.text):
        for width in (each for each in (8, 4, 2, 1) if size < 256**each):
            for field in dict.fromkeys((size.to_bytes(width, "little"), size.to_bytes(width, "big"))):
                for at in _occurrences(body, field):
                    yield _written(body, range(at, at + width), "big", -1)


def with_plain_other_half(body: bytes, span: range) -> Iterator[bytes]:
    """With zeros or ones in the word on either side, if `span` may be one half of a 64-bit value.

    A compiler tests such a half of a constant with a bare OR or AND, which no trace shows.
    """
    for at in span.start - 4, span.stop:
        if len(span) == 4 and 0 <= at <= len(body) - 4:
            yield from (_written(body, range(at, at + 4), "big", word) for word in (0, _WORD))


def _transformed(write: Callable[[int], bytes], key: int, difference: int, value: int) -> bytes:
    return write((value ^ key) + difference)


def _resized(string: String, difference: int, value: int) -> bytes:
    size = min(max(0, value + difference), len(string.text) + _MOST_GROWTH)
    return string.rebuild((string.text + _FILLER * (size // len(_FILLER) + 1))[:size])


def _ending(string: String, kept: int, value: int) -> bytes:
    """The string with this byte after its first `kept`. Text ends at a zero, and else has room to go on."""
    return string.rebuild(string.text[:kept] + (bytes([value % 256]) + _FILLER if value else b""))


def _spelled(string: String, old: bytes, form: bytes, value: int) -> bytes:
    before, _, after = string.text.rpartition(old)
    return string.rebuild(before + form % (value & _WORD) + after)


class Places:
    """Those of one body. `fixed` are bytes that earlier comparisons need, and `follow` is just after them.

    Only a `thorough` search takes a byte for one that was shifted or mixed with a key, as any byte could be.
    """

    def __init__(
        self, body: bytes, strings: Sequence[String], fixed: frozenset[int], follow: int, thorough: bool
    ) -> None:
        self._body, self._fixed, self._follow, self._thorough = body, fixed, follow, thorough
        self._strings = [(string, body.rfind(string.text)) for string in strings]
        self._in_strings = {at for s, start in self._strings for at in range(start, start + len(s.text))}

    def find(self, have: int, wanted: int, rng: random.Random, only_strings: bool) -> list[Place]:
        """The likeliest first."""
        found: list[tuple[tuple[bool, bool, float], Place]] = []

        def add(place: Place, is_in_string: bool) -> None:
            found.append(((place.span.start != self._follow, not is_in_string, rng.random()), place))

        for place in numbers(self._body, have, wanted):
            is_in_string = place.span.start in self._in_strings
            if (is_in_string or not only_strings) and self._fixed.isdisjoint(place.span):
                add(place, is_in_string)
        for place in self._lengths_and_digits(have, wanted):
            add(place, True)
        found.sort(key=lambda each: each[0])
        guesses = [*self._endings(have, wanted), *self._next_byte(have, wanted)]
        return [*guesses, *(place for _, place in found)]

    def ended(self) -> list[bytes]:
        """The body with its string cut off after the last byte that a comparison has fixed."""
        return [
            string.rebuild(string.text[: self._follow - start])
            for string, start in self._strings
            if start < self._follow < start + len(string.text)
        ]

    def _next_byte(self, have: int, wanted: int) -> Iterator[Place]:
        """For text that is changed before it is compared: put into one case, shifted, or mixed with a key."""
        if not 0 < have <= 0xFF or wanted > 0xFF:
            return
        for string, start in self._strings:
            at = self._follow if start <= self._follow < start + len(string.text) else start
            if not string.text or start < 0 or at in self._fixed or self._body[at] == have:
                continue
            byte, span = self._body[at], range(at, at + 1)
            in_place, ending = (
                partial(_written, self._body, span, "big"),
                partial(_ending, string, at - start),
            )
            if byte ^ have == _CASE_BIT:
                is_last = at + 1 == start + len(string.text)
                yield Place(ending if is_last or not wanted else in_place, span)
            elif self._thorough:
                for write in in_place, ending:
                    yield Place(partial(_transformed, write, byte ^ have, 0), span)
                    yield Place(partial(_transformed, write, 0, byte - have), span)

    def _lengths_and_digits(self, have: int, wanted: int) -> Iterator[Place]:
        for string, _ in self._strings:
            size = len(string.text)
            is_length = min(abs(have - size), abs(have - len(self._body))) <= _LENGTH_SLACK
            if is_length and 0 <= size + wanted - have <= size + _MOST_GROWTH:
                yield Place(partial(_resized, string, size - have))
            for form in (b"%d", b"%x", b"%X")[: 3 if have > 0xFF else 1]:
                if form % have in string.text:
                    yield Place(partial(_spelled, string, form % have, form))

    def _endings(self, have: int, wanted: int) -> Iterator[Place]:
        """For a comparison of bytes that has come to the end of our string, or of the firmware's."""
        if have > 0xFF or wanted > 0xFF:
            return
        for string, start in self._strings:
            size = len(string.text)
            last = size - 1 if string.text[-1:] == bytes([have]) else size if not have else -1
            kept = self._follow - start if not wanted else last
            if 0 <= kept <= size and start + kept not in self._fixed:
                yield Place(partial(_ending, string, kept), range(start + kept, start + kept + 1))
