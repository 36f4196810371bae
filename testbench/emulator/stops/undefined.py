"""Words for what UBSan has caught. Its handlers get a description from the compiler, and up to two values."""

import linecache
import re
import struct
from dataclasses import dataclass
from pathlib import Path

from testbench.emulator.symbols.unwind import ReadMemory

_OPERATORS = {"add_overflow": "+", "sub_overflow": "-", "mul_overflow": "*"}
_ACCESSES = {0: "a read of", 1: "a write of", 3: "a member of"}  # by the compiler's kind of check
_PLAIN = {
    "builtin_unreachable": "it reached __builtin_unreachable()",
    "missing_return": "a function ended without a return value",
}
_ARRAY = re.compile(r"\w+(?:(?:\.|->)\w+|\[[^][]*](?=[.[-]))*(?=\s*\[)")  # what stands before a subscript
_LONGEST_NAME = 200


@dataclass(frozen=True)
class _Type:
    name: str
    bits: int
    signed: bool


class Violation:
    """Attributes:
    file, line: Where the compiler says it is. DWARF may differ, if two checks share their code.
    """

    def __init__(self, read: ReadMemory, check: str, description: int, left: int, right: int) -> None:
        self._read, self._check, self._values = read, check, (left, right)
        file, self.line, self._column, *self._details = struct.unpack("<5I", read(description, 20).ljust(20))
        self.file = self._text(file, 4096)

    def _text(self, address: int, most: int) -> str:
        return self._read(address, most).partition(b"\0")[0].decode("utf-8", "replace")

    def _type(self, index: int) -> _Type:
        address = self._details[index]
        info = int.from_bytes(self._read(address + 2, 2), "little")
        name = self._text(address + 4, _LONGEST_NAME).strip("'").partition("'")[0]  # less any "(aka 'int')"
        return _Type(name, 1 << min(info >> 1, 7), bool(info & 1))

    def _number(self, value: int, kind: _Type) -> int:
        """One that does not fit a register comes as a pointer."""
        size = max(1, kind.bits // 8)
        data = self._read(value, size) if size > 4 else value.to_bytes(4, "little")[:size]
        return int.from_bytes(data, "little", signed=kind.signed)

    def _array(self, path: str | None) -> str:
        """The compiler gives only its type, so its name comes from the source, if that is at hand."""
        if not path or not Path(path).is_file():
            return "an array"
        linecache.checkcache(path)
        # Clang's column is that of the name, and GCC's that of the bracket.
        text, column = linecache.getline(path, self.line), self._column - 1
        matches = (_ARRAY.match(text, word.start()) for word in re.finditer(r"\b\w", text[: column + 1]))
        names = [found[0] for found in matches if found and column in (found.start(), found.end())]
        return names[0] if names else "an array"

    def describe(self, path: str | None) -> str:
        """`path` is that of `file` on this computer."""
        check, kind = self._check, self._type(0)
        other = self._type(1) if check in ("shift_out_of_bounds", "out_of_bounds") else kind
        if check == "type_mismatch_v1":
            return self._bad_pointer(kind)
        if check == "out_of_bounds":
            index = self._number(self._values[0], other)
            return f"index {index} is outside {self._array(path)}, of type {kind.name}"
        left, right = self._number(self._values[0], kind), self._number(self._values[1], other)
        match check:
            case _ if check in _OPERATORS:
                return f"{left} {_OPERATORS[check]} {right} overflows {kind.name}"
            case "negate_overflow":
                return f"the negative of {left} overflows {kind.name}"
            case "divrem_overflow":
                return f"{left} divided by {right}" + (f" overflows {kind.name}" if right else "")
            case "shift_out_of_bounds":
                return f"{left}, of type {kind.name}, is shifted by {right}"
            case "vla_bound_not_positive":
                return f"an array has the length {left}"
            case "load_invalid_value":
                return f"{self._values[0]} is no value of {kind.name}"
        return _PLAIN.get(check, check.removesuffix("_v1").replace("_", " "))

    def _bad_pointer(self, kind: _Type) -> str:
        address, alignment = self._values[0], 1 << (self._details[1] & 0x1F)
        access = f"{_ACCESSES.get(self._details[1] >> 8 & 0xFF, 'a use of')} {kind.name}"
        if not address:
            return f"{access} through a null pointer"
        problem = f"is not aligned to {alignment}" if address % alignment else "has no room for it"
        return f"{access} at {address:#010x}, which {problem}"
