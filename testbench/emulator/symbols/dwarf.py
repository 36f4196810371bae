"""Functions, files and lines from DWARF 2 to 5. A compilation unit is parsed when it is first asked about."""

import bisect
import ntpath
import posixpath
from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

from elftools.dwarf.ranges import BaseAddressEntry

from testbench.emulator.image.demangle import demangle
from testbench.emulator.image.elf import PARSE_ERRORS
from testbench.emulator.image.program import Program
from testbench.emulator.image.spans import SpanIndex
from testbench.errors import Location

_SCOPES = ("DW_TAG_namespace", "DW_TAG_class_type", "DW_TAG_structure_type", "DW_TAG_union_type")
_ALIASES = ("DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type")
# For types of 1, 2, 4 and 8 bytes, by their DW_AT_encoding. The rest are unsigned.
_LETTERS = {2: "?HIQ", 4: "BHfd", 5: "bhiq", 6: "bhiq"}
_MAX_REFERENCES = 8  # from an inlined copy to its declaration; only a damaged file has more


@dataclass(frozen=True)
class Line:
    """The code from `start` to `end` comes from this line."""

    start: int
    end: int
    file: str | None
    number: int
    inherited: bool  # the compiler gave this code no line, and that of the code before it stands in


@dataclass(frozen=True)
class _Function:
    """A function's code, or a copy of it that was inlined."""

    entry: Any
    spans: list[range]
    inlined: list["_Function"]

    @cached_property
    def inlined_by_address(self) -> "SpanIndex[_Function]":
        return _by_address(self.inlined)

    @cached_property
    def name(self) -> str | None:
        return _name(self.entry)


def _by_address(functions: Iterable[_Function]) -> SpanIndex[_Function]:
    return SpanIndex((span, function) for function in functions for span in function.spans)


def was_linked(program: Program, start: int) -> bool:
    """The linker leaves the DWARF of discarded code at address 0 or 1, where real code may lie too."""
    return program.is_code(start) and (start > 1 or start == program.entry)


def _text(value: bytes) -> str:
    return value.decode("utf-8", "backslashreplace")


def _plain(name: bytes) -> str:
    """Template arguments can fill a screen, and the file and line say enough."""
    return _text(name if name.startswith(b"operator") else name.partition(b"<")[0])


def source_path(*parts: str) -> str:
    """The parts joined by the rules of the system on which they were written, with forward slashes."""
    if any(ntpath.splitdrive(part)[0] or "\\" in part for part in parts):
        return ntpath.normpath(ntpath.join(*parts)).replace("\\", "/")
    return posixpath.normpath(posixpath.join(*parts))


def _origins(entry: Any) -> Iterator[Any]:
    """A function's entry, then those that it refers to: from a copy to its definition and its declaration."""
    for _ in range(_MAX_REFERENCES):
        yield entry
        reference = next(
            (key for key in ("DW_AT_abstract_origin", "DW_AT_specification") if key in entry.attributes), None
        )
        if not reference:
            return
        entry = entry.get_DIE_from_attribute(reference)


def _name(entry: Any) -> str | None:
    """With its namespaces and classes, which enclose the declaration, not the code."""
    *_, entry = _origins(entry)
    if "DW_AT_name" not in entry.attributes:
        linked = entry.attributes.get("DW_AT_linkage_name")
        return demangle(_text(linked.value)) if linked else None
    parts = [_plain(entry.attributes["DW_AT_name"].value)]
    while (entry := entry.get_parent()) and entry.tag in _SCOPES:
        name = entry.attributes.get("DW_AT_name")
        parts.append(_plain(name.value) if name else "(anonymous)")
    return "::".join(reversed(parts))


def _result_format(function: Any) -> str | None:
    """The struct module's letter for what it returns: "x" for nothing, and None for a structure."""
    entry = next((entry for entry in _origins(function) if "DW_AT_type" in entry.attributes), function)
    for _ in range(4 * _MAX_REFERENCES):  # through typedefs and qualifiers
        if "DW_AT_type" not in entry.attributes:
            return "x" if entry.tag == "DW_TAG_subprogram" or entry.tag in _ALIASES else None
        entry = entry.get_DIE_from_attribute("DW_AT_type")
        if entry.tag in ("DW_TAG_pointer_type", "DW_TAG_reference_type"):
            return "I"
        if entry.tag in ("DW_TAG_base_type", "DW_TAG_enumeration_type") and (
            encoding := entry.attributes.get("DW_AT_encoding")
        ):
            letters = _LETTERS.get(encoding.value, "BHIQ")
            return letters[entry.attributes["DW_AT_byte_size"].value.bit_length() - 1]
    return None


class Unit:
    """One compilation unit. If it is damaged, it knows nothing."""

    def __init__(self, program: Program, unit: Any) -> None:
        self._program = program
        self._unit = unit
        self._top = unit.get_top_DIE()
        self.spans = self._spans(self._top)

    def locate(self, address: int) -> list[Location]:
        """Innermost first: the functions inlined at `address`, and the one that holds them."""
        index = bisect.bisect_right(self.lines, address, key=lambda line: line.start) - 1
        line = self.lines[index] if index >= 0 and address < self.lines[index].end else None
        file, number = (line.file, line.number) if line else (None, None)
        nest: list[_Function] = []
        candidates = self._functions_by_address
        while found := candidates.at(address):
            nest.append(found)
            candidates = found.inlined_by_address
        places: list[Location] = []
        with suppress(*PARSE_ERRORS):
            for function in reversed(nest):
                place = Location(address, function.name, file, number, function is not nest[0])
                if places and places[-1].function == place.function:  # GCC split it, and joined it again
                    place = replace(places.pop(), inlined=place.inlined)
                places.append(place)
                if call := function.entry.attributes.get("DW_AT_call_line"):
                    file, number = (
                        self._files.get(function.entry.attributes["DW_AT_call_file"].value),
                        call.value,
                    )
        return places or [Location(address, None, file, number)]

    def definitions(self) -> Iterator[Location]:
        """Each function that has code, at the line where its definition starts."""
        for function in self._all_functions():
            with suppress(*PARSE_ERRORS):
                # An entry leaves out what is the same in the one that it refers to.
                said = ChainMap(*(entry.attributes for entry in _origins(function.entry)))
                file, line = self._files.get(said["DW_AT_decl_file"].value), said["DW_AT_decl_line"].value
                yield Location(function.spans[0].start, function.name, file, line)

    def result_format(self, address: int) -> str | None:
        """What the function at `address` returns, as a letter of the struct module, if that is known."""
        with suppress(*PARSE_ERRORS):
            if function := self._functions_by_address.at(address):
                return _result_format(function.entry)
        return None

    def copies(self, address: int) -> list[int]:
        """Where the compiler has inlined or cloned the function at `address`."""
        with suppress(*PARSE_ERRORS):
            if original := self._functions_by_address.at(address):
                *_, declaration = _origins(original.entry)
                return sorted(
                    function.spans[0].start
                    for function in self._all_functions()
                    if declaration in _origins(function.entry)
                    and not any(function.spans[0].start in span for span in original.spans)
                )
        return []

    def _all_functions(self) -> Iterator[_Function]:
        waiting = list(self._functions)
        while waiting:
            yield (function := waiting.pop())
            waiting += function.inlined

    @cached_property
    def lines(self) -> list[Line]:
        lines: list[Line] = []
        with suppress(*PARSE_ERRORS):
            sequence: list[Any] = []
            for entry in self._line_table.get_entries():
                if not entry.state:
                    continue
                sequence.append(entry.state)
                if entry.state.end_sequence:
                    if was_linked(self._program, sequence[0].address):
                        lines += self._lines_of(sequence)
                    sequence = []
        return sorted(lines, key=lambda line: line.start)

    def _lines_of(self, rows: list[Any]) -> Iterator[Line]:
        known = rows[0]
        for row, following in pairwise(rows):
            known = row if row.line else known  # line 0 is code that the compiler could not place
            if known.line and row.address < following.address:
                yield Line(
                    row.address, following.address, self._files.get(known.file), known.line, not row.line
                )

    @cached_property
    def _line_table(self) -> Any:
        return self._unit.dwarfinfo.line_program_for_CU(self._unit)

    @cached_property
    def _files(self) -> dict[int, str]:
        header = self._line_table.header
        compiled_in = self._top.attributes.get("DW_AT_comp_dir")
        root = _text(compiled_in.value) if compiled_in else ""
        first = 0 if header.version >= 5 else 1
        folders = [""] * first + [_text(folder) for folder in header.include_directory]
        return {
            number: source_path(root, folders[file.dir_index], _text(file.name))
            for number, file in enumerate(header.file_entry, first)
        }

    @cached_property
    def _functions(self) -> list[_Function]:
        functions: list[_Function] = []
        with suppress(*PARSE_ERRORS):
            self._collect(self._top, functions, [])
        return functions

    @cached_property
    def _functions_by_address(self) -> SpanIndex[_Function]:
        return _by_address(self._functions)

    def _collect(self, parent: Any, functions: list[_Function], inlined: list[_Function]) -> None:
        for entry in parent.iter_children():
            if entry.tag in ("DW_TAG_subprogram", "DW_TAG_inlined_subroutine"):
                function = _Function(entry, self._spans(entry), [])
                if function.spans:
                    (functions if entry.tag == "DW_TAG_subprogram" else inlined).append(function)
                    self._collect(entry, functions, function.inlined)
            elif entry.tag in (*_SCOPES, "DW_TAG_lexical_block"):
                self._collect(entry, functions, inlined)

    def _spans(self, entry: Any) -> list[range]:
        attributes, spans = entry.attributes, []
        if "DW_AT_ranges" in attributes:
            low = self._top.attributes.get("DW_AT_low_pc")
            base = low.value if low else 0
            lists = self._unit.dwarfinfo.range_lists()
            for item in lists.get_range_list_at_offset(attributes["DW_AT_ranges"].value, cu=self._unit):
                if isinstance(item, BaseAddressEntry):
                    base = item.base_address
                else:
                    origin = 0 if item.is_absolute else base
                    spans.append(range(origin + item.begin_offset, origin + item.end_offset))
        elif "DW_AT_high_pc" in attributes:
            start, high = attributes["DW_AT_low_pc"].value & ~1, attributes["DW_AT_high_pc"]
            spans.append(
                range(start, high.value if high.form.startswith("DW_FORM_addr") else start + high.value)
            )
        # A unit whose code is all in one section may well begin with the vector table.
        return [span for span in spans if entry is self._top or was_linked(self._program, span.start)]


class Source:
    """The way from addresses back to the source. Without DWARF it has the symbols, or only addresses."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._places: dict[int, tuple[Location, ...]] = {}

    @cached_property
    def _dwarfs(self) -> list[Any]:
        dwarfs = []
        for file in self._program.elf_files:
            with suppress(*PARSE_ERRORS):
                dwarfs.append(file.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False))
        return dwarfs

    @cached_property
    def units(self) -> list[Unit]:
        units = []
        for dwarf in self._dwarfs:
            with suppress(*PARSE_ERRORS):
                for unit in dwarf.iter_CUs():
                    with suppress(*PARSE_ERRORS):
                        units.append(Unit(self._program, unit))
        return units

    def call_frame_entries(self) -> list[Any]:
        entries: list[Any] = []
        for dwarf in self._dwarfs:
            with suppress(*PARSE_ERRORS):
                entries += dwarf.CFI_entries() if dwarf.has_CFI() else []
                entries += dwarf.EH_CFI_entries() if dwarf.has_EH_CFI() else []
        return entries

    def locate(self, address: int) -> tuple[Location, ...]:
        """Innermost first: the functions inlined at `address`, and the one that holds them."""
        if address not in self._places:
            self._places[address] = self._locate(address)
        return self._places[address]

    def unit_at(self, address: int) -> Unit | None:
        return next((u for u in self._units_by_address.holding(address) if u.locate(address)[0].file), None)

    @cached_property
    def _units_by_address(self) -> SpanIndex[Unit]:
        return SpanIndex((span, unit) for unit in self.units for span in unit.spans)

    def _locate(self, address: int) -> tuple[Location, ...]:
        # Discarded code, at 0, comes last.
        found = (unit.locate(address) for unit in self._units_by_address.holding(address))
        *inlined, outer = next((places for places in found if places[0].file), [Location(address)])
        if not outer.function and (symbol := self._program.function_at(address)):
            outer = Location(address, symbol.name, outer.file, outer.line)
        return (*inlined, outer)
