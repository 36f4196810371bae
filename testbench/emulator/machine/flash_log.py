"""Logs what firmware does to its flash, and works out what the flash holds after a part of that."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from random import Random

from testbench.emulator import native
from testbench.emulator.machine.machine import Machine
from testbench.emulator.stops.diagnosis import Diagnosis
from testbench.errors import LinkError, Location
from testbench.links.power_cuts import Operation

MAX_OPERATIONS = 500_000
_STACK_KEPT = 1024  # bytes for each operation, from which its call chain is worked out if it is wanted
_WORD = 4


class FlashLog:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._entries: list[tuple[Operation, int]] = []  # each with the count of bytes that had been sent

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Raises `LinkError` if there are too many operations."""
        controls = self._machine.controls
        controls.on_flash = native.FlashHook(self._note)
        try:
            yield
        finally:
            controls.on_flash = native.FlashHook()
        if len(self._entries) > MAX_OPERATIONS:
            raise LinkError(f"more than {MAX_OPERATIONS:,} operations on flash cannot be cut")

    def __len__(self) -> int:
        return len(self._entries)

    def operations(self, answered_at: int | None = None) -> list[Operation]:
        """Those are late before which the firmware had sent `answered_at` bytes in all."""
        is_late = (answered_at is not None and sent >= answered_at for _, sent in self._entries)
        return [replace(each, is_late=late) for (each, _), late in zip(self._entries, is_late, strict=True)]

    def _note(self, address: int, size: int, data: int | None) -> None:
        machine = self._machine
        if machine.experimenting or len(self._entries) > MAX_OPERATIONS:
            return
        registers = machine.engine.registers()
        sp = registers[machine.image.program.architecture.sp]
        if not 0 <= registers[-1] - machine.status.block < machine.status.block_size:
            registers[-1] = machine.status.block  # in an access, Unicorn may not know the PC
        chain = partial(_chain, machine, registers, sp, machine.memory.read(sp, _STACK_KEPT))
        written = ctypes.string_at(data, size) if data else None
        self._entries.append((Operation(address, size, written, chain), machine.status.sent))


def _chain(machine: Machine, registers: list[int], sp: int, stack: bytes) -> tuple[Location, ...]:
    def read(address: int, size: int) -> bytes:
        if any(address in span for span in machine.image.board.flash):
            return machine.memory.read(address, size)
        return stack[address - sp :][:size] if address >= sp else b""

    return Diagnosis(machine.image, read).chain(registers, ())


class FlashImage:
    """The pages that some operations have changed. `read` gives the flash as it was before them."""

    def __init__(self, machine: Machine, read: Callable[[int, int], bytes]) -> None:
        self._machine, self._read = machine, read
        self._size, self._erased = machine.engine.page_size, machine.image.board.erased
        self._pages: dict[int, bytearray] = {}

    def copy(self) -> "FlashImage":
        other = FlashImage(self._machine, self._read)
        other._pages = {address: page[:] for address, page in self._pages.items()}
        return other

    def apply(self, operations: Sequence[Operation]) -> None:
        for operation in operations:
            self._put(operation.address, self._result(operation))

    def tear(self, operation: Operation, dice: Random) -> None:
        """A write gets through some words and a part of the next. An erase moves some bits of every word."""
        old, new = self._get(operation.address, operation.size), self._result(operation)
        changed = dice.randbytes(operation.size)
        if operation.data is not None:
            whole = dice.randrange(0, operation.size, _WORD)
            changed = (b"\xff" * whole + changed[:_WORD]).ljust(operation.size, b"\0")
        torn = (
            before ^ (before ^ after) & bits for before, after, bits in zip(old, new, changed, strict=False)
        )
        self._put(operation.address, bytes(torn))

    def load(self) -> None:
        """Into the machine, whose flash is as it was before the operations."""
        for address, page in self._pages.items():
            self._machine.memory.write(address, bytes(page))

    def _result(self, operation: Operation) -> bytes:
        if operation.data is None:
            return bytes([self._erased]) * operation.size
        old, given = (
            int.from_bytes(self._get(operation.address, operation.size)),
            int.from_bytes(operation.data),
        )
        return (old & given if self._erased else old | given).to_bytes(operation.size)

    def _parts(self, address: int, size: int) -> Iterator[memoryview]:
        for start in range(address & -self._size, address + size, self._size):
            if start not in self._pages:
                self._pages[start] = bytearray(self._read(start, self._size))
            yield memoryview(self._pages[start])[max(address - start, 0) : address + size - start]

    def _get(self, address: int, size: int) -> bytes:
        return b"".join(self._parts(address, size))

    def _put(self, address: int, data: bytes) -> None:
        done = 0
        for part in self._parts(address, len(data)):
            part[:] = data[done : done + len(part)]
            done += len(part)
