"""One run of an action on emulated firmware, from which the power can then be cut at any flash operation."""

from collections.abc import Callable, Sequence
from random import Random
from typing import Any, Protocol

from testbench.emulator.machine.flash_log import FlashImage, FlashLog
from testbench.emulator.machine.machine import Machine
from testbench.links.power_cuts import Operation, PowerCut

# Firmware may put its writing off until it has answered. It has done with it after this long without any.
_QUIET_TIME, _LONGEST_DELAY = 2.0, 60.0  # seconds


class _Link(Protocol):
    machine: Machine
    last_cut: PowerCut | None

    def advance(self, seconds: float) -> bool: ...
    def snapshot(self) -> Any: ...
    def restore(self, snapshot: Any) -> None: ...
    def power_cycle(self, seed: int) -> None: ...


class Recording:
    """Runs the action at once. Raises what that raises."""

    def __init__(self, link: _Link, action: Callable[[], object]) -> None:
        self._link, self._start = link, link.snapshot()
        machine = link.machine
        self.flash = flash = (machine.image.board.flash or [range(0)])[0]
        before, sent = machine.memory.read(flash.start, len(flash)), machine.status.sent
        log = FlashLog(machine)
        with log.listening():
            action()
            answered_at = machine.status.sent if machine.status.sent > sent else None
            end, seen = machine.seconds + _LONGEST_DELAY, -1
            while len(log) > seen and machine.seconds < end:
                seen = len(log)
                link.advance(_QUIET_TIME)
        self.operations = log.operations(answered_at)
        self._end = link.snapshot()
        self._read = lambda address, size: before[address - flash.start : address - flash.start + size]
        self._image, self._applied = FlashImage(machine, self._read), 0

    def read(self, address: int, size: int) -> bytes:
        return self._link.machine.memory.read(address, size)

    def boot_after(self, cut: PowerCut, seed: int) -> Sequence[Operation]:
        link, image = self._link, self._image_after(cut.done).copy()
        dice = Random(f"{seed} {cut.done}")
        if cut.torn:
            image.tear(self.operations[cut.done], dice)
        image.apply(cut.recovery[: cut.recovered])
        link.restore(self._start)
        image.load()
        link.last_cut, log = cut, FlashLog(link.machine)
        with log.listening():
            link.power_cycle(dice.getrandbits(32))
        return log.operations()

    def finish(self) -> None:
        self._link.restore(self._end)
        self._link.last_cut = None

    def _image_after(self, done: int) -> FlashImage:
        """Cuts come in order, so each operation is applied about once."""
        if done < self._applied:
            self._image, self._applied = FlashImage(self._link.machine, self._read), 0
        self._image.apply(self.operations[self._applied : done])
        self._applied = done
        return self._image
