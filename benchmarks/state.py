"""CPU seconds to bugs that take several requests, and the cost of a power cut beside a cold boot."""

import statistics
import tempfile
from functools import partial

import testbench
from benchmarks.bugs import AFTER_A_REQUEST, BugSet, times
from benchmarks.measure import ROUNDS, cpu_seconds, heading, mark, row, spread
from testbench.links.power_cuts import Plan, try_cuts
from tests.fuzz.planted import BEHIND_LOGIN, Bug
from tests.state import node

CAUSES = {
    "negative-offset": "in upload_data",
    "unchecked-count": "upload_finish",
    "stale-handle": "in log_read",
    "narrow-trim": "another trim",
    "half-refused": "another period",
}
NEED_STATE = "narrow-trim", "half-refused"  # the messages alone do not say that anything is wrong
SAVES = 40


def _in_the_node(description, without=()):
    return {
        name: Bug(partial(_on_its_board, name), cause, description)
        for name, cause in CAUSES.items()
        if name not in without
    }


def _on_its_board(name):
    return f"{node.build(name)}?board={node.BOARD}"


def _cut_and_boot(seed):
    """CPU seconds of each, up to the end of the boot. The recording is counted among the cuts."""
    with testbench.connect(node.target()) as device:
        emulator, link, cuts = device.link.emulator, device.link, []
        device.send_setup()
        start, pairs = link.snapshot(), []
        for _ in range(SAVES):
            link.restore(start)
            cuts.clear()
            cut = cpu_seconds(
                lambda: cuts.extend(try_cuts(emulator.record_flash(device.save), Plan(torn=True, seed=seed)))
            )
            boot = cpu_seconds(lambda: [emulator.power_cycle(seed) for _ in cuts])
            pairs.append((cut / len(cuts), boot / len(cuts)))
    return [statistics.median(each) for each in zip(*pairs, strict=True)]


def main(wanted):
    with tempfile.TemporaryDirectory() as folder:
        stateless = _in_the_node(node.messages_only(folder), without=NEED_STATE)
        sets = [
            BugSet("The sensor node, with its state described", _in_the_node(node.DESCRIPTION), 30, 3),
            BugSet("The sensor node, with only its messages", stateless, 120, 20),
            BugSet("`updater.c`: behind a login, with only its messages", BEHIND_LOGIN, 120, 20),
            BugSet("`meter.c` and `logger.c`: after an earlier request", AFTER_A_REQUEST, 60, 10),
        ]
        times(sets, wanted)


def power_cuts(wanted):
    if wanted("A power cut"):
        cuts, boots = zip(*map(_cut_and_boot, range(ROUNDS)), strict=True)
        ratios = [cut / boot for cut, boot in zip(cuts, boots, strict=True)]
        heading("A power cut, ms", "A cold boot, ms", "Times as long", "Floor", "Aim")
        row(
            *(f"{1000 * statistics.median(side):.3g}" for side in (cuts, boots)),
            spread(ratios),
            *(mark(goal, statistics.median(ratios) <= goal) for goal in (2, 1.2)),
        )
