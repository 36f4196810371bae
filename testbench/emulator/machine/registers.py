"""The registers that a test or gdb is shown, and the target description that tells gdb of them."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from unicorn import arm_const as arm
from unicorn import riscv_const as riscv

from testbench.emulator.architecture import CORTEX_M, RV32

_TYPES = {"pc": "code_ptr", "ra": "code_ptr", "sp": "data_ptr", "msp": "data_ptr", "psp": "data_ptr"}


class Register(NamedTuple):
    feature: str  # gdb's name for its group
    name: str
    unicorn_id: int
    size: int = 4  # only the FPU's have 8 bytes


def _cortex_m(core: str) -> Iterator[Register]:
    masks = ("primask",) if core == "cortex-m0" else ("primask", "basepri", "faultmask")
    features = {"m-profile": (*CORTEX_M.names, "xpsr"), "m-system": ("msp", "psp", *masks, "control")}
    for feature, names in features.items():
        for name in names:
            yield Register(f"arm.{feature}", name, getattr(arm, f"UC_ARM_REG_{name.upper()}"))
    if core not in ("cortex-m0", "cortex-m3"):
        yield from (Register("arm.vfp", f"d{n}", arm.UC_ARM_REG_D0 + n, 8) for n in range(16))
        yield Register("arm.vfp", "fpscr", arm.UC_ARM_REG_FPSCR)


def _rv32() -> Iterator[Register]:
    for number, name in enumerate(RV32.names[:-1]):
        yield Register("riscv.cpu", name, riscv.UC_RISCV_REG_X0 + number)
    yield Register("riscv.cpu", "pc", riscv.UC_RISCV_REG_PC)
    yield from (Register("riscv.fpu", f"f{n}", riscv.UC_RISCV_REG_F0 + n, 8) for n in range(32))
    yield Register("riscv.fpu", "fcsr", riscv.UC_RISCV_REG_FCSR)
    for name in ("mstatus", "mie", "mtvec", "mscratch", "mepc", "mcause"):
        yield Register("riscv.csr", name, getattr(riscv, f"UC_RISCV_REG_{name.upper()}"))


def registers_of(core: str) -> list[Register]:
    """By gdb's numbers. The first are those of the architecture's `names`."""
    return list(_rv32() if core == "rv32" else _cortex_m(core))


def target_description(core: str) -> str:
    # With no OS named, a gdb for Linux would look for shared libraries, and step by breakpoints.
    parts = [f"<architecture>{'riscv:rv32' if core == 'rv32' else 'arm'}</architecture><osabi>none</osabi>"]
    for feature, registers in groupby(registers_of(core), lambda register: register.feature):
        parts.append(f'<feature name="org.gnu.gdb.{feature}">')
        for _, name, _, size in registers:
            kind = "ieee_double" if size == 8 else _TYPES.get(name, "int")
            parts.append(f'<reg name="{name}" bitsize="{8 * size}" type="{kind}"/>')
        parts.append("</feature>")
    return f'<?xml version="1.0"?><target version="1.0">{"".join(parts)}</target>'
