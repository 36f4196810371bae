"""Unicorn, with the native core attached to it.

The binding's `Uc` class is left out: it wraps every callback in Python, and frees its memory only when the
garbage collector gets to it.
"""

import ctypes
import struct
import weakref
from ctypes import byref, c_int, c_uint32, c_void_p

from unicorn import arm_const as arm
from unicorn import riscv_const as riscv
from unicorn import unicorn_const as uc
from unicorn.unicorn_py3.unicorn import uclib

from testbench.emulator import native
from testbench.emulator.architecture import CORTEX_M, RV32
from testbench.emulator.boards.board import Peripheral
from testbench.emulator.image.image import Image
from testbench.emulator.image.shadow import find_shadow
from testbench.emulator.machine.context_layout import context_layout
from testbench.emulator.native.meter import Meter
from testbench.emulator.symbols.stack_names import TASK_VARIABLE
from testbench.errors import LinkError, UsageError

# Unicorn's model of each core, and its CPUID.
_MODELS = {
    "cortex-m0": (arm.UC_CPU_ARM_CORTEX_M0, 0x410CC200),
    "cortex-m3": (arm.UC_CPU_ARM_CORTEX_M3, 0x410FC231),
    "cortex-m4": (arm.UC_CPU_ARM_CORTEX_M4, 0x410FC240),
    "cortex-m7": (arm.UC_CPU_ARM_CORTEX_M7, 0x411FC272),
    "cortex-m33": (arm.UC_CPU_ARM_CORTEX_M33, 0x410FD213),
    "rv32": (riscv.UC_CPU_RISCV32_SIFIVE_U34, 0),
}
# Each wild jump leaks a little of the cache, until it is full and starts afresh. The default is 1 GiB.
_CODE_CACHE = 32 << 20
_GUARDED_MIRROR = range(1 << 32, 2 << 32)  # see native/cpu/guarded_pages.c
NO_MEMORY = "this computer has too little memory left for the emulator"


def _check(status: int) -> None:
    if status:
        raise LinkError(f"Unicorn failed: {uclib.uc_strerror(status).decode()}")


def _free(handle: c_void_p, context: c_void_p, core: c_void_p) -> None:
    uclib.uc_context_free(context)
    uclib.uc_close(handle)
    native.library().core_destroy(core)


class Engine:
    """`library` has the core's functions, each of which takes `core` first."""

    def __init__(self, image: Image, baud: int) -> None:
        self.library = native.library()
        self._handle = c_void_p()
        self._architecture = image.program.architecture
        if self._architecture is RV32:
            _check(uclib.uc_open(uc.UC_ARCH_RISCV, uc.UC_MODE_RISCV32, byref(self._handle)))
            self._ids = [*range(riscv.UC_RISCV_REG_X0, riscv.UC_RISCV_REG_X0 + 32), riscv.UC_RISCV_REG_PC]
        else:
            # Not UC_MODE_MCLASS, which makes every model a Cortex-M33.
            _check(uclib.uc_open(uc.UC_ARCH_ARM, uc.UC_MODE_THUMB, byref(self._handle)))
            self._ids = [getattr(arm, f"UC_ARM_REG_{name.upper()}") for name in CORTEX_M.names]
        self._control(uc.UC_CTL_CPU_MODEL, c_int(_MODELS[image.cpu][0]))
        self._control(uc.UC_CTL_TCG_BUFFER_SIZE, c_uint32(_CODE_CACHE))
        self._control(uc.UC_CTL_UC_USE_EXITS, c_int(1))  # there are none: no address ends a run
        self._control(uc.UC_CTL_TLB_TYPE, c_int(uc.UC_TLB_VIRTUAL))
        self.page_size = 0x1000 if self._architecture is RV32 else 0x400
        self._context = c_void_p()
        _check(uclib.uc_context_alloc(self._handle, byref(self._context)))
        self._context_size = uclib.uc_context_size(self._handle)
        self.core = c_void_p(self.library.core_create(byref(self._setup(image, baud))))
        if not self.core:
            raise LinkError(NO_MEMORY)
        self.close = weakref.finalize(self, _free, self._handle, self._context, self.core)
        self.status: native.Status = self.library.core_status(self.core).contents
        self.controls: native.Controls = self.library.core_controls(self.core).contents
        self.meter = Meter.from_address(self.library.core_meter(self.core))
        self.meter.task_variable = image.program.addresses.get(TASK_VARIABLE, 0)
        self._block_hook = self._hook(uc.UC_HOOK_BLOCK, self.library.core_on_block)
        self._hook(uc.UC_HOOK_INTR, self.library.core_on_exception)
        self._hook(uc.UC_HOOK_TLB_FILL, self.library.core_on_tlb_miss)
        if self._architecture is CORTEX_M:
            read, write = self.library.core_on_guarded_read, self.library.core_on_guarded_write
            start, size = _GUARDED_MIRROR.start, _GUARDED_MIRROR.stop - _GUARDED_MIRROR.start
            _check(uclib.uc_mmio_map(self._handle, start, size, read, self.core, write, self.core))

    def _setup(self, image: Image, baud: int) -> native.Setup:
        board = image.board
        setup = native.Setup(
            engine=self._handle,
            context=self._context,
            context_size=self._context_size,
            riscv=self._architecture is RV32,
            page_size=self.page_size,
            cpuid=_MODELS[image.cpu][1],
            vector_table=image.vector_table or 0,
            priority_bits=board.priority_bits,
            systick_divider=board.systick_divider,
            hertz=board.hertz,
            baud=baud,
            flash_start=board.flash[0].start if board.flash else 0,
            flash_size=len(board.flash[0]) if board.flash else 0,
            erased=board.erased,
        )
        if self._architecture is CORTEX_M:
            setup.exclusive_offset, setup.fpccr_offset = context_layout()
            setup.follows_bootloader = image.vector_table != (board.flash or board.ram)[0].start
            # Armv8-M gives the MPU's registers another meaning, so a guess at the processor will not do.
            setup.enforces_mpu = bool(image.program.core) or board.cpu == image.cpu
        if shadow := find_shadow(image.program):
            setup.shadow_start, setup.shadow_size = shadow.span.start, len(shadow.span)
        functions = (getattr(uclib, f"uc_{name}") for name in native.UNICORN_FUNCTIONS)
        setup.unicorn[:] = [ctypes.cast(function, c_void_p).value for function in functions]
        return setup

    def add_peripheral(self, peripheral: Peripheral) -> None:
        setup = native.PeripheralSetup(peripheral.model.index, peripheral.start)
        settings = [peripheral.settings[key.name] for key in peripheral.model.keys]
        setup.settings[: len(settings)] = settings
        wired = peripheral.interrupts or (-1,)
        setup.interrupts[:] = [wired[min(output, len(wired) - 1)] for output in range(native.MAX_OUTPUTS)]
        if not self.library.core_add_peripheral(self.core, byref(setup)):
            raise UsageError(f"the board has too many peripherals: there is no room for {peripheral.name}")

    @property
    def pc(self) -> int:
        return self._read(self._ids[-1])

    def registers(self) -> list[int]:
        """In the order of the architecture's `names`."""
        return [self._read(register) for register in self._ids]

    def set_register(self, number: int, value: int) -> None:
        is_pc = number == self._architecture.pc
        self._write(self._ids[number], value | self._architecture.thumb_bit if is_pc else value)

    def set_float_result(self, data: bytes) -> None:
        """The register in which a hard-float ABI returns a `float` or a `double`."""
        if self._architecture is CORTEX_M:
            for index, (word,) in enumerate(struct.iter_unpack("<I", data)):
                self._write(arm.UC_ARM_REG_S0 + index, word)
        else:  # its registers are doubles, which hold a single under 32 ones
            boxed = ctypes.c_uint64.from_buffer_copy(data.ljust(8, b"\xff"))
            _check(uclib.uc_reg_write(self._handle, riscv.UC_RISCV_REG_F10, byref(boxed)))

    def hook_instructions(self, on: bool) -> None:
        """Whether the core sees each instruction. At each change, all code must be translated again."""
        self.library.core_hook_instructions(self.core, on)

    def save_processor(self) -> bytes:
        _check(uclib.uc_context_save(self._handle, self._context))
        return ctypes.string_at(self._context, self._context_size)

    def restore_processor(self, state: bytes) -> None:
        ctypes.memmove(self._context, state, self._context_size)
        _check(uclib.uc_context_restore(self._handle, self._context))

    def add_region(self, span: range, pointer: int, registers: bool) -> None:
        """Tell the core of memory, which must then be mapped, or of the stored values of registers."""
        region = self.library.core_add_region(self.core, span.start, span.stop - 1, pointer, registers)
        if not region:
            raise LinkError(NO_MEMORY)
        if registers:
            read, write = self.library.core_on_register_read, self.library.core_on_register_write
            _check(uclib.uc_mmio_map(self._handle, span.start, len(span), read, region, write, region))

    def map(self, span: range, pointer: int, writable: bool) -> None:
        allowed = uc.UC_PROT_READ | uc.UC_PROT_EXEC | (uc.UC_PROT_WRITE if writable else 0)
        _check(uclib.uc_mem_map_ptr(self._handle, span.start, len(span), allowed, pointer))
        if not writable:
            self.flag_pages(span, native.PAGE_READ_ONLY)

    def flag_pages(self, span: range, flags: int) -> None:
        self.library.core_flag_pages(self.core, span.start & -self.page_size, span.stop - 1, flags)

    def trap_bad_accesses(self, span: range) -> None:
        """Not for writable memory: under any hook, each store takes Unicorn's slow path."""
        self._hook(uc.UC_HOOK_MEM_INVALID, self.library.core_on_bad_access, span.start, span.stop - 1)

    def hook_everything(
        self, on_block: object, on_instruction: object, on_access: object, data: object
    ) -> None:
        """For a debugger, since it slows every instruction. The native hooks get `data` last, and `on_block`
        replaces the core's own."""
        _check(uclib.uc_hook_del(self._handle, self._block_hook))
        self._hook_data = data  # Unicorn keeps only its address
        accesses = uc.UC_HOOK_MEM_READ | uc.UC_HOOK_MEM_WRITE
        hooks = {uc.UC_HOOK_BLOCK: on_block, uc.UC_HOOK_CODE: on_instruction, accesses: on_access}
        for kind, hook in hooks.items():
            _check(uclib.uc_hook_add(self._handle, byref(ctypes.c_size_t()), kind, hook, data, 1, 0))
        self._control(uc.UC_CTL_TB_FLUSH)  # what has been translated calls none of them
        self._control(uc.UC_CTL_TLB_FLUSH)

    def read_register(self, unicorn_id: int) -> int:
        value = ctypes.c_uint64()
        _check(uclib.uc_reg_read(self._handle, unicorn_id, byref(value)))
        return value.value

    def write_register(self, unicorn_id: int, value: int) -> None:
        _check(uclib.uc_reg_write(self._handle, unicorn_id, byref(ctypes.c_uint64(value))))

    def _read(self, register: int) -> int:
        value = c_uint32()
        uclib.uc_reg_read(self._handle, register, byref(value))
        return value.value

    def _write(self, register: int, value: int) -> None:
        _check(uclib.uc_reg_write(self._handle, register, byref(c_uint32(value))))

    def _hook(self, kind: int, callback: object, first: int = 1, last: int = 0) -> ctypes.c_size_t:
        hook = ctypes.c_size_t()
        _check(uclib.uc_hook_add(self._handle, byref(hook), kind, callback, self.core, first, last))
        return hook

    def _control(self, what: int, *arguments: object) -> None:
        _check(uclib.uc_ctl(self._handle, uc.UC_CTL_IO_WRITE << 30 | len(arguments) << 26 | what, *arguments))
