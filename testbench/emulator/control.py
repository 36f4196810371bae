"""A test's hold on emulated firmware: its memory, its registers, its functions and its time."""

import difflib
import math
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from testbench.emulator.architecture import CORTEX_M, WORD
from testbench.emulator.connections import Connections
from testbench.emulator.image.shadow import without_redzones
from testbench.emulator.link import EmulatorLink
from testbench.emulator.machine import results
from testbench.emulator.machine.machine import Machine
from testbench.emulator.machine.meter import Meter
from testbench.emulator.machine.registers import registers_of
from testbench.emulator.power import Power
from testbench.emulator.symbols.unwind import unwinder_for
from testbench.errors import DeviceTimeout, Evidence, LinkClosed, Location, Stop, StopKind, UsageError
from testbench.links.base import Link

_UNSIGNED = {1: "B", 2: "H", 4: "I", 8: "Q"}
_CALL_COST = 100  # instructions that a replaced function is taken to run


class _HasLink(Protocol):
    @property
    def link(self) -> Link: ...


class Access(NamedTuple):
    """One read or write of a watched register, at `time` seconds of virtual time."""

    written: bool
    value: int
    time: float


class Call:
    """What a function that `Emulator.replace` has installed is given: the call's arguments, and memory."""

    def __init__(self, emulator: "Emulator", machine: Machine) -> None:
        self._machine = machine
        self._first, self._count = (0, 4) if machine.image.program.architecture is CORTEX_M else (10, 8)
        self.read, self.write = emulator.read, emulator.write

    def argument(self, index: int) -> int:
        """The word at `index` of the arguments, unsigned, from its register or from the stack."""
        registers = self._machine.engine.registers()
        if index < self._count:
            return registers[self._first + index]
        sp = registers[self._machine.image.program.architecture.sp]
        return self._machine.memory.word(sp + 4 * (index - self._count))

    def _return(self, format: str, data: bytes) -> None:
        engine, architecture = self._machine.engine, self._machine.image.program.architecture
        results.deliver(self._machine, format, data)
        engine.set_register(architecture.pc, engine.registers()[architecture.link])
        self._machine.status.instructions += _CALL_COST


class Emulator(Connections, Power):
    """Reaches into emulated firmware: its memory, registers, functions and time, and what is around its chip.

    The `emulator` fixture gives one. A `place` in memory is an address, or the name of a variable.
    Replacements, answers, watches, pins, readings and I2C devices stay through a reset or a restore, until
    `clear`.

    Args:
        target: A connection, or a link.

    Raises:
        UsageError: The target is not firmware in the built-in emulator.
    """

    def __init__(self, target: Link | _HasLink) -> None:
        self._outer = target if isinstance(target, Link) else target.link
        if not isinstance(self._outer.emulator, EmulatorLink):
            raise UsageError(f"{self._outer.traits.name} is not firmware in the built-in emulator")
        self._link = self._outer.emulator
        self._answers: dict[int, Callable[[], int]] = {}
        self._last_answers: dict[int, int] = {}
        self._watches: dict[int, list[Callable[[Access], object]]] = {}
        self._replaced: set[int] = set()

    @property
    def time(self) -> float:
        """Seconds of virtual time since power-on."""
        return self._link.open_machine().seconds

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What has been assumed so far of registers that nothing models, and of pins that nothing drives."""
        return self._link.assumptions()

    @property
    def registers(self) -> dict[str, int]:
        """The processor's registers by name, such as "pc", "sp" and "r0" or "a0". The FPU's are raw bits."""
        machine = self._link.open_machine()
        read = machine.engine.read_register
        known = registers_of(machine.image.cpu)
        return {each.name: read(each.unicorn_id) % (1 << 8 * each.size) for each in known}

    def address(self, name: str) -> int:
        """Return the address of the variable or function `name`. Raises `UsageError` unless it is unique."""
        return self._find(name)[0]

    def read(self, place: int | str, size: int | None = None) -> bytes:
        """Return `size` bytes at `place`, or the whole variable. Raises `UsageError` if not in memory."""
        address, known = self._find(place)
        size = known if size is None else size
        data = self._link.open_machine().memory.read(address, size)
        if len(data) != size:
            raise UsageError(f"the board has no {size:,} bytes of flash or RAM at {address:#010x}")
        return data

    def write(self, place: int | str, data: bytes) -> None:
        """Put `data` at `place`. Raises `UsageError` if it does not fit the memory or the variable."""
        address, size = self._find(place)
        if isinstance(place, str) and size and len(data) > size:
            raise UsageError(f"{place} has {size:,} bytes, so {len(data):,} do not fit")
        self.read(address, len(data))
        self._link.open_machine().memory.write(address, bytes(data))
        self._wiring().note_use()
        self._link.wake()

    def get(self, place: int | str, format: str | None = None) -> Any:
        """Return the value at `place`, by a `struct` `format` such as "h" or "3f", or else as unsigned.

        A format of several values gives a tuple. Raises `UsageError` like `read`.
        """
        layout = self._layout(place, format)
        values = layout.unpack(self.read(place, layout.size))
        return values[0] if len(values) == 1 else values

    def set(self, place: int | str, value: Any, format: str | None = None) -> None:
        """Store `value` at `place`, with a `format` as in `get`. Raises `UsageError` if it does not fit."""
        layout = self._layout(place, format)
        if format is None and isinstance(value, int) and value < 0:
            layout = struct.Struct(layout.format.lower())
        try:
            data = layout.pack(*value) if isinstance(value, tuple | list) else layout.pack(value)
        except struct.error as error:
            raise UsageError(f"cannot store {value!r} as {layout.format[1:]!r}: {error}") from error
        self.write(place, data)

    def answer(self, register: int, value: int | Callable[[], int]) -> None:
        """Make reads of the `register` at that address give `value`, or its result if it is a function.

        The board need not have the register. Raises `UsageError` for an address in flash or RAM.
        """
        self._hook(register)
        self._answers[register] = value if callable(value) else lambda: value
        self._last_answers[register] = 0 if callable(value) else value

    def watch(self, register: int, callback: Callable[[Access], object] | None = None) -> list[Access]:
        """Return a list that gets an `Access` for each use of `register`, and pass each to `callback`.

        Raises `UsageError` for an address in flash or RAM.
        """
        self._hook(register)
        accesses: list[Access] = []
        self._watches.setdefault(register, []).extend(filter(None, (accesses.append, callback)))
        return accesses

    def replace(
        self, name: str, function: Callable[[Call], float | None], returns: str | None = None
    ) -> None:
        """Run a Python function in place of one of the firmware's. It warns of copies that were inlined.

        Args:
            name: The firmware's function.
            function: It gets a `Call`, and returns a number, or None for `void`. What it raises comes out
                of the call that ran the firmware.
            returns: The result's type as a letter of `struct`, such as "q" or "d". By default DWARF tells;
                without that, an `int` has 32 bits and a `float` is C's.

        Raises:
            UsageError: There is no such function; or, when it is called, the result does not fit its type.
        """
        machine, address = self._link.open_machine(), self.address(name)
        symbol = machine.image.program.function_at(address)
        if not symbol or symbol.start != address:
            raise UsageError(f"{name} is not a function")
        if returns is not None and returns not in tuple(results.FORMATS):
            raise UsageError(f"returns must be one of the letters {results.FORMATS}, not {returns!r}")
        source = unwinder_for(machine.image.program).source
        if unit := source.unit_at(address):
            returns = returns or unit.result_format(address)
            if copies := unit.copies(address):
                warnings.warn(
                    f"{name} is not replaced where the compiler has made a copy of it, as in "
                    f"{source.locate(copies[0])[-1]}: mark it __attribute__((noinline)), or noipa for GCC",
                    stacklevel=2,
                )
        call, result = Call(self, machine), (results.VOID, b"")

        def run() -> None:
            nonlocal result
            if not machine.experimenting:  # the test must see only the calls that really happen
                result = results.encode(name, function(call), returns)
            call._return(*result)

        machine.set_breakpoint(address, run)
        self._replaced.add(address)
        self._link.wake()

    def raise_interrupt(self, number: int) -> None:
        """Make the interrupt of that `number` pending: an IRQ of the NVIC, or a source of the PLIC.

        Its handler runs when the firmware next does. Raises `UsageError` if there is no such number.
        """
        machine = self._link.open_machine()
        numbers = machine.image.board.interrupts
        if number not in numbers:
            raise UsageError(f"interrupts have the numbers {numbers[0]} to {numbers[-1]}, not {number}")
        machine.raise_interrupt(number)
        machine.wiring.note_use()
        self._link.wake()

    def advance(self, seconds: float) -> None:
        """Run the firmware for `seconds` of virtual time. What it sends is kept for the next read.

        Raises:
            UsageError: The time is negative or infinite.
            LinkClosed: The firmware crashes, or a watchdog resets it. The error holds the stop.
            DeviceTimeout: The firmware hangs. The error holds the stop.
            LinkError: The firmware needs what the emulator lacks.
        """
        if not 0 <= seconds < math.inf:
            raise UsageError(f"cannot advance by {seconds} seconds")
        may_hang = self._link.advance(seconds)
        self._link.raise_if_crashed()
        if bite := self._link.bite:
            raise LinkClosed("the firmware was reset", Evidence(stop=bite, assumed=self.assumptions))
        if may_hang and (stop := self._link.diagnose()) and stop.halted and not stop.crashed:
            raise DeviceTimeout("the firmware hangs", Evidence(stop=stop, assumed=self.assumptions))

    def backtrace(self) -> tuple[Location, ...]:
        """Return where the firmware is now: its call chain through any handlers, innermost first."""
        return self._link.open_machine().backtrace()

    @contextmanager
    def budget(self, max_stack: int | None = None, max_time: float | None = None) -> Iterator[None]:
        """Return a context manager that holds the requests in its block to budgets.

        Args:
            max_stack: Bytes of any one stack.
            max_time: Seconds for any one reply. They count instructions and waits, and are not the chip's.

        Raises:
            AssertionError: A budget was passed. Its text has the call chain.
            UsageError: There is no budget above 0, or the block gave nothing to hold against one.
        """
        __tracebackhide__ = True
        given = [each for each in (max_stack, max_time) if each is not None]
        if not given or not all(each > 0 for each in given):
            raise UsageError("give max_stack or max_time, above 0")
        meter = Meter(self._link.open_machine(), max_stack, max_time)
        meter.start("")
        yield
        self._link.machine_as_it_is()  # which raises if the block has closed the link
        peaks = meter.stop(is_answered=True)
        for peak in peaks:
            budget = max_stack if peak.stack else max_time
            if budget and peak.amount > budget:
                unit = f"bytes of the stack {peak.stack}" if peak.stack else "s of the emulator's time"
                summary = f"over budget: {peak.amount:g} {unit}, where {budget:g} are allowed"
                raise AssertionError("\n".join(Stop(StopKind.OVER_BUDGET, summary, peak.unwind()).lines()))
        if max_stack and meter.has_missed_a_stack:
            raise UsageError("the firmware has more stacks than the emulator can follow")
        if max_stack and not any(peak.stack for peak in peaks):
            raise UsageError("the firmware did not run inside the block, so max_stack was not tested")
        if max_time and all(peak.stack for peak in peaks):
            raise UsageError("no request was answered inside the block, so max_time was not tested")

    def reboot(self) -> None:
        """Boot the firmware again, so that its start-up code meets the replacements and answers.

        Do it before a device connects, or call the device's `reset` after it. Raises like `advance`.
        """
        self._link.reboot()
        self._link.raise_if_crashed()

    def snapshot(self) -> object:
        """Return the state of the processor, memory, peripherals, clock and line, for `restore`."""
        return self._outer.snapshot()

    def restore(self, snapshot: object) -> None:
        """Go back to `snapshot`. The host's side, such as its session, stays as it is."""
        self._outer.restore(snapshot)

    def clear(self) -> None:
        """Take away all that was installed or connected, and let a reset lead to the first boot again."""
        machine = self._link.machine_as_it_is()
        machine.wiring.clear()
        for address in self._replaced:
            machine.set_breakpoint(address, None)
        for register in self._answers | self._watches:
            machine.bus.hook(register, None)
        for made in (self._replaced, self._answers, self._last_answers, self._watches):
            made.clear()
        self._link.forget_reboot()
        self._link.wake()

    def _hook(self, register: int) -> None:
        machine = self._link.open_machine()
        if not 0 <= register <= WORD or machine.memory.holds(register):
            raise UsageError(f"{register:#010x} is no address of a register: use read and write for memory")
        machine.bus.hook(register, self._on_access)
        self._link.wake()

    def _on_access(self, register: int, value: int, written: bool) -> int:
        machine = self._link.machine
        if machine.experimenting:
            return self._last_answers.get(register, value)
        if not written and register in self._answers:
            value = self._last_answers[register] = self._answers[register]()
        for watcher in self._watches.get(register, ()):
            watcher(Access(written, value, machine.seconds))
        return value

    def _find(self, place: int | str) -> tuple[int, int]:
        """The address, and the size as far as it is known."""
        if not isinstance(place, str):
            return place, 4
        program = self._link.open_machine().image.program
        symbols = [*without_redzones(program), *program.functions]
        found = {(symbol.start, symbol.size) for symbol in symbols if symbol.name == place}
        if len(found) > 1:
            addresses = ", ".join(f"{start:#010x}" for start, _ in sorted(found))
            raise UsageError(f"{program.name} has several symbols named {place}, at {addresses}")
        if found:
            return found.pop()
        if place in program.addresses:  # a linker's symbol, an alias, or a mangled name
            address = program.addresses[place]
            return address & ~1 if program.function_at(address) else address, 0
        if not symbols:
            raise UsageError(f"{program.name} has no symbols: name its ELF with symbols= or --symbols")
        close = difflib.get_close_matches(place, [symbol.name for symbol in symbols], n=1)
        advice = f"did you mean {close[0]}?" if close else "it may have been inlined or optimised away"
        raise UsageError(f"{program.name} has no symbol {place}: {advice}")

    def _layout(self, place: int | str, format: str | None) -> struct.Struct:
        size = self._find(place)[1] or 4
        if format is None and size not in _UNSIGNED:
            raise UsageError(f"{place} has {size:,} bytes and so is no integer: give a format, or use read")
        try:
            return struct.Struct(f"<{(format or _UNSIGNED[size]).lstrip('<')}")
        except struct.error as error:
            raise UsageError(f"{format!r} is not a format of the struct module: {error}") from error
