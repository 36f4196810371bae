"""CPU seconds to bugs that take several requests, and the cost of a power cut beside a cold boot."""

import statistics
import tempfile
import time
from functools import partial

import testbench
from benchmarks.bugs import LIMIT, SEEDS, cell, hunts
from benchmarks.measure import heading, row, spread
from testbench.links.power_cuts import Plan, try_cuts
from tests.fuzz.planted import Bug
from tests.state import node

CAUSES = {
    "negative-offset": "in upload_data",
    "unchecked-count": "upload_finish",
    "stale-handle": "in log_read",
    "narrow-trim": "another trim",
    "half-refused": "another period",
}
NEED_STATE = "narrow-trim", "half-refused"  # the messages alone do not say that anything is wrong
ROUNDS = 40


def _hunt(name, description):
    bug = Bug(partial(_on_its_board, name), CAUSES[name], description)
    return cell(name, list(hunts({name: bug}, True, LIMIT)), LIMIT)


def _on_its_board(name):
    return f"{node.build(name)}?board={node.BOARD}"


def _seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def _cut_and_boot(seed):
    """CPU seconds of each, up to the end of the boot. The recording is counted among the cuts."""
    with testbench.connect(node.target()) as device:
        emulator, link, cuts = device.link.emulator, device.link, []
        device.send_setup()
        start, times = link.snapshot(), []
        for _ in range(ROUNDS):
            link.restore(start)
            cuts.clear()
            cut = _seconds(
                lambda: cuts.extend(try_cuts(emulator.record_flash(device.save), Plan(torn=True, seed=seed)))
            )
            boot = _seconds(lambda: [emulator.power_cycle(seed) for _ in cuts])
            times.append((cut / len(cuts), boot / len(cuts)))
    return [statistics.median(each) for each in zip(*times, strict=True)]


def main(wanted):
    heading("Bug", "With its state, s", "With only its messages, s")
    with tempfile.TemporaryDirectory() as folder:
        for name in filter(wanted, CAUSES):
            without = "" if name in NEED_STATE else _hunt(name, node.messages_only(folder))
            row(f"`{name}`", _hunt(name, node.DESCRIPTION), without)
    if wanted("cut"):
        cuts, boots = zip(*map(_cut_and_boot, SEEDS), strict=True)
        heading("A cut, ms", "A cold boot, ms", "Ratio")
        ratios = [cut / boot for cut, boot in zip(cuts, boots, strict=True)]
        row(spread([1000 * each for each in cuts]), spread([1000 * each for each in boots]), spread(ratios))
