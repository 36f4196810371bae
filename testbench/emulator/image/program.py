"""Firmware, whatever files it came from: what it loads where, and what is known of its code."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from testbench.emulator.architecture import Architecture
from testbench.emulator.image.spans import SpanIndex


@dataclass(frozen=True)
class Section:
    """A part of the firmware that takes up memory. `data` is empty if the start-up code makes its content."""

    name: str
    start: int
    size: int
    load_address: int
    data: bytes
    writable: bool
    executable: bool

    @property
    def end(self) -> int:
        return self.start + self.size


@dataclass(frozen=True, order=True)
class Symbol:
    start: int
    size: int
    name: str


@dataclass(frozen=True, eq=False)  # it is a key of caches, by identity
class Program:
    name: str
    architecture: Architecture
    core: str | None  # None if no file tells
    entry: int
    sections: Sequence[Section]  # by address
    code: Sequence[Section]  # with what is not loaded where it runs, but known from a file of symbols
    functions: Sequence[Symbol] = ()  # by address
    objects: Sequence[Symbol] = ()
    addresses: dict[str, int] = field(default_factory=dict)  # by symbol, as the linker spells it
    extensions: frozenset[str] = frozenset()  # that it was built for, beyond those of its core
    elf_files: Sequence[Any] = ()  # pyelftools' own, for their DWARF

    def function_at(self, address: int) -> Symbol | None:
        index = bisect.bisect_right(self.functions, address, key=lambda function: function.start) - 1
        if index < 0 or not self.is_code(address):
            return None
        function = self.functions[index]
        if function.size:
            return function if address < function.start + function.size else None
        section = self._code_by_address.at(function.start)  # assembly with no size reaches that far at most
        return function if section and address < section.end else None

    def is_code(self, address: int) -> bool:
        return self._code_by_address.at(address) is not None

    def code_word(self, address: int) -> int:
        """Four bytes of code, as far as there are any."""
        section = self._code_by_address.at(address)
        if not section:
            return 0
        offset = address - section.start
        return int.from_bytes(section.data[offset : offset + 4], "little")

    def loaded_at(self, address: int, size: int) -> bytes:
        """As many of the bytes as one section puts there before the firmware starts."""
        section = self._by_load_address.at(address)
        return (
            section.data[address - section.load_address : address - section.load_address + size]
            if section
            else b""
        )

    @property
    def lowest_address(self) -> int:
        return min(section.load_address for section in self.sections if section.data)

    @cached_property
    def _code_by_address(self) -> SpanIndex[Section]:
        return SpanIndex((range(section.start, section.end), section) for section in self.code)

    @cached_property
    def _by_load_address(self) -> SpanIndex[Section]:
        return SpanIndex((range(s.load_address, s.load_address + len(s.data)), s) for s in self.sections)
