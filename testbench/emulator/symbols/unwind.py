"""The call chain, from the registers and the stack."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

from elftools.dwarf.callframe import FDE, RegisterRule

from testbench.emulator.architecture import CORTEX_M, WORD
from testbench.emulator.image.elf import PARSE_ERRORS
from testbench.emulator.image.program import Program
from testbench.emulator.symbols.dwarf import Source, was_linked

MAX_FRAMES = 4096  # more than a stack of 32 KiB can hold
_SEARCH = 2048  # bytes of stack in which a return address is looked for, where DWARF does not give it

_EXC_RETURN = 0xFFFFFF00  # from here up, a Cortex-M's return address is the way out of an exception
_EXC_RETURN_NO_FPU = 0x10
_XPSR_PADDED = 0x200

ReadMemory = Callable[[int, int], bytes]  # an address and a size; it gives as many bytes as there are


def leave_exception(registers: Sequence[int], frame: bytes, frame_address: int) -> list[int]:
    """The registers of the code that a Cortex-M exception interrupted, from the 32 bytes that it stacked."""
    r0, r1, r2, r3, r12, lr, pc, xpsr = (
        int.from_bytes(frame[at : at + 4], "little") for at in range(0, 32, 4)
    )
    size = (32 if registers[CORTEX_M.pc] & _EXC_RETURN_NO_FPU else 104) + (4 if xpsr & _XPSR_PADDED else 0)
    return [r0, r1, r2, r3, *registers[4:12], r12, frame_address + size, lr, pc]


def is_exception_return(address: int) -> bool:
    return _EXC_RETURN <= address < WORD  # all ones is what LR holds after a reset


class Unwinder:
    """Follows DWARF's call frame information, and where there is none, searches the stack."""

    def __init__(self, elf: Program) -> None:
        self.source = Source(elf)
        self._elf = elf
        self._architecture = elf.architecture
        self._rows: dict[int, dict[Any, Any] | None] = {}

    def call_sites(self, registers: Sequence[int], read: ReadMemory) -> list[int]:
        """The PC, then an address inside the call instruction of each caller."""
        return [site for site, _ in self._frames(registers, read) if site is not None]

    def outermost_sp(self, registers: Sequence[int], read: ReadMemory) -> int | None:
        """The stack pointer in the last frame of the chain; None if the chain is too long to follow."""
        frames = [frame for _, frame in self._frames(registers, read)]
        return frames[-1][self._architecture.sp] if len(frames) < MAX_FRAMES else None

    def exception_entry(self, registers: Sequence[int], read: ReadMemory) -> list[int] | None:
        """The registers as the innermost Cortex-M exception handler began, with its EXC_RETURN for a PC."""
        return next((frame for site, frame in self._frames(registers, read) if site is None), None)

    def handler_entry(self, handler: int, registers: Sequence[int], read: ReadMemory) -> list[int]:
        """The registers as the RISC-V trap handler at that address began, as far as they can be had back."""
        for site, frame in self._frames(registers, read):
            if site is not None and (function := self._elf.function_at(site)) and function.start == handler:
                return self._by_dwarf(site, frame, read, innermost=True) or frame
        return list(registers)

    def _frames(self, registers: Sequence[int], read: ReadMemory) -> Iterator[tuple[int | None, list[int]]]:
        sp, frame = self._architecture.sp, list(registers)
        site, innermost = frame[-1], True
        for _ in range(MAX_FRAMES):
            yield site, frame
            function = self._elf.function_at(site)
            if function and function.start == self._elf.entry:
                return
            caller = self._by_dwarf(site, frame, read, innermost) or self._by_search(
                site, frame, read, innermost
            )
            if caller and self._architecture is CORTEX_M and is_exception_return(caller[-1]):
                yield None, caller
                return
            if not caller or caller[sp] < frame[sp] or not self._follows_call(caller[-1]):
                return
            frame, site, innermost = caller, (caller[-1] & ~1) - 2, False

    def _by_dwarf(self, site: int, frame: list[int], read: ReadMemory, innermost: bool) -> list[int] | None:
        row, link = self._row(site), self._architecture.link
        if not row or row["cfa"].reg is None or row["cfa"].reg >= len(frame):
            return None
        saved = {
            number: rule.arg
            for number, rule in row.items()
            if isinstance(number, int) and number < len(frame) and rule.type == RegisterRule.OFFSET
        }
        if link not in saved and not innermost:
            return None  # a function that never returns need not keep its return address
        base, caller = (frame[row["cfa"].reg] + row["cfa"].offset) & WORD, list(frame)
        if base < frame[self._architecture.sp]:
            return None  # the frame pointer has been lost
        for number, offset in saved.items():
            # A push that ran off the stack has stored nothing, and the register still has the value.
            if word := read(base + offset, 4):
                caller[number] = int.from_bytes(word, "little")
            elif number == link and not innermost:
                return None
        caller[self._architecture.sp], caller[-1] = base, caller[link]
        return caller

    def _by_search(self, site: int, frame: list[int], read: ReadMemory, innermost: bool) -> list[int] | None:
        sp, link = frame[self._architecture.sp], frame[self._architecture.link]
        stack = read(sp, _SEARCH)
        candidates = [(link, sp)] if innermost else []
        candidates += [
            (int.from_bytes(stack[at : at + 4], "little"), sp + at + 4) for at in range(0, len(stack) - 3, 4)
        ]
        for index, (address, caller_sp) in enumerate(candidates):
            from_link = innermost and index == 0
            if (from_link and is_exception_return(address)) or self._may_return_to(site, address, from_link):
                if from_link and (pushed := next((at for word, at in candidates[1:] if word == link), None)):
                    caller_sp = pushed
                caller = list(frame)
                caller[self._architecture.sp], caller[-1] = caller_sp, address
                return caller
        return None

    def _may_return_to(self, site: int, address: int, from_link: bool) -> bool:
        """A stack is full of stale return addresses, so the call must be one that can have led to `site`."""
        if not self._follows_call(address):
            return False
        address &= ~1
        function = self._elf.function_at(site)
        if from_link:  # it is right, tail calls or not, unless the function has made a call of its own
            return function is None or function != self._elf.function_at(address - 2)
        target = self._architecture.call_target(self._elf.code_word(address - 4), address)
        return target is None or (target == function.start if function else target <= site)

    def _follows_call(self, address: int) -> bool:
        if address & 1 != self._architecture.thumb_bit:
            return False
        return self._architecture.ends_in_call(self._elf.code_word((address & ~1) - 4))

    def _row(self, address: int) -> dict[Any, Any] | None:
        if address not in self._rows:
            self._rows[address] = None
            index = bisect.bisect_right(self._entries, address, key=lambda entry: entry[0].start) - 1
            if index >= 0 and address in self._entries[index][0]:
                with suppress(*PARSE_ERRORS):
                    table = self._entries[index][1].get_decoded().table
                    self._rows[address] = [row for row in table if row["pc"] & ~1 <= address][-1]
        return self._rows[address]

    @cached_property
    def _entries(self) -> list[tuple[range, Any]]:
        entries = self.source.call_frame_entries()
        starts = [(entry["initial_location"] & ~1, entry) for entry in entries if isinstance(entry, FDE)]
        spans = [
            (range(at, at + entry["address_range"]), entry)
            for at, entry in starts
            if was_linked(self._elf, at)
        ]
        return sorted(spans, key=lambda pair: pair[0].start)


@lru_cache(maxsize=4)
def unwinder_for(elf: Program) -> Unwinder:
    """One for each file, since what it has parsed is worth keeping."""
    return Unwinder(elf)
