"""Chooses the levels of pins that nothing drives, where the boot depends on them.

Such a pin reads low. While the firmware boots, the core notes its reads of them, and short experiments tell
which pins change the path just after a read. Only for those is the boot tried again, with the pin high.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from testbench.emulator.machine.machine import Machine, MachineState
from testbench.emulator.machine.wiring import Input
from testbench.emulator.native import Exit, FloatingRead
from testbench.emulator.running import hangs

_BEFORE_READ, _AFTER_READ = 128, 256  # instructions whose path is compared
_MOST_TRIALS = 12
_TRIAL_INSTRUCTIONS = 200_000_000
_CLEARLY_SOONER = 0.25  # seconds, and also in half of the time
_ENDED = (Exit.TRAP, Exit.UNSUPPORTED, Exit.RESET)
_DEAF, _BUFFERS, _SERVES = range(3)  # how well a boot has ended; in between, only a handler takes bytes


class _GivenUp(Exception):
    """A trial can no longer be the best."""


class _Read(NamedTuple):
    seconds: float  # since the boot began
    in_handler: bool


@dataclass
class _Boot:
    high: frozenset[Input]
    began: float
    give_up: Callable[[], bool] = lambda: False
    pins: dict[Input, _Read] = field(default_factory=dict)  # that change its path, with their first such read
    reads_seen: int = 0
    listens_after: float | None = None
    grade: int = _DEAF

    @property
    def time_to_beat(self) -> float:
        seconds = self.listens_after or 0.0
        return min(seconds / 2, seconds - _CLEARLY_SOONER)

    def beats(self, other: "_Boot") -> bool:
        if self.grade != other.grade or self.grade == _DEAF:
            return self.grade > other.grade
        return (self.listens_after or 0.0) <= other.time_to_beat

    def may_be_beaten_by(self, read: _Read) -> bool:
        if self.grade == _DEAF:
            return True
        return not read.in_handler and (self.grade == _BUFFERS or read.seconds <= self.time_to_beat)


class PinSearch:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.watched: _Boot | None = None  # while there is one, its slices must go through `run`

    def choose(self, boot: Callable[[], bool]) -> tuple[str, ...]:
        """Boot with the best levels, and say what has been assumed.

        `boot` runs from a reset, and says whether the firmware then listens. Its last call outside an
        experiment is the one that counts.
        """
        machine = self._machine
        start = machine.save()
        first = best = self._try(boot, _Boot(machine.wiring.state.assumed_high, machine.seconds))
        seen, waiting = set(first.pins), [(first, pin) for pin in first.pins]
        for _ in range(_MOST_TRIALS):
            waiting = [(base, pin) for base, pin in waiting if best.may_be_beaten_by(base.pins[pin])]
            if not waiting:
                break
            base, pin = waiting.pop(0)
            trial = self._experiment(boot, start, (best if best.grade else base).high | {pin}, best)
            # The firmware may wait for one pin after another, so a trial that meets new ones goes on first.
            waiting[:0] = [(trial, new) for new in trial.pins if new not in seen]
            seen.update(trial.pins)
            best = trial if trial.beats(best) else best
        if best is not first:
            machine.restore(start)
            machine.wiring.assume_high(best.high)
            boot()
        # What a handler reads, such as a motor's sensors, was no part of a boot that has ended well.
        low = {pin for pin, read in best.pins.items() if best.grade == _DEAF or not read.in_handler}
        pins = sorted((best.high | low) - machine.wiring.given.keys())
        return tuple(
            f"pin {machine.wiring.pin_name(pin)} is {'high' if pin in best.high else 'low'}, "
            "as the boot depends on it and nothing drives it"
            for pin in pins
        )

    def run(self, instructions: int) -> Exit:
        """One slice of the watched boot."""
        machine, boot = self._machine, self.watched
        assert boot
        before, seconds = machine.save(), machine.seconds - boot.began
        reason = machine.run(instructions)
        if reads := list(machine.wiring.floating_reads(boot.reads_seen)):
            boot.reads_seen += len(reads)
            self._examine(boot, before, seconds, reads)
        if not machine.uses() & hangs.LISTENS:
            boot.listens_after = None
        elif boot.listens_after is None:
            boot.listens_after = machine.seconds - boot.began
        if boot.give_up():
            raise _GivenUp
        return reason

    def _try(self, boot: Callable[[], bool], attempt: _Boot) -> _Boot:
        machine = self._machine
        self.watched = attempt
        machine.wiring.note_floating_reads(True)
        try:
            listens = boot()
        finally:
            machine.wiring.note_floating_reads(False)
            self.watched = None
        if listens:
            # With no pin to try, there is nothing to compare it with.
            delay = hangs.time_until_it_reacts(machine) if attempt.pins or machine.experimenting else 0.0
            attempt.grade = _BUFFERS if delay is None else _SERVES
            if delay:
                attempt.listens_after = machine.seconds - attempt.began + delay
        return attempt

    def _experiment(
        self, boot: Callable[[], bool], start: MachineState, high: frozenset[Input], best: _Boot
    ) -> _Boot:
        machine = self._machine
        with machine.experiment(), suppress(_GivenUp):
            machine.restore(start)
            machine.wiring.assume_high(high)
            trial = _Boot(high, machine.seconds)
            end = machine.status.instructions + _TRIAL_INSTRUCTIONS

            def give_up() -> bool:
                is_late = trial.listens_after is None and machine.seconds - trial.began > best.time_to_beat
                return (best.grade == _SERVES and is_late) or machine.status.instructions > end

            trial.give_up = give_up
            self._try(boot, trial)
        return trial

    def _examine(self, boot: _Boot, before: MachineState, seconds: float, reads: list[FloatingRead]) -> None:
        """Run the slice again, and stop ahead of each read to see which of its pins matter."""
        machine, controls = self._machine, self._machine.controls
        limits = controls.budget, controls.deadline, controls.may_hurry
        with machine.experiment():
            machine.restore(before)
            controls.budget, controls.deadline, controls.may_hurry = limits
            for read in reads:
                pins = [pin for pin in machine.wiring.inputs(read.peripheral) if read.pins >> pin.number & 1]
                if not (pins := [pin for pin in pins if pin not in boot.pins]):
                    continue
                while (left := read.instructions - _BEFORE_READ - machine.status.instructions) > 0:
                    if machine.run(left) not in (Exit.SLICE, Exit.OUTPUT):
                        break
                here, end = machine.save(), read.instructions + _AFTER_READ
                usual = self._path(here, [], end)
                if self._path(here, pins, end) != usual:
                    found = (pin for pin in pins if self._path(here, [pin], end) != usual)
                    boot.pins.update(dict.fromkeys(found, _Read(seconds, read.depth > 0)))
                machine.restore(here)

    def _path(self, start: MachineState, high: list[Input], end: int) -> list[int]:
        """The blocks that run with those pins high, until the count of instructions is `end`."""
        machine = self._machine
        machine.restore(start)
        machine.wiring.assume_high(machine.wiring.state.assumed_high.union(high))
        path: list[int] = []
        while machine.status.instructions < end and len(path) < _BEFORE_READ + _AFTER_READ:
            if machine.run(1) in _ENDED:
                break
            path.append(machine.status.block)
        return path
