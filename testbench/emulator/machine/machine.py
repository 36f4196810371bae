"""A board that runs its firmware a slice at a time. What it does depends on nothing but its input."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from random import Random
from typing import NamedTuple

from testbench.emulator import native
from testbench.emulator.architecture import WORD
from testbench.emulator.image.image import Image
from testbench.emulator.image.shadow import find_shadow
from testbench.emulator.machine.bus import Bus
from testbench.emulator.machine.engine import NO_MEMORY, Engine
from testbench.emulator.machine.memory import Memory
from testbench.emulator.machine.sanitizer import Sanitizer
from testbench.emulator.machine.wiring import Wiring, WiringState
from testbench.emulator.native import Exit, ResetCause, TrapKind, Uses
from testbench.emulator.stops.diagnosis import Diagnosis
from testbench.emulator.stops.traps import Interruption, Trap, interruptions, read_trap
from testbench.errors import LinkError, Location, UsageError

DEFAULT_BAUD = 115_200
_CLOCK_VARIABLE = "SystemCoreClock"  # in which CMSIS firmware keeps the frequency that it has set up
_NOISE_SIZE = 1 << 19
_EXITS = tuple(Exit)


class MachineState(NamedTuple):
    core: "ctypes.Array[ctypes.c_char]"
    input: bytes
    fed: bytes
    output: bytes
    uart: int
    background_turn: int
    wiring: WiringState


class Machine:
    """With a `baud`, the line keeps its pace even for firmware that polls."""

    def __init__(self, image: Image, baud: int | None = None) -> None:
        self.image = image
        self.engine = engine = Engine(image, baud or DEFAULT_BAUD)
        self.status, self.controls = engine.status, engine.controls
        self._library, self._core = engine.library, engine.core
        try:
            self.memory = Memory(engine, image)
            self.bus = Bus(engine, self.memory, image)
        except BaseException:
            engine.close()
            raise
        shadow = find_shadow(image.program)
        self.sanitizer = Sanitizer(image.program, shadow, self.memory) if shadow else None
        self.controls.always_paced = baud is not None
        self.experimenting = False
        self.wiring = Wiring(engine, image.board, lambda: self.experimenting, self.bus.fail)
        self.output = bytearray()
        self._output_buffer = self._library.core_output(self._core)
        self._input = b""  # what the core is reading from
        self._fed = bytearray()  # and what it has not been given yet
        if _CLOCK_VARIABLE in image.program.addresses:
            self.controls.frequency_variable = self.memory.pointer(image.program.addresses[_CLOCK_VARIABLE])
        self._breakpoints: dict[int, Callable[[], None]] = {}
        engine.set_register(image.program.architecture.pc, image.start)
        if image.initial_sp is not None:
            engine.set_register(image.program.architecture.sp, image.initial_sp)
        self._processor_at_reset = engine.save_processor()
        self.bus.reset(ResetCause.POWER)
        self._unused, self._nothing_stored = self.save(), self.stored

    @property
    def now(self) -> int:
        """In cycles. An instruction takes one."""
        return int(self.status.instructions + self.status.skipped)

    @property
    def seconds(self) -> float:
        status = self.status
        return float(status.epoch_nanoseconds / 1e9 + (self.now - status.epoch_cycle) / status.hertz)

    def cycles(self, seconds: float) -> int:
        return int(seconds * self.status.hertz)

    @property
    def unread(self) -> int:
        """How many bytes are still on the line."""
        return len(self._input) - int(self.status.input_position) + len(self._fed)

    def feed(self, data: bytes) -> None:
        self._fed += data

    def take_output(self) -> bytes:
        data = bytes(self.output)
        self.output.clear()
        return data

    def run(self, instructions: int) -> Exit:
        """Go on for that many instructions, to the end of a block, or until the core has another reason."""
        status, controls = self.status, self.controls
        if self._fed:
            self._set_input(self._input[status.input_position :] + self._fed)
            self._fed.clear()
            status.input_position = 0
        controls.slice = instructions
        reason = _EXITS[self._library.core_run(self._core)]
        if controls.output_size:
            self._collect_output()
        if failure := self.bus.failure:
            self.bus.failure = None
            raise failure
        return reason if reason <= Exit.WAITING else self._serve(reason)

    def _collect_output(self) -> None:
        self.output += ctypes.string_at(self._output_buffer, self.controls.output_size)
        self.controls.output_size = 0

    def drain(self) -> None:
        """After a crash, let the UARTs send what they hold."""
        self._library.core_drain_transmitters(self._core)
        self._collect_output()

    def _serve(self, reason: Exit) -> Exit:
        """What the core leaves to Python. If the firmware can then go on, it is the end of a slice."""
        if reason is Exit.NO_MEMORY:
            raise LinkError(NO_MEMORY)
        if reason is Exit.BREAKPOINT:
            self._breakpoints[self.engine.pc]()
        elif not (
            reason is Exit.TRAP
            and self.status.trap == TrapKind.JUMP
            and self.memory.admit_copied_code(self.status.trap_address)
        ):
            return reason
        return Exit.SLICE

    def reset(self, cause: ResetCause) -> None:
        """Flash, RAM and the line keep what they hold, and time goes on."""
        self.engine.restore_processor(self._processor_at_reset)
        self.bus.reset(cause)
        self.memory.reload()

    def lose_power(self, seed: int) -> None:
        """RAM then holds noise, except in the middle of a region that is larger than any chip's."""
        dice = Random(seed)
        for span in self.image.board.ram:
            ends = [span] if len(span) <= 2 * _NOISE_SIZE else [span[:_NOISE_SIZE], span[-_NOISE_SIZE:]]
            for part in ends:
                self.memory.write(part.start, dice.randbytes(len(part)))
        if self.controls.frequency_variable:  # noise could pass for a frequency
            self.memory.write(self.image.program.addresses[_CLOCK_VARIABLE], bytes(4))
        self.reset(ResetCause.POWER)

    def renew(self) -> None:
        """Go back to before the first instruction, with the memory as it was loaded."""
        self.restore(self._unused)
        self._library.core_restore_first_memory(self._core)
        self.bus.reset(ResetCause.POWER)  # for the inputs that have been given since

    def clear_line(self) -> None:
        self._set_input(b"")
        self.status.input_position = 0
        self._fed.clear()
        self.output.clear()

    @property
    def stored(self) -> tuple[int, int]:
        """It changes with what a reset keeps: the flash, and registers such as those of a backup domain."""
        return self.status.flash_operations, self._library.core_kept_state(self._core)

    @property
    def has_stored(self) -> bool:
        return self.stored != self._nothing_stored

    def step(self) -> Exit:
        """One block, with no interrupt and no skipping of time."""
        self.controls.frozen = True
        try:
            return self.run(1)
        finally:
            self.controls.frozen = False

    def trap(self) -> Trap:
        """After `Exit.TRAP`."""
        return read_trap(self.status, self.image.program.architecture, self.memory.word, self.memory.is_code)

    def interruptions(self) -> tuple[Interruption, ...]:
        return interruptions(self.status, self.image.program.architecture, self.engine.registers())

    def backtrace(self) -> tuple[Location, ...]:
        return Diagnosis(self.image, self.memory.read).chain(self.engine.registers(), self.interruptions())

    def uses(self, uart: int = WORD) -> Uses:
        """What the firmware does with a UART, by default with the connected one."""
        return Uses(self._library.core_uart_uses(self._core, uart))

    def is_enabled(self, interrupt: int) -> bool:
        return bool(self._library.core_is_enabled(self._core, interrupt))

    def may_interrupt(self, interrupt: int) -> bool:
        """Whether the interrupt is enabled, and would be taken now."""
        return bool(self._library.core_may_interrupt(self._core, interrupt))

    def raise_interrupt(self, interrupt: int) -> None:
        self._library.core_raise(self._core, interrupt)

    def dismiss_wait(self) -> None:
        """After `Exit.WAITING`: report that loop no more."""
        self._library.core_dismiss_wait(self._core)

    def set_breakpoint(self, address: int, action: Callable[[], None] | None) -> None:
        """Call `action` whenever a block is about to start at `address`. None takes the breakpoint away."""
        if not self._library.core_mark(self._core, address, native.MARK_BREAKPOINT, action is not None):
            raise UsageError(f"at most {len(self._breakpoints)} functions can be replaced at once")
        self._breakpoints.pop(address, None)
        if action:
            self._breakpoints[address] = action

    def mark_background(self, address: int) -> None:
        self._library.core_mark(self._core, address, native.MARK_BACKGROUND, True)

    def block_counts(self) -> dict[tuple[int, int], int]:
        """How often each block has run, by its start and size. A restore takes nothing away."""
        counts = (native.BlockCount * self._library.core_block_counts(self._core, None))()
        self._library.core_block_counts(self._core, counts)
        return {(block.address, block.size): block.count for block in counts if block.count}

    def new_edges(self) -> int:
        return int(self._library.core_new_edges(self._core))

    def forget_writes(self) -> None:
        """Keep what has been written so far out of later snapshots. Earlier ones become void."""
        self._library.core_forget_writes(self._core)

    def save(self) -> MachineState:
        core = ctypes.create_string_buffer(self._library.core_snapshot_size(self._core))
        self._library.core_save(self._core, core)
        line = self._input, bytes(self._fed), bytes(self.output)
        controls = self.controls
        return MachineState(core, *line, controls.uart, controls.background_turn, self.wiring.state)

    def restore(self, state: MachineState) -> None:
        self.wiring.restore(state.wiring)  # first, since a change of a pin is an event for the models
        self._library.core_restore(self._core, state.core)
        self._set_input(state.input)
        self._fed[:], self.output[:] = state.fed, state.output
        self.controls.uart, self.controls.background_turn = state.uart, state.background_turn

    @contextmanager
    def experiment(self) -> Iterator[MachineState]:
        """Whatever runs inside is undone, and counts its blocks afresh and apart from the coverage."""
        controls, state, nested = self.controls, self.save(), self.experimenting
        limits = controls.budget, controls.deadline, controls.silence
        controls.budget, controls.deadline, controls.silence, controls.background_turn = WORD, 0, 0, 0
        modes = controls.may_hurry, controls.lets_time_pass
        controls.may_hurry = controls.lets_time_pass = False
        self.experimenting = True
        self._library.core_use_scratch_coverage(self._core, True)
        try:
            yield state._replace(background_turn=0)
        finally:
            self.experimenting = nested
            self._library.core_use_scratch_coverage(self._core, nested)
            controls.budget, controls.deadline, controls.silence = limits
            controls.may_hurry, controls.lets_time_pass = modes
            self.restore(state)

    def _set_input(self, data: bytes) -> None:
        self._input = self.controls.input = data
        self.controls.input_size = len(data)
