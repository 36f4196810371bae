"""The deepest stack and the longest time of each request. native/core/meter.c measures them.

The core holds each request against thresholds, so most cost Python two calls and no more. One that passes a
threshold leaves a copy of the registers and the stack, which is unwound only if its call chain is asked for.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from testbench.emulator.native import meter as native
from testbench.emulator.stops.diagnosis import Diagnosis
from testbench.emulator.stops.traps import interruptions
from testbench.emulator.symbols.stack_names import stack_name
from testbench.errors import Location

if TYPE_CHECKING:
    from testbench.emulator.image.image import Image
    from testbench.emulator.machine.machine import Machine


class Peak(NamedTuple):
    """A request's greatest use of one stack, in bytes; or with no `stack`, its time in seconds."""

    stack: str
    amount: float
    unwind: Callable[[], tuple[Location, ...]]


def _chain(image: Image, moment: native.Moment) -> tuple[Location, ...]:
    def read(address: int, size: int) -> bytes:
        for window in moment.windows:
            if 0 <= (offset := address - window.start) < window.size:
                return bytes(window.bytes[offset : min(offset + size, window.size)])
        return b""

    if not moment.is_taken:
        return ()
    architecture = image.program.architecture
    registers = moment.registers[: len(architecture.names)]
    return Diagnosis(image, read).outline(registers, interruptions(moment, architecture, registers))


class Meter:
    """Tells of each request that does more than any of its name before, or more than a budget.

    Attributes:
        has_missed_a_stack: Whether a request has run on a stack for which the core had no room.
    """

    def __init__(self, machine: Machine, max_stack: int | None, max_time: float | None) -> None:
        self._machine, self._max_stack, self._max_time = machine, max_stack, max_time
        self._library, self._core = machine.engine.library, machine.engine.core
        self._native = machine.engine.meter
        self._by_request: dict[str, native.Thresholds] = {}
        self._thresholds = native.Thresholds()
        self._names: dict[tuple[int, int], str] = {}
        self.has_missed_a_stack = False

    def start(self, request: str) -> None:
        if not self._machine.engine.close.alive:  # the link will say that it is closed
            return
        if request not in self._by_request:
            self._by_request[request] = native.Thresholds()
        self._thresholds = self._by_request[request]
        self._library.core_start_meter(self._core, ctypes.byref(self._thresholds))

    def stop_timing(self) -> None:
        """What is sent from now on is no part of the request's time."""
        self._library.core_stop_timing(self._core)

    def stop(self, is_answered: bool) -> list[Peak]:
        """A request with no answer has no time, since nothing tells when it was done."""
        if not (found := self._library.core_stop_meter(self._core)):
            return []
        meter, thresholds, peaks = self._native, self._thresholds, []
        self.has_missed_a_stack |= bool(found & native.FOUND_TOO_MANY_STACKS)
        for index in range(meter.deeper.bit_length()):
            if meter.deeper >> index & 1:
                stack, depth = meter.stacks[index], meter.depths[index]
                thresholds.tops[index] = stack.top
                thresholds.depths[index] = min(depth, self._max_stack or depth)
                peaks.append(self._peak(self._name(index, stack), depth, meter.deepest[index]))
        if found & native.FOUND_TIME and is_answered:
            seconds = meter.nanoseconds / 1e9
            is_over = self._max_time and seconds > self._max_time
            thresholds.nanoseconds = int((self._max_time or 0) * 1e9) if is_over else meter.nanoseconds
            peaks.append(self._peak("", seconds, meter.slowest))
        return peaks

    def _peak(self, stack: str, amount: float, moment: native.Moment) -> Peak:
        copy = native.Moment.from_buffer_copy(moment)
        return Peak(stack, amount, partial(_chain, self._machine.image, copy))

    def _name(self, index: int, stack: native.Stack) -> str:
        machine, key = self._machine, (stack.top, stack.task)
        if key not in self._names:
            self._names[key] = stack_name(machine.image, machine.memory.read, *key, is_first=index == 0)
        return self._names[key]
