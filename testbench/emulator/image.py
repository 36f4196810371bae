"""Firmware fitted to a board: where it starts, and where its stack is."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from testbench.emulator.architecture import CORES, CORTEX_M
from testbench.emulator.board import Board, load_board
from testbench.emulator.elf import Elf, load
from testbench.errors import UsageError

DEFAULT_BOARDS = {"cortex-m": "mps2-an385", "rv32": "virt-rv32"}

# What common linker scripts call the lowest address of the stack.
_STACK_LIMITS = ("__stack_limit", "__StackLimit", "_sstack", "_stack_bottom", "__stack_bottom")
_LARGEST_FRAME = 1 << 20


@dataclass(frozen=True)
class Image:
    elf: Elf
    board: Board
    core: str
    start: int
    initial_sp: int | None  # None on RV32, whose start-up code sets it
    vector_table: int | None
    stack_limit: int | None

    def overflowed(self, sp: int, address: int | None = None) -> bool:
        """Whether the stack has outgrown its room, judging by `sp` and the address of a faulting access."""
        reach = 0x100  # of a push, which faults before it moves sp
        lowest = address if address is not None and sp - reach <= address < sp else sp
        if self.stack_limit is not None:
            return 0 < lowest < self.stack_limit  # 0 is a stack pointer that has not been set yet
        just_below_ram = any(0 < region.start - lowest <= _LARGEST_FRAME for region in self.board.ram)
        return just_below_ram and not _within(self.board.ram, lowest, 0)


def load_image(path: Path, board_name: str | None) -> Image:
    elf = load(path)
    board = load_board(board_name or DEFAULT_BOARDS[elf.architecture.family])
    core = _core(elf, board)
    _check_memory(elf, board)
    start, sp, table = elf.entry, None, None
    if elf.architecture is CORTEX_M:
        start, sp, table = _cortex_m_start(elf, board)
    section = next((section for section in elf.code if section.start <= start < section.end), None)
    if not section:
        raise UsageError(f"{elf.name} has no code at its entry point, {start:#010x}")
    if section.start != section.load_address:
        raise UsageError(
            f"{elf.name} is built to run at {section.start:#010x} but is loaded at "
            f"{section.load_address:#010x}: link its start-up code for the address where it is loaded"
        )
    return Image(elf, board, core, start, sp, table, _stack_limit(elf, board, sp))


def _within(regions: Iterable[range], start: int, size: int) -> bool:
    for region in sorted(regions, key=lambda region: region.start):
        if region.start <= start <= region.stop:
            if start + size <= region.stop:
                return True
            start, size = region.stop, start + size - region.stop  # the rest may be in the next one
    return False


def _core(elf: Elf, board: Board) -> str:
    if board.cpu == elf.architecture.family:
        return elf.core
    if board.cpu.startswith(elf.architecture.family) and CORES.index(board.cpu) >= CORES.index(elf.core):
        return board.cpu
    raise UsageError(f"{elf.name} is built for {elf.core}, but the board {board.name} has a {board.cpu}")


def _check_memory(elf: Elf, board: Board) -> None:
    regions = board.flash + board.ram
    for section in elf.sections:
        places = [
            ("is loaded", section.load_address, len(section.data)),
            ("runs", section.start, section.size),
        ]
        for verb, start, size in places:
            if size and not _within(regions, start, size):
                has = ", ".join(f"{region.start:#010x}-{region.stop - 1:#010x}" for region in regions)
                raise UsageError(
                    f"{section.name} of {elf.name} {verb} at {start:#010x}-{start + size - 1:#010x}, "
                    f"outside the memory of the board {board.name} ({has}): "
                    "give your own board file with --board"
                )


def _cortex_m_start(elf: Elf, board: Board) -> tuple[int, int, int | None]:
    """The first PC and SP, and the address of the vector table if the image begins with one."""
    first = min(
        (section for section in elf.sections if section.data), key=lambda section: section.load_address
    )
    sp, reset = struct.unpack("<II", first.data[:8].ljust(8, b"\0"))
    if not (reset & 1 and elf.is_code(reset - 1)):
        return elf.entry, elf.addresses.get("__stack_top", board.ram[0].stop), None
    if not _within(board.ram, sp - 4, 4):
        raise UsageError(
            f"{elf.name} starts its stack at {sp:#010x}, outside the RAM of the board {board.name}: "
            "give your own board file with --board"
        )
    return reset - 1, sp & ~3, first.load_address


def _stack_limit(elf: Elf, board: Board, sp: int | None) -> int | None:
    for name in _STACK_LIMITS:
        if name in elf.addresses:
            return elf.addresses[name]
    region = next((region for region in board.ram if sp is not None and sp - 1 in region), None)
    if sp is None or region is None:
        return None
    # It may grow down to the data below it. Room that was set aside for a heap or a stack is not data.
    data = (part for part in elf.sections if "stack" not in part.name and "heap" not in part.name)
    return max([region.start, *(section.end for section in data if section.end < sp)])
