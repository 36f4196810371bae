"""The fuzzer's grammar where nothing is known: a body is one burst of bytes, just as it is sent."""

import random
from collections.abc import Iterable, Iterator, Sequence

from testbench.checks.rig import Rig
from testbench.fuzz.case import Action, Case, Fill
from testbench.fuzz.grammar import (
    EDGES,
    Generator,
    Grammar,
    RequestSender,
    Seeds,
    String,
    shorter,
    without_a_part,
)
from testbench.protocols.raw.bursts import describe, is_text
from testbench.protocols.raw.rig import LONGEST_BURST, RawRig
from testbench.protocols.raw.shape import CRCS, DELIMITERS, Shape, shape_of
from testbench.wire.damage import LINE_DAMAGE

_WORDS = b"%s%n", b"-1", b"4294967296", b" ", b",", b'"', b"=", b"?", b"1", b" 1", b"0.5"
_LINE_ENDS = b"\n", b"\r", b"\r\n"


class RawGenerator(Generator):
    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng, 0)

    def data(self, size: int) -> bytes:
        rng = self._rng
        match rng.randrange(8):
            case 0:
                return bytes(rng.choices(DELIMITERS + b"\xff", k=size))
            case 1:
                return (rng.choice(_WORDS) * size)[:size]
            case 2 | 3:
                return self._text(size)
        return rng.randbytes(size)

    def _text(self, size: int) -> bytes:
        return bytes(self._rng.choices(range(0x21, 0x7F), k=size))

    def _burst(self) -> bytes:
        """Bytes that differ from each other, so that the solver can tell which of them is compared."""
        rng = self._rng
        size = rng.randint(1, 24)
        data = bytes(rng.sample(range(1, 256), size))
        match rng.randrange(5):
            case 0:
                return self._text(size) + rng.choice(_LINE_ENDS)
            case 1:
                return Shape(data, zeros=0).burst(data)
            case 2:
                return data + bytes([rng.choice(DELIMITERS)])
        return data

    def case(self) -> Case:
        return tuple(Action(self._burst()) for _ in range(self._rng.choice([1, 1, 1, 2])))

    def large_case(self) -> Case:
        return (Action(self.data(self._rng.randint(1, LONGEST_BURST - 2)) + self._rng.choice(_LINE_ENDS)),)

    def with_other_value(self, body: bytes) -> bytes:
        string = self._rng.choice(shape_of(body).strings())
        return string.rebuild(self._changed(string.text))[:LONGEST_BURST]

    def with_other_bytes(self, body: bytes) -> bytes:
        """Most changes keep the frame sound, since a broken one tests only the receiver."""
        chance = self._rng.random()
        if chance < 0.6:
            return self.with_other_value(body)
        return self._behind_the_start_of(body) if chance < 0.7 else self._changed(body)[:LONGEST_BURST]

    def _behind_the_start_of(self, body: bytes) -> bytes:
        """A whole frame with a length, since the first bytes of a body may be those that start one."""
        rng = self._rng
        head, payload, crc = body[: rng.randrange(4)], rng.randbytes(rng.randint(1, 12)), rng.choice(CRCS)
        length = (len(payload) + rng.choice([0, 0, 0, 1, 2, 3, 4])).to_bytes(rng.choice([1, 1, 2]), "big")
        frame = head + rng.choice([length, length[::-1]]) + payload
        return frame + crc.of(frame[rng.choice([0, len(head), len(head) + len(length)]) :])

    def _changed(self, data: bytes) -> bytes:
        rng = self._rng
        at = rng.randrange(len(data) + 1)
        match rng.randrange(10):
            case 0:
                return data[:at]
            case 1:
                return data[:at] + data[at + self.size(3) :]
            case 2:
                return data[:at] + self.data(self.size(3)) + data[at:]
            case 3:
                return data + self.data(self.size(rng.choice([2, 4, 9])))
            case 4:
                return data[:at] + rng.choice([*_WORDS, data[at : at + self.size(4)]]) + data[at:]
            case 5:
                size = rng.choice([1, 2, 4])
                part: bytes = (rng.choice(EDGES) % 256**size).to_bytes(size, "big")[:: rng.choice([1, -1])]
            case 6:  # a command or a length is near the start, and is often small
                at, part = min(at, rng.randrange(4)), bytes([rng.randrange(rng.choice([16, 256]))])
            case _:
                part = rng.randbytes(1)
        return data[:at] + part + data[at + len(part) :]


class _RawSender(RequestSender):
    rig: RawRig

    def doubt(self) -> str:
        if self.rig.has_taken_bytes:
            return ""
        if self.rig.link.emulator:
            return "the firmware took none of the bytes, so nothing was tested; check --board and --uart"
        return "the device answered nothing, so it may have taken no byte; give it --seeds that it answers"


class RawGrammar(Grammar):
    damage_kinds = LINE_DAMAGE
    plainest = b""
    session_start = "nothing"
    is_raw = True

    def generator(self, rng: random.Random, may_call: Sequence[str]) -> Generator:
        return RawGenerator(rng)

    def sender(self, rig: Rig) -> RequestSender:
        return _RawSender(self, rig)

    def describe(self, body: bytes) -> str:
        return describe(body)

    def strings(self, body: bytes) -> list[String]:
        return shape_of(body).strings()

    def searchable(self, body: bytes) -> bytes:
        return shape_of(body).decoded_in(body)

    def clearer(self, body: bytes) -> Iterator[bytes]:
        return shape_of(body).with_telling_crcs()

    def mended(self, body: bytes, changed: bytes) -> bytes:
        return shape_of(body).overwritten(body, changed)

    def guesses(self, body: bytes) -> Iterator[bytes]:
        shape = shape_of(body)
        return iter(()) if shape.crc else shape.with_each_crc()

    def seeds(self, exchanges: Iterable[tuple[bytes, list[bytes]]], may_call: Sequence[str]) -> Seeds:
        """Text is sent a line at a time, as a host that waits for each answer would."""
        lines = (
            line for data, _ in exchanges for line in (data.splitlines(True) if is_text(data) else [data])
        )
        bursts = (
            line[at : at + LONGEST_BURST] for line in lines for at in range(0, len(line), LONGEST_BURST)
        )
        return super().seeds(((burst, []) for burst in bursts), may_call)

    def simpler(self, body: bytes) -> Iterator[bytes]:
        yield from shorter(body)
        yield from without_a_part(body)
        for string in self.strings(body):
            texts = *shorter(string.text), *without_a_part(string.text), b"A" * len(string.text)
            yield from map(string.rebuild, texts)

    def stretched(self, body: bytes, payload_size: int, fill: Fill, frame: bytes) -> bytes:
        return body + fill.make(max(0, payload_size - len(body)), frame)
