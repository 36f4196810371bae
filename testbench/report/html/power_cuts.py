"""The flash operations of an action, drawn in order over the flash, with the outcome of each power cut."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from testbench.checks.observed import CutOutcome, CutSurvey
from testbench.links.power_cuts import Operation, runs
from testbench.report.html.chart import MAX_POINTS, Chart, Curve, Pin, Tick, round_steps
from testbench.report.html.page import Block, Label, Table, Tone, clipped

_PAGE = 0x400  # stretches of flash that are further apart are drawn without the gap between them
_LABEL_GAP = 9  # percent of the height
_NAMES_SHOWN = 12
_KINDS = ("clean", "second", "torn")


class _Addresses:
    """The y axis, from the top down. It has only the stretches of flash that were changed."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        self.stretches: list[range] = []
        for start, stop in sorted({(each.address, each.address + each.size) for each in operations}):
            if self.stretches and start <= self.stretches[-1].stop + _PAGE:
                last = self.stretches.pop()
                start, stop = last.start, max(stop, last.stop)
            self.stretches.append(range(start, stop))
        self._above = [0, *accumulate(map(len, self.stretches))]

    def down(self, address: int) -> float:
        index = bisect.bisect_right(self.stretches, address, key=lambda stretch: stretch.start) - 1
        return round(100 * (self._above[index] + address - self.stretches[index].start) / self._above[-1], 2)

    def ticks(self) -> list[Tick]:
        ticks: list[Tick] = []
        for address in [*(stretch.start for stretch in self.stretches), self.stretches[-1].stop]:
            if not ticks or self.down(address) - ticks[-1].at >= _LABEL_GAP:
                ticks.append(Tick(self.down(address), f"{address & 0xFFFFFF:06x}"))
        return ticks


def _tone(outcome: CutOutcome) -> Tone:
    if not outcome.failed:
        return Tone.GOOD
    return Tone.WARN if outcome.cut.torn else Tone.BAD


def _chart(survey: CutSurvey) -> Chart:
    operations, axis = survey.operations, _Addresses(survey.operations)

    def across(index: float) -> float:
        return round(100 * index / len(operations), 2)

    erases, writes = [], []
    for run in runs(operations):
        first, last = operations[run.start], operations[run[-1]]
        left, top = across(run.start), axis.down(first.address)
        right, bottom = max(across(run.stop), left + 0.3), axis.down(last.address + last.size)
        if first.data is None:
            erases.append(f"M{left} {top}H{right:.2f}V{bottom}H{left}z")
        else:
            writes.append(f"M{left} {top}L{right:.2f} {bottom}")
    # Of cuts that would cover each other, the worst stands for them all.
    pins = {}
    for each in sorted(survey.outcomes, key=lambda each: (each.failed, not each.cut.torn)):
        at = across(each.cut.done + (0.5 if each.cut.torn else 0))
        pins[round(at * MAX_POINTS / 100)] = Pin(
            at, f"{each.cut.name}: {clipped(each.found)}", "", _tone(each)
        )
    marks = (mark for mark in round_steps(0, len(operations), whole=True) if mark <= len(operations))
    return Chart(
        f"The flash during {survey.title}, by the low digits of its addresses",
        "operations that are complete",
        [Tick(across(mark), f"{mark:,.0f}") for mark in marks],
        axis.ticks(),
        [Curve("writes", "".join(writes), "", ()), Curve("erases", "", "".join(erases), ())],
        None,
        list(pins.values()),
        "a cut that failed; amber if torn, green if survived",
    )


def _table(survey: CutSurvey) -> Table:
    rows = []
    for kind, outcomes in zip(_KINDS, survey.by_kind(), strict=True):
        names = defaultdict(list)
        for each in outcomes:
            names[_tone(each), each.found].append(each.cut.name)
        for (tone, found), cuts in names.items():
            shown = ", ".join(cuts[:_NAMES_SHOWN]) + (", …" if len(cuts) > _NAMES_SHOWN else "")
            rows.append((Label(kind, tone), len(cuts), clipped(found), shown))
    return Table(["Kind", "Cuts", "Afterwards", "Their names"], rows)


def power_cuts(surveys: Sequence[CutSurvey]) -> list[Block]:
    return [block for survey in surveys if survey.outcomes for block in (_chart(survey), _table(survey))]
