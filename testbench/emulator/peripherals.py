"""The board's registers: a UART, a clock, constants, settings, and the Cortex-M's own system registers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

from testbench.emulator.architecture import CORTEX_M, WORD
from testbench.emulator.engine import Engine, Reader, Writer
from testbench.emulator.image import Image
from testbench.emulator.memory import whole_pages

# Polls of an empty UART after which the firmware counts as idle. A main loop may need many turns to get to
# its reply; once it has sent something there is no harm in pausing early, as the host will ask for more.
PATIENCE = 256
_PATIENCE_AFTER_SENDING = 4

CYCLES_PER_SECOND = 100_000_000  # and an instruction takes one
_CYCLES_PER_CLOCK_READ = 1000  # so that no interval measures zero, and a delay loop is soon over

_SYSTEM_SPACE = range(0xE0000000, 0xE000F000)
_DWT_CYCCNT = 0xE0001004
SYST_CSR, _SYST_RVR, _SYST_CVR = 0xE000E010, 0xE000E014, 0xE000E018
SYSTICK_INTERRUPTS = 0b11  # enabled, and with its interrupt
_SYSTICK_WRAPPED = 1 << 16
NVIC_ISER, _NVIC_ICER = range(0xE000E100, 0xE000E140), range(0xE000E180, 0xE000E1C0)
_CPUID, _AIRCR = 0xE000ED00, 0xE000ED0C
_AIRCR_RESET_BITS, _AIRCR_RESET = 0xFFFF0004, 0x05FA0004
_CPUIDS = {
    "cortex-m0": 0x410CC200,
    "cortex-m3": 0x410FC231,
    "cortex-m4": 0x410FC240,
    "cortex-m7": 0x411FC272,
    "cortex-m33": 0x410FD213,
}


@dataclass(slots=True)
class State:
    incoming: bytearray = field(default_factory=bytearray)  # reversed, so that the next byte pops off its end
    outgoing: bytearray = field(default_factory=bytearray)
    settings: dict[int, int] = field(default_factory=dict)  # by the address of each byte
    patience: int = PATIENCE
    latched: bool = False
    cycles: int = 0
    clock_reads: int = 0
    systick_seen: int = 0  # the cycle at which its flag was last read
    reset_requested: bool = False

    def copy(self) -> Self:
        return replace(
            self, incoming=self.incoming[:], outgoing=self.outgoing[:], settings=dict(self.settings)
        )


class Peripherals:
    """`missing` is told of each access to a register that is not there: its address, and if it writes."""

    def __init__(self, engine: Engine, image: Image, missing: Callable[[int, bool], None]) -> None:
        self.state = State()
        self.last_read: int | None = None  # of the constants and settings: a loop may be waiting on it
        self._engine = engine
        self._board = board = image.board
        self._missing = missing
        self._constants = dict(board.constants)
        self._has_system_space = image.elf.architecture is CORTEX_M
        self._settings = list(board.settings)
        if self._has_system_space:
            self._settings.append(_SYSTEM_SPACE)
            self._constants.setdefault(_CPUID, _CPUIDS[image.core])
        if board.uart.divisor_latch:
            self._settings.append(range(board.uart.divisor_latch[0], board.uart.divisor_latch[0] + 1))
        for span in whole_pages(board.registers + self._settings, engine.page_size):
            engine.map_registers(span, *self._callbacks(span.start))

    def reset(self) -> None:
        """The line keeps its bytes, and time goes on."""
        old = self.state
        self.state = State(old.incoming, old.outgoing, cycles=old.cycles)

    def interrupts_enabled(self) -> bool:
        """On a Cortex-M: whether SysTick or any peripheral may interrupt."""
        ticking = self._stored(SYST_CSR, 4) & SYSTICK_INTERRUPTS == SYSTICK_INTERRUPTS
        return ticking or self._stored(NVIC_ISER.start, len(NVIC_ISER)) != 0

    def _callbacks(self, base: int) -> tuple[Reader, Writer]:
        """Each byte on the line costs two of these calls, so the UART's cases are short and come first."""
        uart, pause = self._board.uart, self._engine.pause
        status, receive, transmit = uart.status - base, uart.receive - base, uart.transmit - base
        ready, empty = uart.rx_ready | uart.tx_ready, uart.rx_empty | uart.tx_ready

        def read(_: object, offset: int, size: int) -> int:
            state = self.state
            if offset == status:
                if state.incoming:
                    return ready
                state.patience -= 1
                if state.patience <= 0:
                    pause()
                return empty
            if offset == receive:
                return state.incoming.pop() if state.incoming else 0
            return self._read(base + offset, size)

        def write(_: object, offset: int, size: int, value: int) -> None:
            state = self.state
            if offset != transmit:
                self._write(base + offset, size, value)
            elif not state.latched:
                state.outgoing.append(value & 0xFF)
                state.patience = _PATIENCE_AFTER_SENDING

        return read, write

    def _read(self, address: int, size: int) -> int:
        clock = self._board.clock
        if clock and address in (clock.register, clock.high):
            ticks = self._now() * clock.hertz // CYCLES_PER_SECOND
            return (ticks >> 32 if address == clock.high else ticks) & WORD
        if self._has_system_space and address in (_DWT_CYCCNT, SYST_CSR, _SYST_CVR):
            return self._system_time(address)
        self.last_read = address
        if address in self._constants:
            return self._constants[address]
        if address & ~3 in self._constants and not self._is_setting(address):
            return self._constants[address & ~3] >> 8 * (address & 3)
        if not self._exists(address):
            self._missing(address, False)
        return self._stored(address, size)

    def _write(self, address: int, size: int, value: int) -> None:
        state, latch = self.state, self._board.uart.divisor_latch
        if self._has_system_space and address in _SYSTEM_SPACE:
            if address == _AIRCR and value & _AIRCR_RESET_BITS == _AIRCR_RESET:
                self._request_reset()
            elif address in NVIC_ISER:
                value |= self._stored(address, size)
            elif address in _NVIC_ICER:
                address += NVIC_ISER.start - _NVIC_ICER.start
                value = self._stored(address, size) & ~value
        elif (address, value) == self._board.reset:
            self._request_reset()
        elif latch and address == latch[0]:
            state.latched = bool(value & latch[1])
        if self._is_setting(address):
            state.settings.update((address + byte, value >> 8 * byte & 0xFF) for byte in range(size))
        elif not self._exists(address):
            self._missing(address, True)

    def _request_reset(self) -> None:
        self.state.reset_requested = True
        self._engine.pause()

    def _now(self) -> int:
        self.state.clock_reads += 1
        self.state.cycles += _CYCLES_PER_CLOCK_READ
        return self.state.cycles

    def _system_time(self, address: int) -> int:
        now, period = self._now(), self._stored(_SYST_RVR, 3) + 1
        if address == _DWT_CYCCNT:
            return now & WORD
        if address == _SYST_CVR:
            return period - 1 - now % period
        before, self.state.systick_seen = self.state.systick_seen, now
        return self._stored(SYST_CSR, 1) | _SYSTICK_WRAPPED * (now // period != before // period)

    def _is_setting(self, address: int) -> bool:
        return any(address in block for block in self._settings)

    def _exists(self, address: int) -> bool:
        return self._is_setting(address) or any(address in block for block in self._board.registers)

    def _stored(self, address: int, size: int) -> int:
        return int.from_bytes(
            bytes(self.state.settings.get(address + byte, 0) for byte in range(size)), "little"
        )
