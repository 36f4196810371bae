"""Ends a wait on a register that nothing models, by trying values until the loop is left."""

from collections.abc import Iterator
from dataclasses import dataclass

from testbench.emulator.architecture import WORD
from testbench.emulator.machine.machine import Machine
from testbench.emulator.native import Exit
from testbench.emulator.stops.diagnosis import Diagnosis
from testbench.errors import Location

_TRIAL = 15_000  # instructions; the core reports a wait again well within them
_TRIAL_TIME = 0.1  # seconds, for a loop that sleeps between its reads
_WIDEST_FIELD = 4  # bits


@dataclass(frozen=True)
class Assumption:
    """Bits of a register that were changed because the firmware waited for them."""

    address: int
    mask: int
    bits: int
    place: Location
    register: str = ""  # its address with its name, if that is known

    def __str__(self) -> str:
        register = self.register or f"{self.address:#010x}"
        if self.mask.bit_count() == 1:
            change = f"bit {self.mask.bit_length() - 1} of {register} becomes {bool(self.bits):d}"
        else:
            change = f"bits {self.mask:#x} of {register} become {self.bits:#x}"
        return f"{change}, for the wait in {self.place}"


def _changes(value: int) -> Iterator[int]:
    """Masks of bits to flip, the smallest changes first: a flag, a narrow field, then everything."""
    fields = sorted(range(1, 1 << _WIDEST_FIELD, 2), key=int.bit_count)
    yield from (field << shift for field in fields for shift in range(33 - field.bit_length()))
    yield from filter(None, (value, value ^ WORD))


class WaitSolver:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._solved: dict[tuple[int, int], Assumption | None] = {}  # by the loop and the register's value

    def end_wait(self) -> Assumption | None:
        """After `Exit.WAITING`. None if the loop ends by itself, or whatever the register holds."""
        machine = self._machine
        address = machine.status.last_register & ~3
        value = machine.memory.word(address)
        key = machine.status.wait_site, value
        if key not in self._solved:
            self._solved[key] = None
            if mask := self._search(address, value):
                register = machine.image.board.register(address, mask)
                self._solved[key] = Assumption(address, mask, ~value & mask, self._place(), register)
        if assumption := self._solved[key]:
            machine.memory.write(address, (value ^ assumption.mask).to_bytes(4, "little"))
        else:
            machine.dismiss_wait()
        return assumption

    def _search(self, address: int, value: int) -> int | None:
        """The bits to flip."""
        machine = self._machine
        site = machine.status.wait_site
        with machine.experiment() as start:
            # Unless the wait is reported again, it was none. A loop may read several registers, and then
            # reports about the others are no sign of progress.
            others: set[int | None] = set()
            for report in self._reports():
                if report == site:
                    break
                others.add(report)
            else:
                return None
            others.discard(None)
            crashing = None
            for mask in _changes(value):
                machine.restore(start)
                machine.memory.write(address, (value ^ mask).to_bytes(4, "little"))
                outcome = next((report for report in self._reports() if report not in others), -1)
                if outcome is None:
                    crashing = crashing or mask  # it will do if nothing else ends the wait
                elif outcome != site:
                    return mask
        return crashing

    def _reports(self) -> Iterator[int | None]:
        """Run on for a little. Gives the site of each reported wait, and None for a crash or a reset."""
        machine = self._machine
        end = machine.status.instructions + _TRIAL
        machine.controls.deadline = machine.now + machine.cycles(_TRIAL_TIME)
        while (left := end - machine.status.instructions) > 0:
            reason = machine.run(left)
            if reason in (Exit.WAITING, Exit.TRAP, Exit.RESET):
                yield machine.status.wait_site if reason is Exit.WAITING else None
            if reason not in (Exit.SLICE, Exit.OUTPUT, Exit.WAITING):
                return

    def _place(self) -> Location:
        """The loop, rather than a function through which it reads the register or the time."""
        machine = self._machine
        diagnosis = Diagnosis(machine.image, machine.memory.read)
        reader, samples = machine.status.block, []
        with machine.experiment():
            for _ in range(_TRIAL):
                samples.append(diagnosis.call_sites(machine.engine.registers()))
                if machine.step() is not Exit.SLICE or machine.status.block == reader:
                    break
        return next(place for place in diagnosis.loop_chain(samples) if not place.inlined)
