"""The declarations of core/meter.h."""

from ctypes import Structure, c_bool, c_uint8, c_uint32, c_uint64

from testbench.emulator.native import MAX_NESTING, MAX_REGISTERS, ActiveException

MAX_STACKS, _WINDOW_SIZE = 32, 8192
FOUND_DEPTH, FOUND_TIME, FOUND_TOO_MANY_STACKS = 1, 2, 4


class Stack(Structure):
    _fields_ = (("top", c_uint32), ("lowest", c_uint32), ("task", c_uint32))


class Window(Structure):
    _fields_ = (("start", c_uint32), ("size", c_uint32), ("bytes", c_uint8 * _WINDOW_SIZE))


class Moment(Structure):
    _fields_ = (
        ("is_taken", c_uint32),
        ("registers", c_uint32 * MAX_REGISTERS),
        ("depth", c_uint32),
        ("active", ActiveException * MAX_NESTING),
        ("windows", Window * 2),
    )


class Thresholds(Structure):
    _fields_ = (("tops", c_uint32 * MAX_STACKS), ("depths", c_uint32 * MAX_STACKS), ("nanoseconds", c_uint64))


class Meter(Structure):
    _fields_ = (
        ("nanoseconds", c_uint64),
        ("task_variable", c_uint32),
        ("deeper", c_uint32),
        ("depths", c_uint32 * MAX_STACKS),
        ("stacks", Stack * MAX_STACKS),
        ("deepest", Moment * MAX_STACKS),
        ("slowest", Moment),
        ("sample", Moment),
        ("thresholds", Thresholds),
        ("own_cycles", c_uint64 * 5),
        ("own_flags", c_bool * 4),
    )
