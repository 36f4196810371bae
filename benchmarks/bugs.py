"""Time and cases to the first finding of each planted bug: guided, unguided, and by boofuzz."""

import tempfile
import time
from pathlib import Path

import testbench
from benchmarks import boofuzz_peer
from benchmarks.measure import heading, row, spread
from testbench.firmware.bugs import bugs
from testbench.fuzz.fuzzer import Fuzzer, Plan
from testbench.fuzz.player import Player
from tests.builds import built

SEEDS = range(5)
LIMIT = 60  # seconds


def hunt(elf, seed, guided):
    """Seconds of one core until the finding is shrunk and written, cases, and its requests. Or None."""
    start = time.process_time()
    with testbench.open_link(elf) as link, tempfile.TemporaryDirectory() as out:
        fuzzer = Fuzzer(Player(link, timeout=2), Plan(Path(out), guided), f"{seed}/0")
        while time.process_time() - start < LIMIT:
            fuzzer.step(lambda: True)
            for discovery in fuzzer.discoveries.values():
                return round(time.process_time() - start, 1), discovery.cases, len(discovery.failure.steps)
    return None


def cells(hunts):
    """A miss counts as the limit."""
    found = list(filter(None, hunts))
    if not found:
        return "missed", ""
    seconds = spread([each[0] if each else LIMIT for each in hunts])
    misses = f", {len(hunts) - len(found)} missed" * (len(found) < len(hunts))
    return seconds + misses, spread([each[1] for each in found])


def main(wanted):
    if false_alarm := boofuzz_peer.hunt(built("mps2-an385"), LIMIT):
        raise SystemExit(f"boofuzz's monitor is unfair: it fails the sound firmware at case {false_alarm[1]}")
    heading("Bug", "Guided, s", "Cases", "Unguided, s", "Cases", "Requests", "boofuzz, s", "Cases")
    for bug in filter(wanted, bugs()):
        elf = built("mps2-an385", bug=bug)
        guided, unguided = ([hunt(elf, seed, guidance) for seed in SEEDS] for guidance in (True, False))
        requests = max((each[2] for each in guided + unguided if each), default="")
        peer = boofuzz_peer.hunt(elf, LIMIT)
        theirs = (f"{peer[0]:.1f}", f"{peer[1]:,}") if peer else ("missed", "")
        row(bug, *cells(guided), *cells(unguided), requests, *theirs)
