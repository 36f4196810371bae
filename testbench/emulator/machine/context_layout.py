"""Where Unicorn's saved state has the two parts of a Cortex-M that no register of its interface reaches.

They are looked for in a processor that is made for the purpose, as their places depend on Unicorn's compiler.
"""

import functools
import struct
from typing import NamedTuple

from unicorn import arm_const as arm
from unicorn import unicorn_const as uc
from unicorn.unicorn_py3.unicorn import Uc

from testbench.errors import LinkError

_LDREX = bytes.fromhex("50e8001f")  # ldrex r1, [r0]
_ADDRESS, _VALUE = 0x234, 0x5A17C3E9
_FPCCR_AT_RESET = struct.pack("<II", 0x80000000, 0xC0000004)  # for each security state


class ContextLayout(NamedTuple):
    exclusive_address: int
    fpccr: int


@functools.cache
def context_layout() -> ContextLayout:
    """Offsets in a context. Raises `LinkError` for a Unicorn that keeps them in another way."""
    engine = Uc(uc.UC_ARCH_ARM, uc.UC_MODE_THUMB)
    engine.ctl_set_cpu_model(arm.UC_CPU_ARM_CORTEX_M4)
    engine.ctl_set_tcg_buffer_size(1 << 20)
    engine.mem_map(0, 0x1000)
    engine.mem_write(0, _LDREX)
    engine.mem_write(_ADDRESS, struct.pack("<I", _VALUE))
    engine.reg_write(arm.UC_ARM_REG_R0, _ADDRESS)
    engine.emu_start(1, len(_LDREX))
    context = bytes(engine.context_save())
    marks = struct.pack("<QQ", _ADDRESS, _VALUE), _FPCCR_AT_RESET
    if any(context.count(mark) != 1 for mark in marks):
        raise LinkError("this build of Unicorn keeps a Cortex-M's state in an unknown way: install 2.1.4")
    return ContextLayout(*map(context.index, marks))
