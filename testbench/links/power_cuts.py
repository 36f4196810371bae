"""Where to cut the power of emulated firmware while it changes its flash, and the trying of those cuts.

An action is run once, and its flash operations are logged. For each cut the flash is then rebuilt as those
before it left it, and the firmware boots from cold. If that boot changes the flash too, it is cut in the same
way.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Protocol

from testbench.errors import Location, Stop, UsageError
from testbench.text import count

_SHORT_RUN = 64  # writes to neighbouring addresses, each of which is cut
_SECOND_CUTS = 3  # in each recovery
_NAME = re.compile(r"([0-9]{1,9})(t?)(?:\+([0-9]{1,9}))?")


class NoSuchCut(UsageError):
    """The action has too few flash operations for the cut that was named."""


@dataclass(frozen=True)
class Operation:
    """One write or erase of flash.

    Attributes:
        data: What is written; None for an erase.
        is_late: Whether the firmware had already sent all that it sent during the action.
        chain: Works out the calls that started it, which takes a while.
    """

    address: int
    size: int
    data: bytes | None
    chain: Callable[[], tuple[Location, ...]] = field(compare=False, repr=False)
    is_late: bool = False

    def __str__(self) -> str:
        what = "erase" if self.data is None else "write"
        return f"the {what} of {count(self.size, 'byte')} at {self.address:#010x}"


@dataclass(frozen=True)
class PowerCut:
    """One loss of power, after which the firmware has booted. `str` says where, with the call chain.

    Attributes:
        operations: All that the action does to the flash.
        done: How many of them were complete.
        torn: Whether the next was left half done.
        recovery: What the boot after that first cut does to the flash, if the power was cut again.
        recovered: How many of those were complete.
    """

    operations: Sequence[Operation] = field(repr=False)
    done: int
    torn: bool = False
    recovery: Sequence[Operation] = field(default=(), repr=False)
    recovered: int = 0

    @property
    def name(self) -> str:
        """What repeats this one cut."""
        return f"{self.done}{'t' if self.torn else ''}{f'+{self.recovered}' if self.recovery else ''}"

    @property
    def is_answered(self) -> bool:
        """Whether the firmware had answered before the power went."""
        return self.done == len(self.operations) or self.operations[self.done].is_late

    def lines(self) -> list[str]:
        """Return which operation was cut, and the calls that started it."""
        lines = _describe(f"power cut {self.name}:", self.operations, self.done, self.torn)
        if self.recovery:
            lines += _describe("and again while it recovered:", self.recovery, self.recovered, False)
        return lines

    def advice(self) -> str:
        """Return `lines` for a test that has failed, with how to repeat this one cut."""
        return f'{self}\nto repeat this one cut, give power_cuts only="{self.name}"'

    def __str__(self) -> str:
        return "\n".join(self.lines())


def _describe(title: str, operations: Sequence[Operation], done: int, torn: bool) -> list[str]:
    if not operations:
        return [f"{title} nothing had been written to flash"]
    index = min(done, len(operations) - 1)
    when = "in the middle of" if torn else "before" if done == index else "after"
    summary = f"{title} {when} {operations[index]}, operation {index + 1:,} of {len(operations):,}"
    return Stop("", summary, operations[index].chain()).lines()


class FlashRecording(Protocol):
    """What an emulator keeps of one run of an action."""

    @property
    def operations(self) -> Sequence[Operation]: ...

    @property
    def flash(self) -> range: ...

    def read(self, address: int, size: int) -> bytes:
        """What the flash holds now."""

    def boot_after(self, cut: PowerCut, seed: int) -> Sequence[Operation]:
        """Boot from what the cut leaves. Returns what that boot does to the flash."""

    def finish(self) -> None:
        """Go back to the end of the action, as if the power had never failed."""


@dataclass(frozen=True)
class Plan:
    """Attributes:
    every: Cut at each operation, and not at a sample of a long run.
    torn: Also leave operations half done.
    only: The name of the one cut to make.
    limit: Of first cuts of each kind, clean and torn, unless `every`.
    """

    every: bool = False
    torn: bool = False
    only: str | None = None
    seed: int = 0
    limit: int | None = None


def runs(operations: Sequence[Operation]) -> Iterator[range]:
    """Each erase alone, and writes together while one starts where the last has ended."""
    start = 0
    for index, (last, each) in enumerate(itertools.pairwise(operations), 1):
        if last.data is None or each.data is None or each.address != last.address + last.size:
            yield range(start, index)
            start = index
    if operations:
        yield range(start, len(operations))


def places(operations: Sequence[Operation], plan: Plan) -> list[int]:
    """The numbers of complete operations after which to cut, in order."""
    if plan.every:
        return list(range(len(operations) + 1))
    dice, chosen = Random(plan.seed), {0, len(operations)}
    for run in runs(operations):
        sample = run if len(run) <= _SHORT_RUN else (run[1], dice.choice(run), run[-1])
        chosen.update((run.start, *sample, run.stop))
    return _thinned(sorted(chosen), plan.limit, dice)


def _thinned(places: list[int], limit: int | None, dice: Random) -> list[int]:
    """Both ends, and one from each of as many equal stretches as the limit leaves."""
    if limit is None or len(places) <= max(limit, 2):
        return places
    inner, stretches = places[1:-1], max(limit - 2, 0)
    bounds = [len(inner) * index // max(stretches, 1) for index in range(stretches + 1)]
    picked = (dice.choice(inner[low:high]) for low, high in itertools.pairwise(bounds))
    return [places[0], *picked, places[-1]]


def try_cuts(recording: FlashRecording, plan: Plan) -> Iterator[PowerCut]:
    """Gives each cut once the firmware has booted from it: the clean ones first. Raises `UsageError`."""
    operations = recording.operations
    if plan.only is not None:
        yield _named(recording, plan)
        return
    chosen, dice = places(operations, plan), Random(plan.seed)
    recoveries: set[tuple[tuple[int, int], ...]] = set()
    for done in chosen:
        recovery = recording.boot_after(cut := PowerCut(operations, done), plan.seed)
        yield cut
        # Before a recovery's first operation or after its last, a cut changes nothing. One that has been cut
        # already, from another first cut, is not cut as often again.
        inside = [place for place in places(recovery, plan) if 0 < place < len(recovery)]
        shape = tuple((each.address, each.size) for each in recovery)
        most = 1 if plan.limit is not None or shape in recoveries else _SECOND_CUTS
        recoveries.add(shape)
        for recovered in inside if plan.every else sorted(dice.sample(inside, min(most, len(inside)))):
            recording.boot_after(cut := PowerCut(operations, done, False, recovery, recovered), plan.seed)
            yield cut
    for done in chosen[:-1] if plan.torn else ():
        recording.boot_after(cut := PowerCut(operations, done, torn=True), plan.seed)
        yield cut


def _named(recording: FlashRecording, plan: Plan) -> PowerCut:
    operations = recording.operations
    if not (name := _NAME.fullmatch(str(plan.only))):
        raise UsageError(f"{plan.only!r} is not the name of a power cut, such as 17, 17t or 17+3")
    cut = PowerCut(operations, int(name[1]), bool(name[2]))
    if cut.done + cut.torn > len(operations):
        raise NoSuchCut(f"there is no cut {plan.only}: the flash had {count(len(operations), 'operation')}")
    recovery = recording.boot_after(cut, plan.seed)
    if name[3] is None:
        return cut
    if not recovery or int(name[3]) > len(recovery):
        raise NoSuchCut(f"there is no cut {plan.only}: the recovery had {count(len(recovery), 'operation')}")
    cut = PowerCut(operations, cut.done, cut.torn, recovery, int(name[3]))
    recording.boot_after(cut, plan.seed)
    return cut
