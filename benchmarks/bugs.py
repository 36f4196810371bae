"""CPU seconds until each planted bug is found, shrunk and written."""

import math
import os
import statistics
import tempfile
from dataclasses import dataclass

from benchmarks.measure import ROUNDS, figure, heading, mark, row
from tests.builds import built
from tests.fuzz import planted

LIMIT = float(os.environ.get("TESTBENCH_BUG_SECONDS", 60))
GUIDANCE_LIMIT = float(os.environ.get("TESTBENCH_GUIDANCE_SECONDS", 10))


@dataclass(frozen=True)
class BugSet:
    """The floor and the aim are seconds, which the median of each bug must meet."""

    name: str
    bugs: dict[str, planted.Bug]
    floor: float | None = None
    aim: float | None = None
    together: bool = False  # they are all in one firmware, and are hunted in one run

    def firmwares(self, wanted):
        every = [self.bugs] if self.together else [{name: bug} for name, bug in self.bugs.items()]
        return [bugs for bugs in every if any(wanted(f"{self.name} {name}") for name in bugs)]


_IN_METER_AND_LOGGER = planted.comparisons("m3") | planted.IN_LOGGER
AFTER_A_REQUEST = {
    name: _IN_METER_AND_LOGGER[name] for name in ("STORED_VALUE", "AFTER_LOGIN", "EARLY_FLAG", "STALE_CHECK")
}
SETS = [
    BugSet("The minRPC server", planted.SERVER, 12, 3),
    BugSet("`user_kernels.c`, with signatures and `--sanitize`", planted.USERS, 30, 3, together=True),
    BugSet("`user_kernels.c`, with names alone", planted.BY_NAME, 60, 10, together=True),
    BugSet("`planted_kernels.c`, with signatures and `--sanitize`", planted.KERNELS, together=True),
    BugSet("`ring.c`: races with interrupts", planted.races("m3"), 60, 10),
    BugSet(
        "`meter.c` and `logger.c`: comparisons and races",
        {name: bug for name, bug in _IN_METER_AND_LOGGER.items() if name not in AFTER_A_REQUEST},
    ),
    BugSet("`keyed.c`: a key and a CRC, with `--protocol raw`", planted.UNDESCRIBED, 60),
]


def _hunts(bugs, guided, limit):
    """By the name of each bug, its seconds with each seed. A miss is infinite."""
    seconds = {name: [] for name in bugs}
    for seed in range(ROUNDS):
        with tempfile.TemporaryDirectory() as out:
            _, found = planted.hunt(bugs, out, seed, guided, lambda elapsed, _: elapsed > limit)
        for name in bugs:
            seconds[name].append(found[name][0] if name in found and found[name][0] <= limit else math.inf)
        if all(each.count(math.inf) > ROUNDS // 2 for each in seconds.values()):
            break  # no further seed can change a median
    return seconds


def _seconds(value):
    return "missed" if value == math.inf else f"{value:.1f}"


def _medians(bug_set, wanted, guided, limit):
    """Of each wanted bug. Its row is printed as soon as it is known."""
    medians = []
    for bugs in bug_set.firmwares(wanted):
        for name, seconds in _hunts(bugs, guided, limit).items():
            medians.append(statistics.median(seconds))
            how = "guided" if guided else "unguided"
            row(bug_set.name, f"`{name}`", how, _seconds(medians[-1]), ", ".join(map(_seconds, seconds)))
    return medians


def _bug_heading():
    heading("Firmware", "Bug", "Search", "Median, s", "Each seed, s")


def _found(medians):
    return f"{sum(map(math.isfinite, medians))} of {len(medians)}"


def _mark(goal, medians):
    if goal is None:
        return ""
    misses = sum(each > goal for each in medians)
    return mark(f"{goal} s", not misses) + (f" by {misses}" if misses else "")


def times(sets, wanted):
    """A row for each bug, and then one for each set. No hunt is given up before its floor."""
    _bug_heading()
    results = [(each, _medians(each, wanted, True, max(LIMIT, each.floor or 0))) for each in sets]
    heading("Firmware", "Bugs found", "Median, s", "Slowest, s", "Floor", "Aim")
    for each, medians in results:
        if medians:
            figures = _seconds(statistics.median(medians)), _seconds(max(medians))
            row(each.name, _found(medians), *figures, _mark(each.floor, medians), _mark(each.aim, medians))


def main(wanted):
    times(SETS, wanted)


def guidance(wanted):
    """Both searches have the same seeds and the same limit."""
    _bug_heading()
    results = [
        (each.name, *(_medians(each, wanted, guided, GUIDANCE_LIMIT) for guided in (True, False)))
        for each in SETS
    ]
    heading("Firmware", f"Found in {GUIDANCE_LIMIT:g} s, guided", "Unguided")
    for name, guided, unguided in results:
        if guided:
            row(name, _found(guided), _found(unguided))


def by_boofuzz(wanted):
    from benchmarks import boofuzz_peer

    if false_alarm := boofuzz_peer.hunt(built("mps2-an385"), LIMIT):
        raise SystemExit(f"boofuzz's monitor is unfair: it fails the sound firmware at case {false_alarm[1]}")
    heading("Bug", "boofuzz, s", "Cases")
    every = []
    for name in filter(wanted, planted.SERVER):
        seconds, cases = boofuzz_peer.hunt(planted.SERVER[name].build(), LIMIT) or (math.inf, None)
        every.append(seconds)
        row(f"`{name}`", _seconds(seconds), figure(cases) if cases else "")
    found = [*filter(math.isfinite, every)] or [math.inf]
    heading("Firmware", f"Found by boofuzz in {LIMIT:g} s", "Median of those, s")
    row(SETS[0].name, _found(every), _seconds(statistics.median(found)))
