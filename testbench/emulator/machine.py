"""A board that runs its firmware a slice at a time. What it does depends on nothing but its input."""

from dataclasses import dataclass
from enum import Enum

from unicorn import arm_const as arm
from unicorn import riscv_const as riscv
from unicorn import unicorn_const as uc

from testbench.emulator.architecture import CORTEX_M, RV32, WORD
from testbench.emulator.engine import Engine
from testbench.emulator.image import Image
from testbench.emulator.memory import Contents, Memory
from testbench.emulator.peripherals import PATIENCE, Peripherals, State

_JOURNAL_LENGTH = 512  # entries between checkpoints: they then cost about 1% of the time


class Cause(Enum):
    READ = "read from"
    WRITE = "write to"
    ACCESS = "access to"  # a Cortex-M does not record which of the two it was
    READ_ONLY = "write to read-only memory"
    UNALIGNED = "unaligned access to"
    JUMP = "jump"
    ILLEGAL = "illegal instruction"
    BREAKPOINT = "breakpoint"
    SYSTEM_CALL = "system call"
    LOCKUP = "lockup"


@dataclass(frozen=True)
class Trap:
    """What would raise an exception on the real processor. No handler is run."""

    cause: Cause
    address: int | None
    registers: list[int]


@dataclass(frozen=True)
class MachineState:
    processor: bytes
    memory: Contents
    peripherals: State


_ACCESSES = {
    uc.UC_MEM_READ_UNMAPPED: Cause.READ,
    uc.UC_MEM_WRITE_UNMAPPED: Cause.WRITE,
    uc.UC_MEM_WRITE_PROT: Cause.READ_ONLY,
}

# By QEMU's number for the exception, which on RISC-V is the value of mcause.
_ARM_EXCEPTIONS = {
    2: Cause.SYSTEM_CALL,
    3: Cause.JUMP,
    4: Cause.UNALIGNED,
    7: Cause.BREAKPOINT,
    8: Cause.JUMP,
}
RISCV_EXCEPTIONS = {
    **dict.fromkeys((0, 1, 12), Cause.JUMP),
    2: Cause.ILLEGAL,
    3: Cause.BREAKPOINT,
    **dict.fromkeys((4, 6), Cause.UNALIGNED),
    **dict.fromkeys((5, 13), Cause.READ),
    **dict.fromkeys((7, 15), Cause.WRITE),
    **dict.fromkeys((8, 9, 11), Cause.SYSTEM_CALL),
}
_THUMB_STATE = 0x20  # in Unicorn's CPSR
_MSTATUS_MIE = 0x8


class Machine:
    def __init__(self, image: Image) -> None:
        self.image = image
        self.engine = engine = Engine(image.core)
        self.memory = Memory(engine, image)
        self.peripherals = Peripherals(engine, image, self._missing_register)
        self.trap: Trap | None = None
        self.blocks: set[tuple[int, int]] = set()  # the start and size of all code that has ever run
        self._block_ends: set[int] = set()
        self._resumed_at = -1
        self._has_run = False
        self._sent_at_trap = 0
        engine.on_bad_access(self._bad_access)
        engine.on_exception(self._exception)
        engine.on_new_block(self._new_block)
        engine.start_at(image.start, image.initial_sp)
        self._power_on = engine.save()
        # Enough to run the recent past again: a state, then each input, slice, and taking of output.
        self._checkpoint = self.save()
        self._journal: list[bytes | int | None] = []

    @property
    def waiting(self) -> bool:
        """Whether the last slice ended because the firmware keeps polling an empty UART."""
        return self.peripherals.state.patience <= 0

    def feed(self, data: bytes) -> None:
        self._journal.append(data)
        self.peripherals.state.incoming[:0] = data[::-1]
        self.peripherals.state.patience = PATIENCE

    def take_output(self) -> bytes:
        outgoing = self.peripherals.state.outgoing
        data = bytes(outgoing)
        if data:
            self._journal.append(None)
            outgoing.clear()
        return data

    def run(self, instructions: int) -> None:
        """One slice. It ends early at a trap, a WFI, a reset, or when the firmware is `waiting`."""
        if len(self._journal) >= _JOURNAL_LENGTH:
            self._checkpoint, self._journal = self.save(), []
        self._journal.append(instructions)
        self._run(instructions)

    def save(self) -> MachineState:
        return MachineState(self.engine.save(), self.memory.save(), self.peripherals.state.copy())

    def restore(self, state: MachineState) -> None:
        self.engine.restore(state.processor)
        self.memory.restore(state.memory)
        self.peripherals.state = state.peripherals.copy()
        self.trap = None
        self._checkpoint, self._journal = state, []

    def rewind(self) -> None:
        """Go back to just before the trap. After a wild jump, nothing else tells where it came from."""
        *history, last = self._journal
        assert isinstance(last, int)
        self.restore(self._checkpoint)
        for entry in history:
            if entry is None:
                self.take_output()
            elif isinstance(entry, bytes):
                self.feed(entry)
            else:
                self._run(entry)
        start, safe, fatal = self.save(), 0, last
        while fatal - safe > 1:
            middle = (safe + fatal) // 2
            self._run(middle)
            safe, fatal = (safe, middle) if self.trap else (middle, fatal)
            self.restore(start)
        if safe:
            self._run(safe)

    def interrupts_enabled(self) -> bool:
        read = self.engine.read
        if self.image.elf.architecture is CORTEX_M:
            return self.peripherals.interrupts_enabled() and not read(arm.UC_ARM_REG_PRIMASK)
        return bool(read(riscv.UC_RISCV_REG_MIE) and read(riscv.UC_RISCV_REG_MSTATUS) & _MSTATUS_MIE)

    def _run(self, instructions: int) -> None:
        state = self.peripherals.state
        if state.patience <= 0:
            state.patience = PATIENCE
        self._resumed_at = self.engine.pc
        status = self.engine.run(instructions)
        if not self._has_run:  # Unicorn does not report its very first block
            self._has_run = True
            self._new_block(self.image.start, self.engine.block_size(self.image.start))
        if status and not self.trap:
            self._refused_instruction()
        if self.trap:
            del state.outgoing[self._sent_at_trap :]
        elif state.reset_requested:
            self.engine.restore(self._power_on)
            self.memory.reload()
            self.peripherals.reset()
        elif state.patience > 0:
            state.cycles += instructions

    def _refused_instruction(self) -> None:
        """Unicorn has one status for an illegal instruction, a lost Thumb bit, EBREAK, and a finished WFE."""
        elf, pc = self.image.elf, self.engine.pc
        if elf.architecture is RV32:
            self._stop(Cause.BREAKPOINT)
        elif not self.engine.read(arm.UC_ARM_REG_CPSR) & _THUMB_STATE:
            self._stop(Cause.JUMP, pc)
        elif not CORTEX_M.yields(elf.code_word(pc - 4)) or (self.engine.run(1) and self.engine.pc == pc):
            self._stop(Cause.ILLEGAL)

    def _bad_access(self, access: int, address: int) -> bool:
        cause = _ACCESSES.get(access, Cause.JUMP)
        if cause in (Cause.READ, Cause.WRITE):
            sp = self.engine.registers()[self.image.elf.architecture.sp]
            if not self.image.overflowed(sp, address) and self.memory.map_on_demand(address):
                return True
        self._stop(cause, address)
        return False

    def _missing_register(self, address: int, write: bool) -> None:
        self._stop(Cause.WRITE if write else Cause.READ, address)
        self.engine.pause()

    def _exception(self, number: int) -> None:
        registers, address = self.engine.registers(), None
        if self.image.elf.architecture is CORTEX_M:
            cause = _ARM_EXCEPTIONS.get(number, Cause.ILLEGAL)
        else:
            cause = RISCV_EXCEPTIONS.get(number, Cause.ILLEGAL)
            registers[-1] = (registers[-1] - 4) & WORD  # Unicorn has stepped over the instruction
            if cause in (Cause.READ, Cause.WRITE, Cause.UNALIGNED):  # and it does not set mtval
                address = RV32.accessed_address(self.image.elf.code_word(registers[-1]), registers)
        self._stop(cause, registers[-1] if cause is Cause.JUMP else address, registers)
        self.engine.pause()

    def _stop(self, cause: Cause, address: int | None = None, registers: list[int] | None = None) -> None:
        if not self.trap:  # in an IT block, execution goes on for a little
            self.trap = Trap(cause, address, registers or self.engine.registers())
            self._sent_at_trap = len(self.peripherals.state.outgoing)

    def _new_block(self, start: int, size: int) -> None:
        rest_of_paused_block = start == self._resumed_at and start + size in self._block_ends
        if not rest_of_paused_block and self.image.elf.is_code(start):
            self.blocks.add((start, size))
            self._block_ends.add(start + size)
