"""Which functions a request can get to, so that coverage is not summed over a vendor's whole library."""

import struct
from collections.abc import Iterator

from testbench.emulator.architecture import RV32
from testbench.emulator.coverage.coverage import Coverage
from testbench.emulator.image.program import Program, Symbol
from testbench.emulator.symbols.unwind import unwinder_for

_TABLE_STRIDE = 64  # bytes from one pointer of a table to the next, at most


def _signed(value: int, bits: int) -> int:
    return value - (value >> bits - 1 << bits)


def _gathered(word: int, *fields: tuple[int, int, int]) -> int:
    """An immediate that is scattered over an instruction. A field is a source, a width and a place."""
    return sum((word >> source & (1 << width) - 1) << place for source, width, place in fields)


def _thumb_jump(word: int, following: int) -> int | None:
    """How far a call or a branch without a condition goes, if the word is one."""
    if word & 0xF800 == 0xE000:
        return 4 + _signed((word & 0x7FF) << 1, 12)
    if word & 0x9000F800 != 0x9000F000:  # BL and B.W
        return None
    offset = _gathered(word, (10, 1, 24), (29, 1, 23), (27, 1, 22), (0, 10, 12), (16, 11, 1))
    return 4 + _signed(offset if offset >> 24 else offset ^ 3 << 22, 25)


def _riscv_jump(word: int, following: int) -> int | None:
    if word & 0x7F == 0x6F:  # JAL
        return _signed(_gathered(word, (31, 1, 20), (21, 10, 1), (20, 1, 11), (12, 8, 12)), 21)
    if word & 0x7F == 0x17 and following & 0x7F == 0x67:  # AUIPC and JALR
        return _signed(word & ~0xFFF, 32) + _signed(following >> 20, 12)
    if word & 0x6003 == 0x2001:  # C.JAL and C.J
        high = (12, 1, 11), (8, 1, 10), (9, 2, 8), (6, 1, 7)
        return _signed(_gathered(word, *high, (7, 1, 6), (2, 1, 5), (11, 1, 4), (3, 3, 1)), 12)
    return None


def _callees(program: Program, function: Symbol, starts: dict[int, Symbol]) -> Iterator[Symbol]:
    """Every halfword is tried. What is no instruction will hardly jump to the very start of a function."""
    jump = _riscv_jump if program.architecture is RV32 else _thumb_jump
    for address in range(function.start, function.start + function.size, 2):
        offset = jump(program.code_word(address), program.code_word(address + 4))
        if offset is not None and address + offset in starts:
            yield starts[address + offset]


def _tables(program: Program, starts: dict[int, Symbol]) -> Iterator[set[Symbol]]:
    """Runs of pointers to functions, such as the handlers of commands, but not the table of vectors."""
    thumb_bit = program.architecture.thumb_bit
    for section in program.sections:
        tables: list[set[Symbol]] = []
        last = -_TABLE_STRIDE - 1
        for index, (word,) in enumerate(struct.iter_unpack("<I", section.data[: len(section.data) // 4 * 4])):
            address = section.start + 4 * index
            if word ^ thumb_bit in starts and not program.function_at(address):
                if address - last > _TABLE_STRIDE:
                    tables.append(set())
                tables[-1].add(starts[word ^ thumb_bit])
                last = address
        yield from (table for table in tables if starts.get(program.entry & ~thumb_bit) not in table)


def reachable(program: Program, boot: Coverage, coverage: Coverage) -> set[tuple[str | None, str | None]]:
    """The file and name of each function that ran after the boot, shares a table with one that did, or is
    called by any of these. One that ran in the boot alone is left out, and so is what only it calls."""
    starts = {function.start: function for function in program.functions}
    later = (
        start for (start, size), count in coverage.blocks.items() if count > boot.blocks.get((start, size), 0)
    )
    found = set(filter(None, map(program.function_at, later)))
    booting = {program.function_at(start) for start, _ in boot.blocks} - found
    pending = [*found, *(each for table in _tables(program, starts) if table & found for each in table)]
    found.clear()
    while pending:
        if (function := pending.pop()) not in found and function not in booting:
            found.add(function)
            pending += _callees(program, function, starts)
    source = unwinder_for(program).source
    lines = (line.start for unit in source.units for line in unit.lines)
    inside = (address for address in lines if program.function_at(address) in found)
    return {(place.file, place.function) for address in inside for place in source.locate(address)}
