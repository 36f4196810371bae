"""The native core's declarations, which mirror core.h, and the loading of its library."""

import ctypes
import functools
from ctypes import (
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_int,
    c_int32,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from enum import IntEnum, IntFlag

from testbench.emulator.board import MAX_TIMERS, MAX_UARTS
from testbench.emulator.native import build
from testbench.errors import LinkError

_MAX_NESTING, _MAX_REGISTERS = 32, 33
UNICORN_FUNCTIONS = (
    "reg_read",
    "reg_write",
    "emu_start",
    "emu_stop",
    "context_save",
    "context_restore",
    "ctl",
)
UART_TYPES = ("plain", "cmsdk", "stm32-sr", "stm32-isr", "ns16550")
PAGE_READ_ONLY, PAGE_MAY_EXECUTE = 1, 2
MARK_BREAKPOINT, MARK_BACKGROUND = 1, 2
WATCH_COMPARISONS, WATCH_OPENINGS = 1, 2


class WindowKind(IntEnum):
    SETTING, UNMODELLED, CONSTANT, CLOCK, CLOCK_HIGH, RESET, BIT_BAND = range(7)
    UART, TIMER, SYSTEM, CLINT, PLIC, HOOKED = range(7, 13)


class Exit(IntEnum):
    NONE, SLICE, OUTPUT, TIMEOUT, IDLE, STUCK, BUDGET = range(7)
    WAITING, BREAKPOINT, RESET, DMA, TRAP, NO_MEMORY = range(7, 13)


class TrapKind(IntEnum):
    READ, WRITE, READ_ONLY, JUMP, ILLEGAL, BREAKPOINT, SYSTEM_CALL, EXCEPTION = range(8)


class Uses(IntFlag):
    RECEIVER, POLLING, INTERRUPT, RX_DMA, TRANSMITTER, TX_DMA = 1, 2, 4, 8, 16, 32


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class UartSetup(Structure):
    _fields_ = (
        *_fields(c_uint32, "type base"),
        *_fields(c_int32, "rx_interrupt tx_interrupt"),
        *_fields(c_uint32, "receive transmit status rx_ready rx_empty tx_ready latch_register latch_mask"),
    )


class Setup(Structure):
    _fields_ = (
        ("unicorn", c_void_p * len(UNICORN_FUNCTIONS)),
        *_fields(c_void_p, "engine context"),
        *_fields(c_uint32, "context_size riscv page_size cpuid vector_table priority_bits systick_divider"),
        *_fields(c_uint32, "hertz uart_count"),
        ("uarts", UartSetup * MAX_UARTS),
        ("timer_interrupts", c_int32 * MAX_TIMERS),
    )


class Window(Structure):
    _fields_ = _fields(c_uint32, "start last kind value")


class ActiveException(Structure):
    _fields_ = _fields(c_uint32, "number handler pc sp link frame_pointer")


class Status(Structure):
    _fields_ = (
        *_fields(c_uint64, "instructions skipped exceptions received lost polls foreground"),
        *_fields(c_uint32, "input_position idleness asleep block block_size previous_block previous_size"),
        *_fields(c_uint32, "last_register last_unmodelled unmodelled_reader"),
        *_fields(c_uint32, "started_peripheral wait_site trap trap_address"),
        ("trap_registers", c_uint32 * _MAX_REGISTERS),
        *_fields(c_uint32, "stall stalled_at"),
        ("preempted", ActiveException),
        *_fields(c_uint32, "shared_address shared_by depth"),
        ("active", ActiveException * _MAX_NESTING),
    )


Hook = ctypes.CFUNCTYPE(c_uint32, c_uint32, c_uint32, c_uint32, c_bool)


class Controls(Structure):
    _fields_ = (
        ("input", c_char_p),
        ("windows", POINTER(Window)),
        ("hook", Hook),
        *_fields(c_uint64, "slice budget deadline window"),
        *_fields(c_uint32, "input_size window_count byte_cycles always_paced"),
        ("uart", c_int32),
        *_fields(c_uint32, "frozen background_turn output_size blocks_reached edges_reached"),
        *_fields(c_uint32, "watch comparison_count opening_count"),
        *_fields(c_uint64, "executed starts"),
    )


class Batch(Structure):
    _fields_ = (
        ("snapshot", c_void_p),
        ("bytes", c_char_p),
        *_fields(c_void_p, "sizes outcomes"),
        *_fields(c_uint64, "limit window last_window"),
        *_fields(c_uint32, "count shared"),
        ("goal", c_uint32 * 4),
    )


class BlockCount(Structure):
    _fields_ = (("count", c_uint64), *_fields(c_uint32, "address size"))


# Each function's result, then its arguments after the first, which is a pointer.
_FUNCTIONS = {
    "core_create": (c_void_p,),
    "core_destroy": (None,),
    "core_status": (POINTER(Status),),
    "core_controls": (POINTER(Controls),),
    "core_output": (c_void_p,),
    "core_run": (c_int,),
    "core_reset": (None,),
    "core_raise": (None, c_uint32),
    "core_is_enabled": (c_bool, c_uint32),
    "core_may_interrupt": (c_bool, c_uint32),
    "core_add_region": (c_void_p, c_uint32, c_uint32, c_void_p, c_bool),
    "core_flag_pages": (None, c_uint32, c_uint32, c_uint32),
    "core_write": (c_bool, c_uint32, c_char_p, c_uint32),
    "core_forget_writes": (None,),
    "core_snapshot_size": (c_size_t,),
    "core_save": (None, c_void_p),
    "core_restore": (None, c_void_p),
    "core_use_scratch_coverage": (None, c_bool),
    "core_block_counts": (c_uint32, c_void_p),
    "core_new_edges": (c_uint32,),
    "core_new_stopped_edges": (c_bool,),
    "core_mark": (c_bool, c_uint32, c_uint32, c_bool),
    "core_run_batch": (c_uint32, c_void_p),
    "core_preempt": (None, c_uint32, c_uint32),
    "core_comparisons": (c_void_p,),
    "core_openings": (c_void_p,),
    "core_dismiss_wait": (None,),
    "core_uart_uses": (c_uint32, c_uint32),
    "debug_step": (None, c_uint32),
    "debug_read_register": (c_bool, c_uint32, c_uint32, POINTER(c_uint32)),
    "debug_write_register": (c_bool, c_uint32, c_uint32, c_uint32),
}


@functools.cache
def library() -> ctypes.CDLL:
    """The core. In a checkout whose C has changed, it is compiled again first. Raises `LinkError`."""
    target = build.host_target()
    path = build.FOLDER / build.library_name(target)
    try:
        core = ctypes.CDLL(str(path if path.exists() else build.build(target, build.FOLDER)))
    except (build.BuildFailed, OSError) as error:
        raise LinkError(
            f"the emulator's native core is missing or out of date ({error}): install testbench again"
        ) from error
    for name, (result, *arguments) in _FUNCTIONS.items():
        function = getattr(core, name)
        function.restype, function.argtypes = result, [c_void_p, *arguments]
    return core
