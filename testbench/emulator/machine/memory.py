"""The board's flash and RAM: what is loaded where, what may be written, and what may run."""

import ctypes
import mmap
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from testbench.emulator import native
from testbench.emulator.architecture import WORD
from testbench.emulator.boards.board import within
from testbench.emulator.image.image import Image
from testbench.emulator.image.shadow import NO_MEMORY, Shadow, find_shadow
from testbench.emulator.machine.engine import Engine
from testbench.errors import UsageError

_COPY_PROOF = 16  # bytes at the target of a jump that must have come from the firmware's files
_TILE = 4 << 20  # bytes that are mapped many times over


@dataclass(frozen=True)
class _Region:
    span: range
    view: memoryview
    pointer: int


def whole_pages(spans: Iterable[range], page: int) -> list[range]:
    """The pages that the spans touch, in order, with neighbours joined."""
    joined: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        start, stop = span.start & -page, (span.stop + page - 1) & -page
        if joined and start <= joined[-1].stop:
            last = joined.pop()
            start, stop = last.start, max(stop, last.stop)
        joined.append(range(start, stop))
    return joined


class Memory:
    """Only pages with code can be executed, which makes stores faster and catches a wild jump at once.

    Pages of RAM that hold nothing but code and constants are read-only, as if they were flash.
    """

    def __init__(self, engine: Engine, image: Image) -> None:
        self._engine = engine
        self._image = image
        self._regions: list[_Region] = []
        self._copied: set[int] = set()  # pages of RAM to which the firmware has copied code
        self._spans = image.board.ram + image.board.flash + image.board.rom
        for span in self._spans:
            if span.start % engine.page_size or span.stop % engine.page_size:
                raise UsageError(
                    f"{image.board.name}: memory must come in multiples of {engine.page_size:#x}"
                )
            self.add_region(span)
            if image.board.erased and span in image.board.flash:
                ctypes.memset(self._regions[-1].pointer, image.board.erased, len(span))
        for address, data in self._loaded():
            region = self._region(address)
            assert region
            region.view[address - region.span.start :][: len(data)] = data
        self._shadows: list[range] = []  # of flash and RAM, in a sanitizer build
        writable = self._map_sections()
        if shadow := find_shadow(image.program):
            self._map_shadow(shadow)
        writable = whole_pages(writable + self._shadows, engine.page_size)
        for below, above in pairwise([range(0), *writable, range(WORD + 1, WORD + 1)]):
            if below.stop < above.start:
                engine.trap_bad_accesses(range(below.stop, above.start))

    def add_region(self, span: range, registers: bool = False) -> None:
        try:
            block = mmap.mmap(-1, len(span), access=mmap.ACCESS_COPY)  # costs nothing until it is touched
        except OSError as error:
            raise UsageError(
                f"this computer has no room for the {len(span):,} bytes at {span.start:#010x} "
                f"of the board {self._image.board.name}: {error.strerror}"
            ) from error
        pointer = ctypes.addressof(ctypes.c_char.from_buffer(block))
        self._regions.append(_Region(span, memoryview(block), pointer))
        self._engine.add_region(span, pointer, registers)

    def reload(self) -> None:
        """After a reset: what was loaded into RAM is loaded again. All else keeps what it holds."""
        for address, data in self._loaded():
            if within(self._image.board.ram, address, 1) and self.read(address, len(data)) != data:
                self.write(address, data)
        for span in self._shadows:  # the start-up code will sweep over every redzone
            for page in span[:: self._engine.page_size]:
                if (old := self.stored(page, self._engine.page_size)) != bytes(len(old)):
                    self.write(page, bytes(len(old)))

    def holds(self, address: int) -> bool:
        """Whether there is flash, RAM or ROM at `address`."""
        return any(address in span for span in self._spans)

    def has_page(self, address: int) -> bool:
        return self._region(address) is not None

    def read(self, address: int, size: int) -> bytes:
        """As many of the bytes of flash or RAM as there are."""
        return self.stored(address, size) if self.holds(address) else b""

    def stored(self, address: int, size: int) -> bytes:
        """Like `read`, and for registers what was last written to them."""
        region = self._region(address)
        return bytes(region.view[address - region.span.start :][:size]) if region else b""

    def word(self, address: int) -> int:
        return int.from_bytes(self.stored(address, 4), "little")

    def write(self, address: int, data: bytes) -> bool:
        """As a debugger does: flash can be written, and a register only has its stored value changed."""
        return bool(self._engine.library.core_write(self._engine.core, address, data, len(data)))

    def is_code(self, address: int) -> bool:
        if self._image.program.is_code(address) or address & -self._engine.page_size in self._copied:
            return True
        return bool(self._engine.library.core_page_flags(self._engine.core, address) & native.PAGE_PROGRAMMED)

    def pointer(self, address: int) -> int | None:
        """Where the word at `address` of flash or RAM lies in our own memory."""
        region = self._region(address)
        return region.pointer + address - region.span.start if region and address + 3 in region.span else None

    def admit_copied_code(self, address: int) -> bool:
        """Let the page at `address` run if what is there is a copy of the firmware, as a bootloader makes."""
        page, code = address & -self._engine.page_size, self.read(address, _COPY_PROOF)
        # Code that goes on from such a page may be just the last few bytes of the copy.
        follows = address - page < 4 and page - self._engine.page_size in self._copied
        if self.is_code(address) or not any(address in span for span in self._image.board.ram):
            return False
        is_copy = len(set(code)) > 2 and any(code in section.data for section in self._image.program.sections)
        if is_copy or follows:
            self._copied.add(page)
            self._engine.flag_pages(range(page, page + 1), native.PAGE_MAY_EXECUTE)
        return is_copy or follows

    def _loaded(self) -> Iterable[tuple[int, bytes]]:
        """Each section at its physical address, where a programmer puts it, cut to the regions."""
        for section in self._image.program.sections:
            for span in self._image.board.ram + self._image.board.flash:
                start = max(section.load_address, span.start)
                stop = min(section.load_address + len(section.data), span.stop)
                if start < stop:
                    yield start, section.data[start - section.load_address : stop - section.load_address]

    def _map_sections(self) -> list[range]:
        """Returns what may be written."""
        engine, sections = self._engine, self._image.program.sections
        page = engine.page_size
        loaded = whole_pages(
            (range(p.load_address, p.load_address + len(p.data)) for p in sections if p.data), page
        )
        changing = whole_pages(
            (range(p.start, p.end) for p in sections if p.writable or p.start != p.load_address), page
        )
        edges = {edge for span in loaded + changing for edge in (span.start, span.stop)}
        writable = []
        for region in self._regions:
            cuts = {region.span.start, region.span.stop, *(edge for edge in edges if edge in region.span)}
            for start, stop in pairwise(sorted(cuts)):
                is_loaded, changes = (any(start in span for span in spans) for spans in (loaded, changing))
                may_write = region.span in self._image.board.ram and (changes or not is_loaded)
                engine.map(range(start, stop), region.pointer + start - region.span.start, may_write)
                if may_write:
                    writable.append(range(start, stop))
        for section in self._image.program.code:
            engine.flag_pages(range(section.start, section.end), native.PAGE_MAY_EXECUTE)
        return writable

    def _map_shadow(self, shadow: Shadow) -> None:
        """Every address has a shadow, so that a wild access faults as itself and not in its check.

        The shadow's own shadow is poison, or 0xdeadbeef would pass for an address of memory.
        """
        board, whole = self._image.board, shadow.span
        used = [*self._spans, *board.settings, *board.unmodelled]
        used += [span for peripheral in board.peripherals for span in peripheral.registers]
        is_taken = any(max(span.start, whole.start) < min(span.stop, whole.stop) for span in used)
        if is_taken or whole.start % len(whole):
            raise UsageError(
                f"the sanitizer's shadow cannot lie at {whole.start:#010x}-{whole[-1]:#010x} on the board "
                f"{board.name}: give TESTBENCH_SHADOW, and the compiler, a free multiple of {len(whole):#x}"
            )
        self.add_region(whole)
        region, own = self._regions[-1], shadow.covering(whole)
        region.view[own.start - whole.start :][:_TILE] = bytes([NO_MEMORY]) * _TILE
        self._shadows = whole_pages(map(shadow.covering, board.flash + board.ram), self._engine.page_size)
        edges = {edge for span in (whole, own, *self._shadows) for edge in (span.start, span.stop)}
        for start, stop in pairwise(sorted(edges.union(own[::_TILE]))):
            pointer = region.pointer + (own.start if start in own else start) - whole.start
            self._engine.map(range(start, stop), pointer, any(start in span for span in self._shadows))

    def _region(self, address: int) -> _Region | None:
        return next((region for region in self._regions if address in region.span), None)
