"""What the emulator knows of a sanitizer build before it runs: where its shadow is, and its globals.

`firmware_stubs/sanitizer/testbench_sanitizer.c` is the other half, and says what a shadow is.
"""

import logging
import struct
from dataclasses import dataclass, replace
from functools import lru_cache

from testbench.emulator.image.program import Program, Symbol
from testbench.errors import UsageError

GRANULE = 8
BEFORE_CONSTANT, AFTER_GLOBAL, NO_MEMORY = 0xF6, 0xF9, 0xFE  # values of the shadow

_MARK = b"testbench sanitizer"  # in the code, after the runtime's breakpoint and before its version
_VERSIONS = (1, 2)
_OWN_GLOBAL = "argument_count"  # of the runtime, which is compiled and linked like the other files
_BREAKPOINT_SIZE = 8  # at most, with its loop
_DESCRIPTION = struct.Struct("<8I")  # of a global, which both compilers put among the data
_REDZONE_ALIGNMENT = 32
_LONGEST_TEXT = 4096

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shadow:
    start: int
    breakpoints: tuple[range, ...]  # at which a failed check stops
    globals: tuple[tuple[Symbol, int], ...]  # each with the end of its redzone
    marks_constants: bool  # whether the runtime knows `BEFORE_CONSTANT`

    @property
    def span(self) -> range:
        return range(self.start, self.of(1 << 32))

    def of(self, address: int) -> int:
        return self.start + address // GRANULE

    def covering(self, span: range) -> range:
        return range(self.of(span.start), self.of(span.stop + GRANULE - 1))


def text_at(program: Program, address: int) -> str:
    """A constant string of the firmware, or nothing."""
    for section in program.sections:
        if 0 <= (offset := address - section.start) < len(section.data):
            return (
                section.data[offset : offset + _LONGEST_TEXT].partition(b"\0")[0].decode("utf-8", "replace")
            )
    return ""


def _globals(program: Program) -> list[tuple[Symbol, int]]:
    """Constructors pass these descriptions to the runtime, but not all start-up code runs constructors. So
    they are found by their form, which nothing else is likely to have."""
    found = []
    for section in (each for each in program.sections if each.writable):
        for offset in range(-section.start % 4, len(section.data) - _DESCRIPTION.size + 1, 4):
            start, size, padded, name, file, dynamic, _, _ = _DESCRIPTION.unpack_from(section.data, offset)
            if (start | padded) % _REDZONE_ALIGNMENT or not 0 < size < padded or dynamic > 1:
                continue
            fits = any(each.start <= start and start + padded <= each.end for each in program.sections)
            texts = [text_at(program, name), text_at(program, file)]
            # UBSan's record of a file, a line and a column can look alike. A type follows, which is no name.
            if fits and "\ufffd" not in texts[0] and all(text and text.isprintable() for text in texts):
                found.append((Symbol(start, size, texts[0]), start + padded))
    return found


@lru_cache(maxsize=4)
def find_shadow(program: Program) -> Shadow | None:
    """None unless the firmware has the sanitizer's runtime. Raises `UsageError` if that is too new."""
    marks = [(section, at) for section in program.code if (at := section.data.find(_MARK)) >= 0]
    if not marks:
        return None
    section, at = marks[0]
    version, start = struct.unpack("<BI", section.data[at + len(_MARK) :][:5].ljust(5, b"\0"))
    if version not in _VERSIONS:
        raise UsageError(
            f"{program.name} has another version's testbench_sanitizer.c: build it with this one's"
        )
    stops = (range(section.start + at - _BREAKPOINT_SIZE, section.start + at) for section, at in marks)
    variables = _globals(program)
    # The linker drops them file by file, so a count above 0 proves nothing.
    if not any(variable.name == _OWN_GLOBAL for variable, _ in variables):
        _log.warning(
            "the sanitizer does not guard all globals of %s: either its flags did not reach the compiler, "
            "or --gc-sections dropped their lists and the linker script needs KEEP(*(.init_array*))",
            program.name,
        )
    return Shadow(start, tuple(stops), tuple(variables), marks_constants=version > 1)


def without_redzones(program: Program) -> list[Symbol]:
    """The program's objects at their sizes in C. Clang counts a variable's redzone as a part of it."""
    shadow = find_shadow(program)
    sizes = {variable.start: variable.size for variable, _ in shadow.globals} if shadow else {}
    return [replace(each, size=sizes.get(each.start, each.size)) for each in program.objects]
