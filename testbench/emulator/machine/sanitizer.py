"""A sanitizer build's failed check as a `Stop`: the access, the object, and the function that is to blame."""

import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile
from pathlib import PurePosixPath

from testbench.emulator.architecture import CORTEX_M
from testbench.emulator.image.program import Program, Symbol
from testbench.emulator.image.shadow import AFTER_GLOBAL, BEFORE_CONSTANT, GRANULE, NO_MEMORY, Shadow, text_at
from testbench.emulator.machine.memory import Memory
from testbench.emulator.stops.traps import Trap
from testbench.emulator.stops.undefined import Violation
from testbench.errors import Location, Stop, StopKind
from testbench.text import count

# Values of the shadow.
_FRAME_START, _OUT_OF_SCOPE, _AROUND_ARGUMENT, _FREED = 0xF1, 0xF8, 0xE1, 0xFD
_KINDS = {
    **dict.fromkeys((_FRAME_START, 0xF2, 0xF3, 0xCA, 0xCB), "stack buffer overflow"),
    _OUT_OF_SCOPE: "use after scope",
    AFTER_GLOBAL: "global buffer overflow",
    _AROUND_ARGUMENT: "argument overflow",
    0xFA: "heap buffer overflow",
    _FREED: "use after free",
    NO_MEMORY: "wild pointer",
}
_FRAME_MAGIC = 0x41B58AB3  # the first word of a frame that has redzones; the second points to its description
_REACH = 1 << 20  # bytes of shadow that are searched on each side of an address
_NEAR = 4096  # bytes from a block within which an access is put down to it
_MOST_ARGUMENTS = 256
_MARK_SIZE = 64  # bytes before the constants, as in the runtime

# Code that only does what its caller says.
_LIBRARY_FILE = re.compile(r"testbench_sanitizer\.c$|compiler_rt|libgcc|newlib|picolibc")
_LIBRARY_FUNCTION = re.compile(
    r"testbench_sanitizer_stop|__(asan|ubsan|aeabi|wrap)_.*|_*(mem(cpy|move|set|cmp)|str(n?(len|cpy|cat|cmp))"
    r"|s?v?[fs]?n?i?printf|ssputs|ssprint|printf_(i|common))(_r)?"
)


def _is_library(place: Location) -> bool:
    return bool(_LIBRARY_FILE.search(place.file or "") or _LIBRARY_FUNCTION.fullmatch(place.function or ""))


def _distance(address: int, thing: Symbol) -> int:
    return max(thing.start - address, address - thing.start - thing.size, 0)


class Sanitizer:
    def __init__(self, program: Program, shadow: Shadow, memory: Memory) -> None:
        self._program, self._shadow, self._memory = program, shadow, memory

    @property
    def guards_globals(self) -> bool:
        """False from a reset until constructors have run, or `poison_globals`."""
        variables = self._shadow.globals
        return not variables or any(self._memory.stored(self._shadow.of(variables[-1][1] - 1), 1))

    def poison_globals(self) -> None:
        """For start-up code that runs no constructors, once it has swept over the variables."""
        for variable, end in self._shadow.globals:
            last = variable.start + variable.size
            redzone = bytearray([AFTER_GLOBAL]) * (end // GRANULE - last // GRANULE)
            redzone[0] = last % GRANULE or AFTER_GLOBAL
            self._memory.write(self._shadow.of(last), bytes(redzone))
        if self._shadow.marks_constants:
            self._mark_constants()

    def _mark_constants(self) -> None:
        """As the runtime does, so that it knows a read of the whole image. The first mark is enough."""
        code = self._shadow.breakpoints[0].start
        starts = [each.start for each, _ in self._shadow.globals if each.start >> 28 == code >> 28]
        if starts and min(starts) >= _MARK_SIZE:
            mark = bytes([BEFORE_CONSTANT]) * (_MARK_SIZE // GRANULE)
            self._memory.write(self._shadow.of(min(starts) - _MARK_SIZE), mark)

    def explain(self, trap: Trap, stop: Stop) -> Stop:
        """`stop` is what the trap would be in other firmware."""
        chain = tuple(dropwhile(_is_library, stop.chain)) or stop.chain
        if not any(trap.registers[-1] in span for span in self._shadow.breakpoints):
            return stop if stop.kind == StopKind.STACK_OVERFLOW else replace(stop, chain=chain)
        # The last library function of the chain is the one that the firmware called.
        called = stop.chain[len(stop.chain) - len(chain) - 1] if len(chain) < len(stop.chain) else None
        report = trap.registers[0 if self._program.architecture is CORTEX_M else 10]
        check, first, second, third, spans, number = self._words(report, 6)
        name = text_at(self._program, check)
        if name == "free":
            kind, what = "double free", f"the block at {first:#010x} has been freed before"
        elif name in ("read", "write"):
            function = text_at(self._program, third) if third else ""
            if called and not (called.file or "").endswith("testbench_sanitizer.c") and function:
                function = called.function or function
            kind, what = self._access(name, first, second, function, self._arguments(spans, number))
        else:
            violation = Violation(self._memory.read, name, first, second, third)
            path = chain[0].file if chain else None
            if path and PurePosixPath(path).name == PurePosixPath(violation.file.replace("\\", "/")).name:
                chain = (replace(chain[0], line=violation.line), *chain[1:])
            kind, what = "undefined behaviour", violation.describe(path)
        return Stop(kind, f"{kind}: {what}", chain)

    def _words(self, address: int, number: int) -> tuple[int, ...]:
        return struct.unpack(f"<{number}I", self._memory.read(address, 4 * number).ljust(4 * number, b"\0"))

    def _arguments(self, spans: int, number: int) -> list[Symbol]:
        words = self._words(spans, 2 * min(number, _MOST_ARGUMENTS))
        pairs = enumerate(zip(words[::2], words[1::2], strict=True), 1)
        return [Symbol(start, size, f"argument {position}") for position, (start, size) in pairs if start]

    def _before(self, address: int) -> bytes:
        """The shadow that ends with that of `address`."""
        start = max(self._shadow.start, self._shadow.of(address) - _REACH)
        return self._stored(start, self._shadow.of(address) + 1 - start)

    def _after(self, address: int) -> bytes:
        return self._stored(self._shadow.of(address), _REACH)

    def _stored(self, start: int, size: int) -> bytes:
        """A part of the shadow, with 0 for all that is open."""
        return self._memory.stored(start, size).replace(bytes([BEFORE_CONSTANT]), b"\0")

    def _start_of_run(self, address: int, value: int) -> int:
        """Where the last stretch of memory with this shadow begins, up to `address`."""
        shadow = self._before(address)
        below = shadow[: shadow.rfind(value) + 1].rstrip(bytes([value]))
        return address - address % GRANULE - GRANULE * (len(shadow) - 1 - len(below))

    def _first_bad_byte(self, address: int) -> tuple[int, int]:
        """From `address` on, and the value of the shadow that says why."""
        if address in self._shadow.span:
            return address, NO_MEMORY
        rest = (shadow := self._after(address)).lstrip(b"\0").ljust(2, b"\0")
        granule = address - address % GRANULE + GRANULE * (len(shadow) - len(shadow.lstrip(b"\0")))
        partial = rest[0] < GRANULE
        return max(address, granule + rest[0] * partial), rest[partial]

    def _access(
        self, verb: str, address: int, size: int, function: str, arguments: Sequence[Symbol]
    ) -> tuple[str, str]:
        bad, why = self._first_bad_byte(address)
        kind = _KINDS.get(why, "use of poisoned memory")
        access = f"{function} {verb}s" if function else f"a {verb} of"
        access += f" {count(size, 'byte')}"
        if why == NO_MEMORY:
            return kind, f"{access} at {address:#010x}, where there is no memory"
        if why == _FREED:
            start = self._start_of_run(bad, _FREED)
            return kind, f"{access} at offset {address - start:,} of the freed block at {start:#010x}"
        # A tensor that ends with its block is followed by the heap's redzone.
        struck = [each for each in arguments if why == _AROUND_ARGUMENT or _distance(bad, each) < GRANULE]
        if struck:
            kind = _KINDS[_AROUND_ARGUMENT]
        # An access that began inside an object has overrun that one, whatever else is near.
        nearest = min(
            struck or self._objects(bad, why),
            key=lambda each: (_distance(address, each), _distance(bad, each)),
            default=None,
        )
        if nearest is None:
            return kind, f"{access} at {address:#010x}"
        offset = address - nearest.start
        return (
            kind,
            f"{access} at offset {offset:,} of {nearest.name}, which has {count(nearest.size, 'byte')}",
        )

    def _objects(self, bad: int, why: int) -> Iterator[Symbol]:
        """Those that an access at `bad` may have been meant for."""
        if why == AFTER_GLOBAL:
            for variable, _ in self._shadow.globals:
                is_literal = not re.match(r"[A-Za-z_]", variable.name)
                yield replace(variable, name="a string literal") if is_literal else variable
        elif _FRAME_START <= why <= 0xF3 or why == _OUT_OF_SCOPE:
            yield from self._locals(bad)
        else:
            yield from (block for block in self._blocks(bad) if _distance(bad, block) < _NEAR)

    def _locals(self, bad: int) -> Iterator[Symbol]:
        """The compiler describes a frame as text: how many variables it has, and then for each its offset,
        its size, the length of its name, and the name, which may end in a line, or in `.i` if inlined."""
        frame = self._start_of_run(bad, _FRAME_START)
        magic, description = self._words(frame, 2)
        if magic == _FRAME_MAGIC:
            for offset, size, name in re.findall(
                r" (\d+) (\d+) \d+ ([^ :.]+)", text_at(self._program, description)
            ):
                yield Symbol(frame + int(offset), int(size), name)

    def _blocks(self, bad: int) -> Iterator[Symbol]:
        """The runs of open bytes on both sides."""
        before = self._before(bad)
        base = bad - bad % GRANULE - GRANULE * (len(before) - 1)
        for run in re.finditer(rb"\x00+[\x01-\x07]?|[\x01-\x07]", before + self._after(bad)[1:]):
            start, size = base + GRANULE * run.start(), GRANULE * (len(run[0]) - 1) + (run[0][-1] or GRANULE)
            if run.start() > 0 and run.end() < len(run.string):  # or else it is just the rest of memory
                yield Symbol(start, size, f"the block at {start:#010x}")
