"""What is connected to the chip: levels on its pins, readings on its ADCs' channels, and I2C devices."""

import ctypes
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from testbench.emulator import native
from testbench.emulator.boards.board import Board
from testbench.emulator.machine.engine import Engine
from testbench.emulator.native.models import Connector

_START, _WRITE, _READ, _STOP = range(4)  # model.h's I2cOperation
_IDLE_BUS = 0xFF
_MOST_REPLIES = 4096  # that are remembered for experiments


class I2cDevice(Protocol):
    """What `Emulator.attach_i2c` takes. It acknowledges its address and every byte."""

    def write(self, data: bytes, /) -> object:
        """Take the bytes of one transfer, once it has ended with a stop or another start. Never empty."""

    def read(self) -> bytes:
        """Return the bytes for a transfer that starts. The firmware may take fewer; past them it gets ff."""


class Input(NamedTuple):
    """A pin or a channel."""

    peripheral: int
    number: int


class _Transfer(NamedTuple):
    address: int | None = None  # of the device that has acknowledged
    written: bytes = b""  # the last write, or what there is of it so far
    reply: bytes | None = None  # what is left of it; None in a write


class WiringState(NamedTuple):
    """The part that a snapshot holds. What a test has connected stays through a restore."""

    assumed_high: frozenset[Input] = frozenset()
    transfers: tuple[tuple[int, _Transfer], ...] = ()  # by the controller
    booted_with: int = 0  # the `version` of that time
    booted_at: int | None = None  # the cycle, until the machine is changed from outside


class Wiring:
    """A device is not called while `is_experiment`, and what it raises is passed to `fail`."""

    def __init__(
        self,
        engine: Engine,
        board: Board,
        is_experiment: Callable[[], bool],
        fail: Callable[[BaseException], None],
    ) -> None:
        self._engine = engine
        self._board = board
        self._is_experiment, self._fail = is_experiment, fail
        self.state = WiringState()
        self.version = 0  # of what a test has connected, and 0 if that is nothing
        self.given: dict[Input, int] = {}
        self._changes = 0
        self._devices: dict[tuple[int, int], I2cDevice] = {}  # by controller and address
        self._replies: dict[tuple[int, int, bytes], bytes] = {}  # the last, also by the write before it

    def peripherals(self, connector: Connector) -> dict[str, int]:
        """The indexes of those that have it, by their names."""
        numbered = enumerate(self._board.peripherals)
        return {each.name: index for index, each in numbered if each.model.connector is connector}

    def inputs(self, peripheral: int) -> Iterator[Input]:
        return (Input(peripheral, at) for at in range(self._board.peripherals[peripheral].model.inputs))

    def pin_name(self, pin: Input) -> str:
        """Pin 13 of GPIOC is PC13, and pin 5 of P0 is P0.05."""
        port = self._board.peripherals[pin.peripheral].name.replace("GPIO", "P")
        return f"{port}.{pin.number:02}" if port[-1:].isdigit() else f"{port}{pin.number}"

    def is_high(self, pin: Input) -> bool:
        return bool(self._engine.library.core_pin_level(self._engine.core, *pin))

    def note_floating_reads(self, is_on: bool) -> None:
        """Switching it on forgets the earlier ones."""
        self._engine.library.core_note_floating_reads(self._engine.core, is_on)

    def floating_reads(self, first: int) -> Iterator[native.FloatingRead]:
        """The noted reads of pins that nothing drives, from the `first` on."""
        while read := self._engine.library.core_floating_read(self._engine.core, first):
            yield read.contents
            first += 1

    def give(self, place: Input, value: int | None) -> None:
        """None lets go of it."""
        if self.given.get(place) == value:
            return
        if value is None:
            del self.given[place]
        else:
            self.given[place] = value
        self._apply(place)
        self._note_change()

    def attach(self, controller: int, address: int, device: I2cDevice | None) -> None:
        """None takes it off the bus."""
        self._devices.pop((controller, address), None)
        if device is not None:
            self._devices[controller, address] = device
            self._engine.controls.outside = native.Outside(self._on_call)
        self._note_change()

    def clear(self) -> None:
        self._devices.clear()
        self._replies.clear()
        for place in list(self.given):
            self.give(place, None)
        self.version = 0

    def assume_high(self, pins: frozenset[Input]) -> None:
        self.restore(self.state._replace(assumed_high=pins))

    def restore(self, state: WiringState) -> None:
        before, self.state = self.state.assumed_high, state
        if before is not state.assumed_high:
            for pin in sorted(before ^ state.assumed_high):
                self._apply(pin)

    def note_boot(self, now: int) -> None:
        self.state = self.state._replace(booted_with=self.version, booted_at=now)

    def note_use(self) -> None:
        self.state = self.state._replace(booted_at=None)

    def _note_change(self) -> None:
        self._changes += 1
        self.version = self._changes if self.given or self._devices else 0

    def _apply(self, place: Input) -> None:
        value = self.given.get(place, 1 if place in self.state.assumed_high else None)
        self._engine.library.core_set_input(self._engine.core, *place, value or 0, value is not None)

    def _on_call(
        self, controller: int, operation: int, argument: int, result: "ctypes._Pointer[ctypes.c_uint32]"
    ) -> bool:
        transfers = dict(self.state.transfers)
        transfer = transfers.pop(controller, _Transfer())
        try:
            transfers[controller], result[0] = self._serve(controller, transfer, operation, argument)
        except BaseException as error:  # ctypes would swallow it
            self._fail(error)
        self.state = self.state._replace(transfers=tuple(transfers.items()))
        return controller in transfers

    def _serve(self, controller: int, now: _Transfer, operation: int, byte: int) -> tuple[_Transfer, int]:
        """The transfer after the operation, and the operation's result."""
        if operation == _WRITE:
            return now._replace(written=now.written + bytes([byte])), now.address is not None
        if operation == _READ:
            return now._replace(reply=(now.reply or b"")[1:]), now.reply[0] if now.reply else _IDLE_BUS
        device = None if now.address is None else self._devices.get((controller, now.address))
        if device is not None and now.reply is None and now.written and not self._is_experiment():
            device.write(now.written)
        address, is_read = divmod(byte, 2)
        if operation == _STOP or (controller, address) not in self._devices:
            return _Transfer(written=now.written), False
        if not is_read:
            return _Transfer(address), True
        return _Transfer(address, now.written, self._reply(controller, address, now.written)), True

    def _reply(self, controller: int, address: int, written: bytes) -> bytes:
        """The device must see only what really happens, so an experiment gets what it said last time."""
        key = controller, address, written
        if not self._is_experiment():
            if len(self._replies) >= _MOST_REPLIES:
                self._replies.clear()
            self._replies[key] = bytes(memoryview(self._devices[controller, address].read()))
        return self._replies.get(key, b"")
