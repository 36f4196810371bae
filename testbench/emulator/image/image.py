"""Firmware fitted to a board: where it starts, and where its stack is."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from testbench.emulator.architecture import CORES, CORTEX_M
from testbench.emulator.boards.board import Board, within
from testbench.emulator.boards.catalog import built_in_boards, load_board
from testbench.emulator.image.elf import load as load_elf
from testbench.emulator.image.guess import Fit, guess_parts
from testbench.emulator.image.loader import combine, load_file
from testbench.emulator.image.program import Program, Section
from testbench.errors import UsageError

DEFAULT_BOARDS = {"cortex-m": "mps2-an385", "rv32": "virt-rv32"}

# What common linker scripts call the two ends of the stack. They disagree on which is which.
_STACK_ENDS = (
    ("__stack_limit", "__stack_top"),
    ("__StackLimit", "__StackTop"),
    ("_sstack", "_estack"),
    ("_stack_bottom", "_stack_top"),
    ("__stack_bottom", "__stack_top"),
)
_LARGEST_FRAME = 1 << 20
_MOST_CAPABLE = "cortex-m7"  # for firmware whose core nothing tells: it runs the code of all but Armv8-M
# Where a vector table may lie behind a second-stage loader or an image's header.
_TABLE_OFFSETS = range(0, 0x1001, 0x80)


class _DoesNotFit(UsageError):
    def __init__(
        self, reason: str, advice: str = "give a board file that has this memory with --board"
    ) -> None:
        super().__init__(f"{reason}: {advice}")
        self.reason = reason


@dataclass(frozen=True)
class Image:
    program: Program  # all of the files together
    files: tuple[Program, ...]  # each one that is loaded
    board: Board
    cpu: str
    start: int
    initial_sp: int | None  # None on RV32, whose start-up code sets it
    vector_table: int | None
    stack_limit: int | None

    def overflowed(self, sp: int, address: int | None = None, outermost_sp: int | None = None) -> bool:
        """Whether the main stack has outgrown its room, judging by `sp` and the address of a faulting access.

        Among the variables, `sp` may just as well be on a task's own stack. It then counts only if the call
        chain began on the main stack, which `outermost_sp`, that of its last frame, tells.
        """
        reach = 0x100  # of a push, which faults before it moves sp
        lowest = address if address is not None and sp - reach <= address < sp else sp
        in_ram = within(self.board.ram, lowest, 0)
        if self.stack_limit is None:
            return not in_ram and any(0 < ram.start - lowest <= _LARGEST_FRAME for ram in self.board.ram)
        if not 0 < lowest < self.stack_limit:  # 0 is a stack pointer that has not been set yet
            return False
        has_variables_below = any(part.writable and part.start <= lowest for part in self.program.sections)
        return not (in_ram and has_variables_below) or (outermost_sp or sp) >= self.stack_limit


def load_image(
    path: Path,
    board_name: str | None = None,
    load: Sequence[str] = (),
    symbols: Sequence[Path] = (),
    svd: Path | None = None,
) -> Image:
    """The firmware at `path` on that board, or on the default one for its processor. Raises `UsageError`.

    Each of `load` is another file, as FILE or FILE@ADDRESS. Each of `symbols` is an ELF that is not loaded.
    `svd` is a CMSIS-SVD file, which names the board's registers.
    """
    named = tuple(map(load_elf, symbols))
    try:
        image = _fit(path, load_board(board_name) if board_name else None, load, named)
    except _DoesNotFit as error:
        if board_name or not (advice := _suggestions(path, load, named)):
            raise
        raise UsageError(
            f"{error.reason}: name its chip with --board, or with ?board= in the target; {advice}"
        ) from None
    if svd is None:
        return image
    from testbench.emulator.boards.svd import read_svd  # its libraries are slow to import

    return replace(image, board=replace(image.board, register_names=read_svd(svd)))


def fitting_boards(path: Path, load: Sequence[str] = (), named: tuple[Program, ...] = ()) -> list[Fit]:
    """The built-in boards whose memory holds the firmware."""
    fits = []
    for board in map(load_board, built_in_boards()):
        with suppress(UsageError):
            image = _fit(path, board, load, named)
            if image.vector_table is None and path.suffix.lower() == ".bin":
                continue  # any bytes would do
            # Firmware that would start in the board's RAM is more likely for a chip that has flash there.
            if within(board.flash or board.ram, image.start, 1):
                fits.append(Fit(board, image.program, image.initial_sp))
    return fits


def _suggestions(path: Path, load: Sequence[str], named: tuple[Program, ...]) -> str | None:
    if not (fits := fitting_boards(path, load, named)):
        return None
    fitting = f"it fits {', '.join(fit.board.name for fit in fits)}"
    guess = guess_parts(path, fits)
    return f"{guess}; {fitting}" if guess else fitting


def _fit(path: Path, chosen: Board | None, load: Sequence[str], named: tuple[Program, ...]) -> Image:
    board = chosen or load_board(DEFAULT_BOARDS[named[0].architecture.family if named else "cortex-m"])
    main = load_file(str(path), board)
    if not chosen and board.name != DEFAULT_BOARDS[main.architecture.family]:
        board = load_board(DEFAULT_BOARDS[main.architecture.family])
    kept = []
    for part in (main, *(load_file(text, board) for text in load)):
        rest, board = _take_settings(part, board)
        if any(section.data for section in rest.sections):
            kept.append(rest)
        elif part is main:
            raise UsageError(f"{main.name} holds only settings: give the firmware, and this file with --load")
    files = tuple(kept)
    program = combine(files, named)
    cpu = _cpu(program, board)
    for part in files + named:
        _check_memory(part, board)
    start, sp, table = program.entry, None, None
    if program.architecture is CORTEX_M:
        start, sp, table = _cortex_m_start(program, board, min(files, key=lambda part: part.lowest_address))
    section = next((section for section in program.code if section.start <= start < section.end), None)
    if not section:
        raise UsageError(f"{program.name} has no code at its entry point, {start:#010x}")
    if section.start != section.load_address:
        raise UsageError(
            f"{program.name} is built to run at {section.start:#010x} but is loaded at "
            f"{section.load_address:#010x}: link its start-up code for the address where it is loaded"
        )
    # A bootloader and its application each have a stack of their own, and which is in use is not known.
    linked = (named or files)[0]
    is_one_program = len(files) == 1 and linked.elf_files and linked.is_code(start) and len(named) <= 1
    limit = _stack_limit(linked, board, sp) if is_one_program else None
    return Image(program, files, board, cpu, start, sp, table, limit)


def _take_settings(program: Program, board: Board) -> tuple[Program, Board]:
    """Data for the board's `settings`, such as an STM32's option bytes, becomes what those hold at first."""
    taken = [part for part in program.sections if _is_setting(part, board)]
    if not taken:
        return program, board
    initial = dict(board.initial)
    for section in taken:
        for address, byte in enumerate(section.data, section.load_address):
            word, shift = address & ~3, 8 * (address % 4)
            initial[word] = initial.get(word, 0) & ~(0xFF << shift) | byte << shift
    return _without(program, tuple(taken)), replace(board, initial=initial)


def _is_setting(section: Section, board: Board) -> bool:
    return bool(section.data) and within(board.settings, section.load_address, len(section.data))


@lru_cache(maxsize=8)  # since other caches know a program by its identity
def _without(program: Program, sections: tuple[Section, ...]) -> Program:
    return replace(
        program,
        sections=[part for part in program.sections if part not in sections],
        code=[part for part in program.code if part not in sections],
    )


def _cpu(program: Program, board: Board) -> str:
    family, needed = program.architecture.family, program.core
    if board.cpu == family:
        return needed or (_MOST_CAPABLE if program.architecture is CORTEX_M else family)
    if board.cpu.startswith(family) and CORES.index(board.cpu) >= CORES.index(needed or board.cpu):
        return board.cpu
    raise UsageError(
        f"{program.name} is built for {needed or family}, but the board {board.name} has a {board.cpu}"
    )


def _check_memory(program: Program, board: Board) -> None:
    regions = board.flash + board.ram
    for section in program.sections:
        if _is_setting(section, board):  # in a file of symbols
            continue
        places = [
            ("is loaded", section.load_address, len(section.data)),
            ("runs", section.start, section.size),
        ]
        for verb, start, size in places:
            if size and not within(regions, start, size):
                has = ", ".join(f"{region.start:#010x}-{region.stop - 1:#010x}" for region in regions)
                raise _DoesNotFit(
                    f"{section.name} of {program.name} {verb} at {start:#010x}-{start + size - 1:#010x}, "
                    f"outside the memory of the board {board.name} ({has})"
                )


def _cortex_m_start(program: Program, board: Board, first: Program) -> tuple[int, int, int | None]:
    """The first PC and SP, and the address of the vector table if the `first` file has one."""
    lowest = first.lowest_address
    for table in (lowest + offset for offset in _TABLE_OFFSETS):
        sp, reset = struct.unpack("<II", first.loaded_at(table, 8).ljust(8, b"\0"))
        if not (reset & 1 and program.is_code(reset - 1)):
            continue
        if within(board.ram, sp - 4, 4):
            return reset - 1, sp & ~3, table
        if table == lowest:
            raise _DoesNotFit(
                f"{first.name} starts its stack at {sp:#010x}, outside the RAM of the board {board.name}"
            )
    if not first.elf_files:
        raise _DoesNotFit(
            f"{first.name} has no vector table that leads into its code at {lowest:#010x}",
            "name its board with --board, and give a raw binary the address that it was linked for, as "
            "FILE@ADDRESS",
        )
    return program.entry, program.addresses.get("__stack_top", board.ram[0].stop), None


def _stack_limit(program: Program, board: Board, sp: int | None) -> int | None:
    for name, other in _STACK_ENDS:
        ends = [program.addresses[key] for key in (name, other) if key in program.addresses]
        # A script that sets no room aside puts both ends in one place.
        if name in program.addresses and len(set(ends)) == len(ends) and (sp is None or min(ends) < sp):
            return min(ends)
    region = next((region for region in board.ram if sp is not None and sp - 1 in region), None)
    if sp is None or region is None:
        return None
    # It may grow down to the data below it. Room that was set aside for a heap or a stack is not data.
    data = (part for part in program.sections if "stack" not in part.name and "heap" not in part.name)
    return max([region.start, *(section.end for section in data if section.end < sp)])
