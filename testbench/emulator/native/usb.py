"""What the core's USB host knows of a device. It mirrors usb/host.h."""

import functools
from collections.abc import Callable
from ctypes import POINTER, Structure, _Pointer, c_uint8, c_uint32, c_void_p
from enum import IntEnum

from testbench.emulator import native


class Phase(IntEnum):
    DETACHED, DEBOUNCING, RESETTING, ENUMERATING, OPEN, NO_PORT, FAILED = range(7)


class Request(IntEnum):
    GET_DEVICE, SET_ADDRESS, GET_CONFIGURATION_SIZE, GET_CONFIGURATION = range(4)
    SET_CONFIGURATION, SET_LINE_CODING, SET_CONTROL_LINES = range(4, 7)


class Fault(IntEnum):
    NONE, TIMEOUT, STALL, DESCRIPTOR, LONG_PACKET = range(5)


class Handshake(IntEnum):
    ACK, NAK, STALL = range(3)


_NUMBERS = (
    "phase request fault has_opened held in_endpoint out_endpoint in_handshake out_handshake interface_count"
)


class UsbStatus(Structure):
    _fields_ = (*((name, c_uint32) for name in _NUMBERS.split()), ("classes", c_uint8 * 8))


@functools.cache
def _core_usb_status() -> "Callable[[c_void_p, int], _Pointer[UsbStatus]]":
    function = native.library().core_usb_status
    function.restype, function.argtypes = POINTER(UsbStatus), [c_void_p, c_uint32]
    return function


def status(core: c_void_p, port: int) -> UsbStatus | None:
    """As it is now, or None if that port is a UART."""
    pointer = _core_usb_status()(core, port)
    return UsbStatus.from_buffer_copy(pointer.contents) if pointer else None
