"""CPU seconds to the finding of each planted bug: guided, unguided, and for the server's by boofuzz."""

import os
import statistics
import tempfile

from benchmarks.measure import heading, row, spread
from tests.builds import built
from tests.fuzz import planted

SEEDS = range(5)
LIMIT = float(os.environ.get("TESTBENCH_GUIDED_SECONDS", 60))
UNGUIDED_LIMIT = float(os.environ.get("TESTBENCH_UNGUIDED_SECONDS", LIMIT))


def _apart(bugs):
    return [{name: bug} for name, bug in bugs.items()]


# The bugs of one dictionary are in one firmware, and are hunted in one run.
GROUPS = {
    "user": [planted.USERS],
    "names": [planted.BY_NAME],
    "races": _apart(planted.races("m3")),
    "server": _apart(planted.SERVER),
    "kernels": [planted.KERNELS],
    "meter": _apart(planted.comparisons("m3")),
    "logger": _apart(planted.IN_LOGGER),
    "updater": _apart(planted.BEHIND_LOGIN),
    "raw": _apart(planted.UNDESCRIBED),
}


def hunts(bugs, guided, limit):
    """For each seed, what `planted.hunt` has found."""
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as out:
            yield planted.hunt(bugs, out, seed, guided, lambda seconds, _: seconds > limit)[1]


def cell(name, runs, limit):
    seconds = [round(found[name][0], 1) for found in runs if name in found]
    if (misses := len(runs) - len(seconds)) == 0:
        return spread(seconds)
    if misses > len(runs) // 2:
        return f"{misses} of {len(runs)} missed in {limit:g}"
    return f"{statistics.median(seconds + [float('inf')] * misses):g}, {misses} missed in {limit:g}"


def main(wanted):
    """Requests is the longest of the shrunk findings."""
    heading("Firmware", "Bug", "Guided, s", "Unguided, s", "Requests")
    for group, firmwares in GROUPS.items():
        for bugs in firmwares:
            if any(wanted(f"{group} {name}") for name in bugs):
                guided, unguided = list(hunts(bugs, True, LIMIT)), list(hunts(bugs, False, UNGUIDED_LIMIT))
                for name in bugs:
                    sizes = [len(found[name][1].finding.case) for found in guided + unguided if name in found]
                    cells = cell(name, guided, LIMIT), cell(name, unguided, UNGUIDED_LIMIT)
                    row(group, f"`{name}`", *cells, max(sizes, default=""))


def by_boofuzz(wanted):
    from benchmarks import boofuzz_peer

    if false_alarm := boofuzz_peer.hunt(built("mps2-an385"), LIMIT):
        raise SystemExit(f"boofuzz's monitor is unfair: it fails the sound firmware at case {false_alarm[1]}")
    heading("Bug", "boofuzz, s", "Cases")
    for name in filter(wanted, planted.SERVER):
        found = boofuzz_peer.hunt(planted.SERVER[name].build(), LIMIT)
        row(f"`{name}`", *((f"{found[0]:.1f}", f"{found[1]:,}") if found else ("missed", "")))
