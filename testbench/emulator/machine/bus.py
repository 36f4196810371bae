"""Which part of the native core answers at each of the board's registers, and hooks on them from Python."""

import ctypes
import heapq
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from testbench.emulator import native
from testbench.emulator.architecture import CORTEX_M, WORD
from testbench.emulator.boards.board import ATOMIC_BLOCK, SYSTEM_SPACE
from testbench.emulator.image.image import Image
from testbench.emulator.machine.engine import Engine
from testbench.emulator.machine.memory import Memory, whole_pages
from testbench.emulator.native import MappingKind, ResetCause

# It gets the address, the value, and whether that is being written. For a read it returns what to answer.
Hook = Callable[[int, int, bool], int]


def _one(address: int, size: int = 1) -> range:
    return range(address, min(address + size, WORD + 1))


class _Block(NamedTuple):
    span: range
    kind: MappingKind
    value: int = 0


def _blocks(image: Image) -> Iterator[_Block]:
    """Where two overlap, the earlier one answers."""
    board = image.board

    def peripherals(serial: bool) -> Iterator[_Block]:
        for index, each in enumerate(board.peripherals):
            if each.model.is_serial == serial:
                yield from (_Block(span, MappingKind.PERIPHERAL, index) for span in each.registers)

    yield from peripherals(serial=True)
    if board.clock:
        yield _Block(_one(board.clock.register), MappingKind.CLOCK, board.clock.hertz)
        if board.clock.high is not None:
            yield _Block(_one(board.clock.high), MappingKind.CLOCK_HIGH, board.clock.hertz)
    if board.reset:
        yield _Block(_one(board.reset[0]), MappingKind.RESET, board.reset[1])
    for address, value in board.constants.items():
        yield _Block(_one(address), MappingKind.CONSTANT, value)
    if image.program.architecture is CORTEX_M:
        yield _Block(SYSTEM_SPACE, MappingKind.SYSTEM)
    if board.clint:
        yield _Block(board.clint[0], MappingKind.CLINT, board.clint[1])
    if board.plic:
        yield _Block(board.plic, MappingKind.PLIC)
    yield from peripherals(serial=False)
    yield from (_Block(alias, MappingKind.BIT_BAND, start) for alias, start in board.bit_bands)
    yield from (_Block(alias, MappingKind.FLASH_ALIAS) for alias in board.flash_aliases)
    for start in (start for span in board.atomic_aliases for start in span[::ATOMIC_BLOCK]):
        yield _Block(range(start + ATOMIC_BLOCK // 4, start + ATOMIC_BLOCK), MappingKind.ATOMIC_ALIAS)
    yield from (_Block(span, MappingKind.SETTING) for span in board.settings)
    for address, value in board.constants.items():
        if address % 4 == 0:  # its upper bytes
            yield _Block(_one(address, 4), MappingKind.CONSTANT, value)
    yield from (_Block(span, MappingKind.UNMODELLED) for span in board.unmodelled)


def _mappings(blocks: list[_Block]) -> Iterator[native.Mapping]:
    """In order and with no overlap, so that the core can bisect them."""
    waiting = sorted(enumerate(blocks), key=lambda ranked: ranked[1].span.start, reverse=True)
    started: list[tuple[int, _Block]] = []  # a heap, with the earliest block on top
    edges = sorted({edge for block in blocks for edge in (block.span.start, block.span.stop)})
    for start, stop in pairwise(edges):
        while waiting and waiting[-1][1].span.start == start:
            heapq.heappush(started, waiting.pop())
        while started and started[0][1].span.stop <= start:
            heapq.heappop(started)
        if started:
            span, kind, value = started[0][1]
            yield native.Mapping(start, stop - 1, span.start, kind, value)


class Bus:
    def __init__(self, engine: Engine, memory: Memory, image: Image) -> None:
        self._engine = engine
        self._memory = memory
        self._initial = image.board.initial
        self._hooks: dict[int, Hook] = {}
        self.failure: BaseException | None = None  # that a hook has raised, which ctypes would swallow
        for peripheral in image.board.peripherals:
            engine.add_peripheral(peripheral)
        blocks = list(_blocks(image))
        for span in whole_pages((block.span for block in blocks), engine.page_size):
            memory.add_region(span, registers=True)
        mappings = list(_mappings(blocks))
        engine.controls.mappings = (native.Mapping * len(mappings))(*mappings)
        engine.controls.mapping_count = len(mappings)

    def reset(self, cause: ResetCause) -> None:
        library, core = self._engine.library, self._engine.core
        library.core_reset(core)
        for address, value in self._initial.items():
            self._memory.write(address, value.to_bytes(4, "little"))
        library.core_start_peripherals(core, cause)

    def hook(self, address: int, hook: Hook | None) -> None:
        """Put a hook on the register at `address`, which the board need not have. None takes it off."""
        if hook is None:
            self._hooks.pop(address, None)
        else:
            self._hooks[address] = hook
            self._engine.controls.hook = native.Hook(self._call_hook)
            if not self._memory.has_page(address):
                self._memory.add_region(
                    whole_pages([_one(address)], self._engine.page_size)[0], registers=True
                )
        self._engine.controls.hooked = (ctypes.c_uint32 * len(self._hooks))(*self._hooks)
        self._engine.controls.hooked_count = len(self._hooks)

    def fail(self, error: BaseException) -> None:
        self.failure = self.failure or error

    def _call_hook(self, address: int, size: int, value: int, written: bool) -> int:
        try:
            return self._hooks[address](address, value, written) & WORD
        except BaseException as error:
            self.fail(error)
            return value
