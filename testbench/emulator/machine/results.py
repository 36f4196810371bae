"""Hands the result of a Python function to the firmware's caller, where the calling convention puts it."""

import struct

from testbench.emulator.architecture import CORTEX_M
from testbench.emulator.image.program import Program
from testbench.emulator.machine.machine import Machine
from testbench.errors import UsageError

VOID = "x"
FORMATS = "?bBhHiIqQfd" + VOID  # letters of the struct module
_ARM_HARD_FLOAT = 0x400  # in an ELF's e_flags
_RISCV_FLOAT_WIDTHS = (0, 4, 8, 16)  # by bits 1 and 2 of them


def _widest_in_fpu(program: Program) -> int:
    """The size of the largest floating-point result that is returned in a register of the FPU."""
    flags: int = program.elf_files[0]["e_flags"]
    if program.architecture is CORTEX_M:
        return 8 if flags & _ARM_HARD_FLOAT else 0
    return _RISCV_FLOAT_WIDTHS[flags >> 1 & 3]


def encode(name: str, result: object, format: str | None) -> tuple[str, bytes]:
    """The result's format and bytes. Where no `format` is known, its Python type decides."""
    if not isinstance(result, int | float | None):
        raise UsageError(f"the replacement of {name} returned {result!r}, which is no number")
    advice = "" if format else ", as far as is known: give its type with returns="
    format = format or (VOID if result is None else "f" if isinstance(result, float) else "i")
    if format == VOID:
        return format, b""
    if format in "fd" and result is not None:
        return format, struct.pack("<" + format, result)
    bits = 8 * struct.calcsize("<" + format)
    if not isinstance(result, int) or not -(1 << bits - 1) <= result < 1 << bits:
        kind = "a floating-point number" if format in "fd" else f"an integer of {bits} bits"
        raise UsageError(f"the replacement of {name} returned {result!r}, but {name} returns {kind}{advice}")
    # As a cast in C does. The caller counts on a narrow result having been widened to a whole register.
    data = int(bool(result) if format == "?" else result % (1 << bits)).to_bytes(bits // 8, "little")
    value = int.from_bytes(data, "little", signed=format.islower())
    return format, value.to_bytes(max(4, len(data)), "little", signed=value < 0)


def deliver(machine: Machine, format: str, data: bytes) -> None:
    """Touches no other register: GCC keeps a caller's values in those that the real function leaves alone."""
    program = machine.image.program
    if format in "fd" and len(data) <= _widest_in_fpu(program):
        machine.engine.set_float_result(data)
        return
    first = 0 if program.architecture is CORTEX_M else 10
    for index, (word,) in enumerate(struct.iter_unpack("<I", data)):
        machine.engine.set_register(first + index, word)
