"""A machine as a debugger holds it: where it is to halt, and its registers and memory while it does."""

import ctypes
import math
from collections.abc import Callable
from ctypes import POINTER, Structure, byref, c_uint32, c_void_p
from enum import IntEnum, IntFlag
from typing import NamedTuple

from unicorn import arm_const as arm

from testbench.emulator.architecture import CORTEX_M, WORD
from testbench.emulator.machine.machine import Machine
from testbench.emulator.machine.registers import registers_of
from testbench.emulator.native import PAGE_MAY_EXECUTE
from testbench.emulator.stops.diagnosis import Diagnosis
from testbench.errors import Location

_PROCESS_STACK = 2  # in CONTROL


class Reason(IntEnum):
    STEP, BREAKPOINT, WATCHPOINT, POLL = range(4)


class Access(IntFlag):
    WRITE, READ = 1, 2


class Watchpoint(NamedTuple):
    start: int
    last: int
    accesses: Access


_Halt = ctypes.CFUNCTYPE(None, c_uint32, c_uint32)


class _Debug(Structure):
    """Mirrors `Debug` of core.h."""

    _fields_ = (
        ("core", c_void_p),
        ("halt", _Halt),
        *((name, POINTER(c_uint32)) for name in ("breakpoints", "watchpoints")),
        *((name, c_uint32) for name in ("breakpoint_count", "watchpoint_count", "active")),
        *((name, c_uint32) for name in ("steps", "step_depth", "executed", "block_end", "piece_end")),
    )


class Halting:
    """`on_halt` is called from inside the run, which goes on when it returns.

    Attributes:
        at_fault: The core's registers at a fault, which Unicorn itself may have run past.
    """

    def __init__(self, machine: Machine, on_halt: Callable[[Reason, Watchpoint | None], None]) -> None:
        self.machine = machine
        self.registers = registers_of(machine.image.cpu)
        self.breakpoints: list[int] = []
        self.watchpoints: list[Watchpoint] = []
        self.at_fault: list[int] = []
        self._on_halt = on_halt
        self._failure: BaseException | None = None
        self._has_begun = False  # whether the hook of the instruction at the PC has been called
        self._debug = _Debug(machine.engine.core, _Halt(self._halt))
        self._library = library = machine.engine.library
        machine.engine.hook_everything(
            library.debug_on_block, library.debug_on_instruction, library.debug_on_access, byref(self._debug)
        )

    def resume(self, step: bool) -> None:
        debug, words = self._debug, [word for watchpoint in self.watchpoints for word in watchpoint]
        debug.breakpoints = (c_uint32 * len(self.breakpoints))(*self.breakpoints)
        debug.watchpoints = (c_uint32 * len(words))(*words)
        debug.breakpoint_count, debug.watchpoint_count = len(self.breakpoints), len(self.watchpoints)
        debug.active = True
        self._admit_return_address()
        self._library.debug_step(byref(debug), step * (1 if self._has_begun else 2))

    def release(self) -> None:
        """Halt nowhere until the next `resume`."""
        self._debug.active = False

    @property
    def is_stepping(self) -> bool:
        return bool(self._debug.steps)

    def raise_failure(self) -> None:
        """After a run: raise what `on_halt` raised in it, which cannot pass through Unicorn."""
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def register(self, number: int) -> bytes:
        register = self.registers[number]
        if register.name in ("msp", "psp") and register.name == self._stack_in_use():
            return self.register(CORTEX_M.sp)  # gdb compares them, and unprivileged code reads 0 in both
        if number < len(self.at_fault):
            return self.at_fault[number].to_bytes(4, "little")
        return self.machine.engine.read_register(register.unicorn_id).to_bytes(8, "little")[: register.size]

    def set_register(self, number: int, data: bytes) -> None:
        value, architecture = int.from_bytes(data, "little"), self.machine.image.program.architecture
        if number < len(self.at_fault):
            self.at_fault[number] = value & WORD
        elif number != architecture.pc:
            self.machine.engine.write_register(self.registers[number].unicorn_id, value)
        elif data != self.register(number):
            self.machine.engine.set_register(number, value)
            self._has_begun = False

    def read(self, address: int, size: int) -> bytes:
        """As many of the bytes as there are. Reading a peripheral's register does not change it."""
        if self.machine.memory.holds(address):
            return self.machine.memory.read(address, size)
        data, value, width = b"", c_uint32(), self._access_width(address, size)
        for at in range(address, min(address + size, WORD + 1), width):
            if not self._library.debug_read_register(byref(self._debug), at, width, byref(value)):
                break
            data += value.value.to_bytes(4, "little")[:width]
        return data

    def write(self, address: int, data: bytes) -> bool:
        """False if some of it has nowhere to go."""
        if self.machine.memory.holds(address):
            return self.machine.memory.write(address, data)
        width = self._access_width(address, len(data))
        values = (int.from_bytes(data[at : at + width], "little") for at in range(0, len(data), width))
        return all(
            self._library.debug_write_register(byref(self._debug), at, width, value)
            for at, value in zip(range(address, WORD + 1, width), values, strict=False)
        )

    def backtrace(self) -> tuple[Location, ...]:
        """By our own unwinder, which knows what each running handler has interrupted."""
        machine = self.machine
        registers = self.at_fault or machine.engine.registers()
        return Diagnosis(machine.image, machine.memory.read).chain(registers, machine.interruptions())

    def _access_width(self, address: int, size: int) -> int:
        """gdb asks for a structure of registers in one piece, and does not say how wide they are."""
        peripheral = self.machine.image.board.peripheral_at(address)
        if peripheral and peripheral.model.has_byte_registers and peripheral.model.size:
            return 1
        return math.gcd(address, size, 4)

    def _admit_return_address(self) -> None:
        """To call a function on RV32, gdb has it return to a breakpoint on the stack."""
        engine, memory = self.machine.engine, self.machine.memory
        address = engine.registers()[self.machine.image.program.architecture.link]
        if address in self.breakpoints and memory.holds(address) and not memory.is_code(address):
            engine.flag_pages(range(address, address + 1), PAGE_MAY_EXECUTE)

    def _stack_in_use(self) -> str:
        control = self.machine.engine.read_register(arm.UC_ARM_REG_CONTROL)
        return "psp" if control & _PROCESS_STACK and not self.machine.status.depth else "msp"

    def _halt(self, reason: int, index: int) -> None:
        self._has_begun = True
        try:
            self._on_halt(Reason(reason), self.watchpoints[index] if reason == Reason.WATCHPOINT else None)
        except BaseException as error:
            self._failure = error
            self.release()
        self._has_begun = False
