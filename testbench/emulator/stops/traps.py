"""Faults of the processor, in terms that do not depend on its architecture or on what emulates it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from testbench.emulator.architecture import CORTEX_M, RV32, WORD, Architecture
from testbench.emulator.native import Status, TrapKind
from testbench.emulator.native.meter import Moment


class Cause(Enum):
    READ = "read from"
    WRITE = "write to"
    ACCESS = "access to"  # a Cortex-M does not record which of the two it was
    READ_ONLY = "write to read-only memory"
    UNALIGNED = "unaligned access to"
    UNPRIVILEGED = "unprivileged access to"
    MPU_READ = "a read from"
    MPU_WRITE = "a write to"
    MPU_ACCESS = "an access to"
    MPU_FETCH = "running the code at"
    DIVISION = "division by zero"
    FPU_OFF = "FPU off"
    JUMP = "jump"
    ILLEGAL = "illegal instruction"
    BREAKPOINT = "breakpoint"
    SYSTEM_CALL = "system call"
    STACK_LIMIT = "stack overflow"
    LOCKUP = "lockup"


@dataclass(frozen=True)
class Interruption:
    """An exception whose handler has not returned."""

    name: str
    handler: int
    registers: list[int]  # of the code that it interrupted, as far as unwinding needs them


@dataclass(frozen=True)
class Trap:
    """What would raise a fault on the real processor. No handler is run."""

    cause: Cause
    address: int | None
    registers: list[int]
    interruptions: tuple[Interruption, ...] = ()  # innermost first


_CAUSES = {
    TrapKind.READ: Cause.READ,
    TrapKind.WRITE: Cause.WRITE,
    TrapKind.READ_ONLY: Cause.READ_ONLY,
    TrapKind.JUMP: Cause.JUMP,
    TrapKind.ILLEGAL: Cause.ILLEGAL,
    TrapKind.BREAKPOINT: Cause.BREAKPOINT,
    TrapKind.SYSTEM_CALL: Cause.SYSTEM_CALL,
    TrapKind.UNALIGNED: Cause.UNALIGNED,
    TrapKind.DIVISION: Cause.DIVISION,
    TrapKind.FPU_OFF: Cause.FPU_OFF,
    TrapKind.UNPRIVILEGED: Cause.UNPRIVILEGED,
    TrapKind.MPU_READ: Cause.MPU_READ,
    TrapKind.MPU_WRITE: Cause.MPU_WRITE,
    TrapKind.MPU_FETCH: Cause.MPU_FETCH,
}
MPU_CAUSES = (Cause.MPU_READ, Cause.MPU_WRITE, Cause.MPU_ACCESS, Cause.MPU_FETCH)
_ACCESSES = (Cause.READ, Cause.WRITE, Cause.READ_ONLY, Cause.UNALIGNED, Cause.UNPRIVILEGED, *MPU_CAUSES)

# By QEMU's number for the exception, which on RISC-V is the value of mcause.
_ARM_EXCEPTIONS = {
    3: Cause.JUMP,
    7: Cause.BREAKPOINT,
    19: Cause.STACK_LIMIT,
    22: Cause.UNALIGNED,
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

_ARM_NAMES = {2: "NMI", 11: "SVCall", 14: "PendSV", 15: "SysTick"}
_RISCV_NAMES = {
    0x80000003: "the software interrupt",
    0x80000007: "the timer",
    0x8000000B: "an external interrupt",
}


def exception_name(number: int, architecture: Architecture) -> str:
    if architecture is CORTEX_M:
        return _ARM_NAMES.get(number, f"IRQ {number - 16}")
    return _RISCV_NAMES.get(number, "ecall")


def interruptions(
    status: Status | Moment, architecture: Architecture, registers: list[int]
) -> tuple[Interruption, ...]:
    found = []
    for active in status.active[: status.depth][::-1]:
        before = list(registers)
        before[architecture.sp], before[architecture.link], before[-1] = active.sp, active.link, active.pc
        before[7 if architecture is CORTEX_M else 8] = active.frame_pointer
        found.append(Interruption(exception_name(active.number, architecture), active.handler, before))
    return tuple(found)


def read_trap(
    status: Status, architecture: Architecture, word: Callable[[int], int], is_code: Callable[[int], bool]
) -> Trap:
    """The trap that the core has recorded. `word` reads memory."""
    registers = status.trap_registers[: len(architecture.names)]
    pc, address = registers[-1], status.trap_address
    if status.trap != TrapKind.EXCEPTION:
        cause = _CAUSES[status.trap]
    elif architecture is CORTEX_M:
        cause, address = _ARM_EXCEPTIONS.get(address, Cause.ILLEGAL), None
    else:  # Unicorn does not set mtval
        cause, address = (
            RISCV_EXCEPTIONS.get(address, Cause.ILLEGAL),
            RV32.accessed_address(word(pc), registers),
        )
    active = interruptions(status, architecture, registers)
    if cause is not Cause.JUMP and is_code(pc):
        return Trap(cause, address if cause in _ACCESSES else None, registers, active)
    if not (active and active[0].handler == pc):  # or else it came from a bad vector
        _undo_jump(status, architecture, word, registers)
    return Trap(Cause.JUMP, pc, registers, active)


def _undo_jump(
    status: Status, architecture: Architecture, word: Callable[[int], int], registers: list[int]
) -> None:
    """Go back to the last instruction of the block that jumped, where the stack can be unwound."""
    start, size = status.block, status.block_size
    if start <= registers[-1] < start + max(size, 1):
        start, size = status.previous_block, status.previous_size
    last = following = start
    while following < start + size:
        last, low = following, word(following) & 0xFFFF
        following += 4 if (low >= 0xE800 if architecture is CORTEX_M else low & 3 == 3) else 2
    registers[-1] = last
    if architecture is CORTEX_M:
        registers[CORTEX_M.sp] = (registers[CORTEX_M.sp] - 4 * _words_popped(word(last))) & WORD


def _words_popped(instruction: int) -> int:
    low, high = instruction & 0xFFFF, instruction >> 16
    if low & 0xFF00 == 0xBD00:  # pop {..., pc}
        return (low & 0x1FF).bit_count()
    if low == 0xE8BD:  # pop.w
        return high.bit_count()
    return int((low, high) == (0xF85D, 0xFB04))  # ldr pc, [sp], #4
