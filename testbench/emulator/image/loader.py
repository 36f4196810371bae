"""From the files that a user names to one `Program`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from testbench.emulator.architecture import CORES, CORTEX_M, RV32, WORD
from testbench.emulator.boards.board import Board, within
from testbench.emulator.image.elf import ELF_MAGIC, parse_elf, read_firmware
from testbench.emulator.image.formats import UF2_MAGIC, Blocks, join, read_hex, read_srec, read_uf2
from testbench.emulator.image.program import Program, Section
from testbench.errors import UsageError
from testbench.files import read_text

_TEXT_READERS = {
    **dict.fromkeys((".hex", ".ihex", ".ihx"), read_hex),
    **dict.fromkeys((".srec", ".s19", ".s28", ".s37", ".mot"), read_srec),
}


def load_file(text: str, board: Board) -> Program:
    """The file that `text` names, as FILE or FILE@ADDRESS. Raises `UsageError`.

    A raw binary goes to ADDRESS, or else to the start of the board's flash; the other formats hold their own
    addresses. Only an ELF tells its processor; the others are taken to be for the board's.
    """
    path, address = _split_address(text)
    content, name, entry = read_firmware(path), str(path), None
    text_reader = _TEXT_READERS.get(path.suffix.lower())
    if address is not None and (text_reader or content.startswith((ELF_MAGIC, UF2_MAGIC))):
        raise UsageError(f"{path} holds its own addresses: give it without @{address:#x}")
    if content.startswith(ELF_MAGIC):
        return parse_elf(content, name)
    blocks: Blocks
    if content.startswith(UF2_MAGIC):
        blocks = _for_board(read_uf2(content, name), board, name)
    elif text_reader:
        blocks, entry = text_reader(read_text(path), name)
    elif address is not None or path.suffix.lower() == ".bin":
        blocks = [((board.flash or board.ram)[0].start if address is None else address, content)]
    else:
        raise UsageError(
            f"{path} is not an ELF file or a UF2 file: name Intel HEX as .hex, S-records as .srec, "
            "and a raw binary as .bin, or give it as FILE@ADDRESS"
        )
    if not (blocks and content):
        raise UsageError(f"{path} holds nothing to load")
    return _from_blocks(name, tuple(blocks), entry, board.cpu == RV32.family)


def _for_board(families: dict[int, Blocks], board: Board, name: str) -> Blocks:
    """A chip takes the blocks of its own family. Where that is not known, the addresses may tell."""
    if board.uf2_family in families:
        return join(families[board.uf2_family] + families.get(0, []), name)
    fitting = {
        family: blocks
        for family, blocks in families.items()
        if all(within(board.flash + board.ram + board.settings, at, len(data)) for at, data in blocks)
    }
    if not fitting:  # whoever checks the memory will say what lies outside it
        return next(iter(families.values()), [])
    try:
        return join((block for blocks in fitting.values() for block in blocks), name)
    except UsageError:
        listed = " and ".join(f"{family:#010x}" for family in fitting)
        raise UsageError(
            f"{name} has firmware for the families {listed} at the same addresses: name your chip's "
            "as uf2_family in a board file"
        ) from None


def _split_address(text: str) -> tuple[Path, int | None]:
    found = re.fullmatch(r"(.+)@(\w{1,20})", text)
    if not found or Path(text).exists():
        return Path(text), None
    try:
        if (address := int(found[2], 0)) <= WORD:
            return Path(found[1]), address
    except ValueError:
        pass
    raise UsageError(f"{text}: {found[2]} is not an address, such as 0x08004000")


@lru_cache(maxsize=8)
def _from_blocks(
    name: str, blocks: tuple[tuple[int, bytes], ...], entry: int | None, is_rv32: bool
) -> Program:
    # Nothing tells code from constants or variables, so each block may be any of them.
    sections = [
        Section("data", at, len(data), at, data, writable=True, executable=True) for at, data in blocks
    ]
    start = blocks[0][0] if entry is None else entry & ~1
    return Program(name, RV32 if is_rv32 else CORTEX_M, None, start, sections, sections)


@lru_cache(maxsize=4)
def combine(loaded: tuple[Program, ...], symbols: tuple[Program, ...]) -> Program:
    """One program of all that is `loaded`, which starts in the lowest of them. Raises `UsageError`.

    `symbols` add names, DWARF and the places of variables, but load nothing.
    """
    main, parts = loaded[0], loaded + symbols
    if len(parts) == 1:
        return main
    for part in parts:
        if part.architecture is not main.architecture:
            raise UsageError(
                f"{part.name} is for {part.architecture.family}, but {main.name} runs on "
                f"{main.architecture.family}: give files for one processor, and its board with --board"
            )
    _check_overlaps(loaded)
    first = min(loaded, key=lambda part: part.lowest_address)
    sections = [section for part in loaded for section in part.sections]
    sections += [section for part in symbols for section in part.sections if not section.data]
    sections += [
        replace(s, data=b"")
        for part in symbols
        for s in part.sections
        if s.data and s.start != s.load_address
    ]
    program = Program(
        name=main.name,
        architecture=main.architecture,
        core=max((part.core for part in parts if part.core), key=CORES.index, default=None),
        entry=next(
            (part.entry for part in symbols if part.lowest_address == first.lowest_address), first.entry
        ),
        sections=sorted(sections, key=lambda section: section.start),
        code=[section for part in symbols + loaded for section in part.code],
        functions=sorted({function for part in parts for function in part.functions}),
        objects=[symbol for part in parts for symbol in part.objects],
        addresses={name: value for part in reversed(parts) for name, value in part.addresses.items()},
        extensions=frozenset().union(*(part.extensions for part in parts)),
        elf_files=[file for part in parts for file in part.elf_files],
    )
    for part in symbols:
        _check_symbols(part, program)
    return program


def _check_overlaps(loaded: Sequence[Program]) -> None:
    places = sorted(
        (section.load_address, len(section.data), index)
        for index, part in enumerate(loaded)
        for section in part.sections
        if section.data
    )
    for (start, size, lower), (following, _, upper) in pairwise(places):
        if following < start + size and lower != upper:
            raise UsageError(
                f"{loaded[lower].name} and {loaded[upper].name} both load at {following:#010x}: give a raw "
                "binary its place as FILE@ADDRESS, and a file that is only for its names with --symbols"
            )


def _check_symbols(symbols: Program, program: Program) -> None:
    """The symbols of another build would put every stop on a wrong line.

    Only functions are compared, since signing changes headers and checksums. Where nothing is loaded, a
    bootloader may yet copy the code, so that is no mismatch.
    """
    for function in symbols.functions:
        found = program.loaded_at(function.start, function.size)
        if not found.startswith(symbols.loaded_at(function.start, len(found))):
            raise UsageError(
                f"{symbols.name} is from another build than what is loaded: "
                f"{function.name} at {function.start:#010x} differs"
            )
