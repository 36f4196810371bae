"""What the fuzzer uses of a machine beyond its link: batches, comparisons, and the places of interrupts."""

from __future__ import annotations

import ctypes
import struct
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import TYPE_CHECKING, NamedTuple

from testbench.emulator import native
from testbench.errors import Location

if TYPE_CHECKING:
    from testbench.emulator.machine.machine import Machine, MachineState
    from testbench.emulator.machine.meter import Meter

# What became of a short case, as bits: an edge with a new count, a new edge, a new stop, and its goal.
NEW_COUNT, NEW_EDGE, NEW_STOP, REACHED = 1, 2, 4, 8
# Bits of a comparison's kind. With none, it is one of two registers, for a signed or an equal result.
RANGE, DIFFERENCE, SUM, CONSTANT = 1, 2, 4, 8

_COMPARISON, _PREEMPTION_POINT = struct.Struct("<5I2H"), struct.Struct("<3I2H")
_OPERANDS = struct.Struct("<I8x2I4x")  # a comparison again, with all but its `Operands` skipped
_SILENCE, _PING_TIME = 0.005, 0.25  # seconds of virtual time

Operands = tuple[int, int, int]  # of a comparison: its instruction, and the two sides
# A moment at which an interrupt could be placed, as in core.h: its instruction, the bytes that the firmware
# has read, its instructions since the last of them, whether the interrupt would be a tick and not a byte, and
# whether it is at or just after a use of memory that a handler uses too.
PreemptionPoint = tuple[int, int, int, int, int]


class Comparison(NamedTuple):
    """One that the firmware has made, as in core.h."""

    pc: int
    caller: int
    history: int  # a hash of the values in its streak, which tells one byte of a memcmp from the next
    left: int
    right: int
    kind: int
    streak: int  # equal comparisons that its site has just made


@dataclass(frozen=True, slots=True)
class Trace:
    """The comparisons of one request. They stay packed, or the garbage collector would visit each of them."""

    log: bytes = b""

    def __len__(self) -> int:
        return len(self.log) // _COMPARISON.size

    def __iter__(self) -> Iterator[Comparison]:
        # Not `_make`, which runs Python for each of the thousands in a trace.
        return map(tuple.__new__, repeat(Comparison), _COMPARISON.iter_unpack(self.log))

    def operands(self) -> set[Operands]:
        return set(_OPERANDS.iter_unpack(self.log))


class Goal(NamedTuple):
    """A comparison that is to come out equal, with this value."""

    pc: int
    caller: int
    history: int
    value: int


_NO_GOAL = Goal(1, 0, 0, 0)  # no instruction has an odd address


@dataclass(frozen=True)
class Batch:
    """What short cases share. Each is followed by the `steps`, of which the last is a ping, or empty."""

    start: MachineState
    steps: Sequence[bytes]
    limit: int  # instructions for each case
    gap: float  # seconds of silence that end a frame


@dataclass(frozen=True)
class Preemption:
    """An interrupt that was placed. Each chain has the functions that were inlined there, innermost first."""

    name: str
    address: int  # of the instruction before which it was to come
    interrupted: tuple[Location, ...]
    handler: tuple[Location, ...]  # its use of `shared`, or else its start
    shared: str  # a variable or an address that both use; empty if none was seen
    stall: int  # cycles for which the processor was held


class Instruments:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._library, self._core = machine.engine.library, machine.engine.core
        self._controls = machine.controls

    def watch(self, on: bool) -> None:
        """For comparisons, goals and preemption points. It slows the firmware, and a change costs a pause."""
        self._machine.engine.hook_instructions(on)

    def meter(self, max_stack: int | None, max_time: float | None) -> Meter:
        """A new one, which knows of no request yet."""
        from testbench.emulator.machine.meter import Meter

        return Meter(self._machine, max_stack, max_time)

    def novelty(self) -> int:
        """`NEW_EDGE`, `NEW_COUNT` or 0, for what has run since edges were last looked at."""
        before = self._controls.edges_reached
        if not self._machine.new_edges():
            return 0
        return NEW_COUNT if self._controls.edges_reached == before else NEW_EDGE

    def forget_edges(self) -> None:
        """For a run that failed. Its edges stay new to a run that gets through them."""
        self._library.core_new_stopped_edges(self._core)

    @property
    def blocks(self) -> int:
        """How many different blocks of code have run so far."""
        return int(self._controls.blocks_reached)

    def block_counts(self) -> dict[tuple[int, int], int]:
        """How often each block has run so far, by its address and its size."""
        return self._machine.block_counts()

    @property
    def work(self) -> tuple[int, int]:
        """The instructions of all runs so far, and how often Unicorn was started for them."""
        return self._controls.executed, self._controls.starts

    @property
    def instructions(self) -> int:
        """That the firmware has run. A snapshot restores this count, and the three below."""
        return int(self._machine.status.instructions)

    @property
    def exceptions(self) -> int:
        """That the processor has taken, interrupts among them."""
        return int(self._machine.status.exceptions)

    @property
    def received(self) -> int:
        """Bytes that the firmware has read from its UART."""
        return int(self._machine.status.received)

    @property
    def lost(self) -> int:
        """Bytes that the UART has lost to overruns."""
        return int(self._machine.status.lost)

    @property
    def watchdog_time(self) -> float:
        """The seconds after which a watchdog would bite if nothing fed it; 0 if none runs."""
        return int(self._library.core_watchdog_time(self._core)) / 1000

    def save(self) -> MachineState:
        """The start of a `Batch`."""
        return self._machine.save()

    def run(self, batch: Batch, cases: Sequence[bytes], goal: Goal = _NO_GOAL) -> bytes:
        """The outcome of each case, up to the first that reaches the goal.

        The machine is then good for nothing but another batch or a restore.
        """
        machine, steps = self._machine, [*cases, *batch.steps]
        sizes, outcomes = array("I", map(len, steps)), ctypes.create_string_buffer(len(cases))
        arguments = native.Batch(
            ctypes.addressof(batch.start.core),
            b"".join(steps),
            sizes.buffer_info()[0],
            ctypes.addressof(outcomes),
            batch.limit,
            machine.cycles(_SILENCE + 2 * batch.gap),
            machine.cycles(_PING_TIME + 2 * batch.gap),
            len(cases),
            len(batch.steps),
            batch.gap > 0 and bool(batch.steps[-1]),  # with no ping, a gap is only a guess, and is slow
            goal,
        )
        done = self._library.core_run_batch(self._core, ctypes.byref(arguments))
        return outcomes.raw[:done]

    def trace(self, batch: Batch, case: bytes) -> tuple[int, Trace]:
        """The outcome of one case, and what was compared in the last step before the ping."""
        controls = self._controls
        controls.watch, controls.comparison_count = native.WATCH_COMPARISONS, 0
        try:
            [outcome] = self.run(batch, [case])
        finally:
            controls.watch = 0
        size = controls.comparison_count * _COMPARISON.size
        return outcome, Trace(ctypes.string_at(self._library.core_comparisons(self._core), size))

    def log_preemption_points(self) -> None:
        """Until `take_preemption_points`, note each moment at which `preempt` could place an interrupt."""
        self.watch(True)
        self._controls.watch, self._controls.preemption_point_count = native.WATCH_PREEMPTION_POINTS, 0

    def take_preemption_points(self) -> Iterator[PreemptionPoint]:
        self._controls.watch = 0
        size = self._controls.preemption_point_count * _PREEMPTION_POINT.size
        log = ctypes.string_at(self._library.core_preemption_points(self._core), size)
        return _PREEMPTION_POINT.iter_unpack(log)

    def preempt(self, byte: int, instructions: int) -> None:
        """Place an interrupt: once the firmware has read `byte` more bytes and then run so many instructions
        outside handlers, the processor is held until the next byte or tick is due."""
        self.watch(True)
        self._library.core_preempt(self._core, byte, instructions)

    def preemption(self) -> Preemption | None:
        """What has come of the last `preempt`. None if its moment, or an interrupt, has not come."""
        from testbench.emulator.stops.traps import exception_name
        from testbench.emulator.symbols.unwind import unwinder_for

        status, program = self._machine.status, self._machine.image.program
        taken, address = status.preempted, status.shared_address
        if not taken.number:
            return None
        locate = unwinder_for(program).source.locate
        # Clang merges small globals into one object of its own, which holds theirs.
        around = (each for each in program.objects if 0 <= address - each.start < each.size)
        names = (each.name for each in sorted(around, key=lambda each: each.size))
        return Preemption(
            exception_name(taken.number, program.architecture),
            status.stalled_at,
            tuple(locate(taken.pc)),
            tuple(locate(status.shared_by if address else taken.handler)),
            next(names, f"{address:#010x}") if address else "",
            status.stall,
        )
