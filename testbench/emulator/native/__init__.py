"""The native core's declarations, which mirror core.h and model.h, and the loading of its library."""

import ctypes
import functools
from ctypes import (
    POINTER,
    Structure,
    c_bool,
    c_char,
    c_char_p,
    c_int,
    c_int32,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from enum import IntEnum, IntFlag

from testbench.emulator.native import build
from testbench.errors import LinkError

MAX_PERIPHERALS, MAX_PORTS, MAX_OUTPUTS = 128, 16, 16
_MAX_KEYS, MAX_NESTING, MAX_REGISTERS = 12, 32, 33
UNICORN_FUNCTIONS = (
    "reg_read",
    "reg_write",
    "emu_start",
    "emu_stop",
    "context_save",
    "context_restore",
    "ctl",
    "hook_add",
    "hook_del",
)
PAGE_READ_ONLY, PAGE_MAY_EXECUTE, PAGE_PROGRAMMED = 1, 2, 16
MARK_BREAKPOINT, MARK_BACKGROUND = 1, 2
WATCH_COMPARISONS, WATCH_PREEMPTION_POINTS = 1, 2


class MappingKind(IntEnum):
    SETTING, UNMODELLED, CONSTANT, CLOCK, CLOCK_HIGH, RESET, BIT_BAND = range(7)
    PERIPHERAL, SYSTEM, CLINT, PLIC, ATOMIC_ALIAS, FLASH_ALIAS = range(7, 13)


class Exit(IntEnum):
    NONE, SLICE, OUTPUT, TIMEOUT, IDLE, STUCK, BUDGET = range(7)
    WAITING, BREAKPOINT, RESET, UNSUPPORTED, TRAP, NO_MEMORY = range(7, 13)


class TrapKind(IntEnum):
    READ, WRITE, READ_ONLY, JUMP, ILLEGAL, BREAKPOINT, SYSTEM_CALL = range(7)
    UNALIGNED, DIVISION, FPU_OFF, UNPRIVILEGED, MPU_READ, MPU_WRITE, MPU_FETCH, EXCEPTION = range(7, 15)


class Uses(IntFlag):
    RECEIVER, POLLING, INTERRUPT, RX_DMA, TRANSMITTER = 1, 2, 4, 8, 16


class ResetCause(IntEnum):
    POWER, PIN, SOFTWARE, WATCHDOG, WINDOW_WATCHDOG = range(5)


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Key(Structure):
    _fields_ = (("name", c_char_p), *_fields(c_uint32, "fallback least most"))


class Model(Structure):
    _fields_ = (
        ("type", c_char_p),
        ("keys", Key * _MAX_KEYS),
        *_fields(c_uint32, "size byte_registers outputs state_size kept_size"),
        *_fields(c_uint32, "connector inputs"),
        *_fields(c_void_p, "serial reset read write alarm hear input_changed requests_dma flash_store"),
        *_fields(c_void_p, "pin_level starved"),
    )


class PeripheralSetup(Structure):
    _fields_ = (
        *_fields(c_uint32, "model start"),
        ("settings", c_uint32 * _MAX_KEYS),
        ("interrupts", c_int32 * MAX_OUTPUTS),
    )


class FloatingRead(Structure):
    _fields_ = (("instructions", c_uint64), *_fields(c_uint32, "peripheral pins site depth"))


class LayoutFact(Structure):
    _fields_ = (("name", c_char_p), ("value", c_uint64))


class Setup(Structure):
    _fields_ = (
        ("unicorn", c_void_p * len(UNICORN_FUNCTIONS)),
        *_fields(c_void_p, "engine context"),
        *_fields(c_uint32, "context_size riscv page_size cpuid vector_table priority_bits systick_divider"),
        *_fields(c_uint32, "hertz baud flash_start flash_size erased"),
        *_fields(c_uint32, "follows_bootloader enforces_mpu shadow_start shadow_size"),
        *_fields(c_uint32, "exclusive_offset fpccr_offset"),
    )


class Mapping(Structure):
    _fields_ = _fields(c_uint32, "start last base kind value")


class ActiveException(Structure):
    _fields_ = _fields(c_uint32, "number handler pc sp link frame_pointer")


class Status(Structure):
    _fields_ = (
        *_fields(c_uint64, "instructions skipped exceptions received lost polls foreground"),
        *_fields(c_uint64, "epoch_cycle epoch_nanoseconds sent flash_operations starved_for"),
        *_fields(c_uint32, "reset_cause reset_by hertz byte_cycles limited_peripheral"),
        ("limit", c_char * 96),
        *_fields(c_uint32, "null_address null_reader"),
        *_fields(c_uint32, "input_position idleness asleep block block_size previous_block previous_size"),
        *_fields(c_uint32, "last_register last_unmodelled unmodelled_reader"),
        *_fields(c_uint32, "started_peripheral wait_site trap trap_address"),
        ("trap_registers", c_uint32 * MAX_REGISTERS),
        *_fields(c_uint32, "stall stalled_at"),
        ("preempted", ActiveException),
        *_fields(c_uint32, "shared_address shared_by depth"),
        ("active", ActiveException * MAX_NESTING),
    )


Hook = ctypes.CFUNCTYPE(c_uint32, c_uint32, c_uint32, c_uint32, c_bool)
FlashHook = ctypes.CFUNCTYPE(None, c_uint32, c_uint32, c_void_p)
Outside = ctypes.CFUNCTYPE(c_bool, c_uint32, c_uint32, c_uint32, POINTER(c_uint32))


class Controls(Structure):
    _fields_ = (
        ("input", c_char_p),
        ("frequency_variable", c_void_p),
        ("mappings", POINTER(Mapping)),
        ("hooked", POINTER(c_uint32)),
        ("hook", Hook),
        ("outside", Outside),
        ("on_flash", FlashHook),
        *_fields(c_uint64, "slice budget deadline silence"),
        *_fields(c_uint32, "input_size mapping_count hooked_count always_paced may_hurry lets_time_pass"),
        ("uart", c_int32),
        *_fields(c_uint32, "frozen background_turn output_size blocks_reached edges_reached"),
        *_fields(c_uint32, "watch comparison_count preemption_point_count"),
        *_fields(c_uint64, "executed starts"),
    )


class Batch(Structure):
    _fields_ = (
        ("snapshot", c_void_p),
        ("bytes", c_char_p),
        *_fields(c_void_p, "sizes outcomes"),
        *_fields(c_uint64, "limit silence last_silence"),
        *_fields(c_uint32, "count shared has_gaps"),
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
    "core_add_peripheral": (c_bool, c_void_p),
    "core_start_peripherals": (None, c_uint32),
    "core_kept_state": (c_uint64,),
    "core_set_input": (None, c_uint32, c_uint32, c_uint32, c_bool),
    "core_pin_level": (c_bool, c_uint32, c_uint32),
    "core_note_floating_reads": (None, c_bool),
    "core_floating_read": (POINTER(FloatingRead), c_uint32),
    "core_page_flags": (c_uint32, c_uint32),
    "core_restore_first_memory": (None,),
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
    "core_preemption_points": (c_void_p,),
    "core_hook_instructions": (None, c_bool),
    "core_meter": (c_void_p,),
    "core_start_meter": (None, c_void_p),
    "core_stop_timing": (None,),
    "core_stop_meter": (c_uint32,),
    "core_dismiss_wait": (None,),
    "core_drain_transmitters": (None,),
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
    core.core_model.restype, core.core_model.argtypes = POINTER(Model), [c_uint32]
    core.core_layout.restype = POINTER(LayoutFact)
    return core
