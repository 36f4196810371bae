"""How many cases the fuzzer plays in a second."""

import itertools
import random
import tempfile
import time
from functools import partial
from pathlib import Path

import testbench
from benchmarks import workloads
from benchmarks.commits import RELEASE, TODAY, UNTUNED
from benchmarks.measure import Comparison, compare
from testbench.fuzz.campaign import Campaign, FuzzSettings
from testbench.fuzz.case_runner import CaseRunner
from testbench.fuzz.fuzzer import Fuzzer, Plan
from testbench.fuzz.guided.search import GuidedSearch
from testbench.targets.target import parse_target
from tests.builds import built
from tests.emulator.motor import FOLDER, motor
from tests.state import node

SHORT_CASE_SECONDS = 3
CAMPAIGN_SECONDS = 10


def _seeded(work):
    """Each round has the next seed, so both sides of a round have the same."""
    seeds = itertools.count()
    return lambda: work(next(seeds))


def _beside(commit, work, floor, aim, workload, *arguments):
    ours, theirs = (_seeded(partial(each.measure, workload, *arguments)) for each in (TODAY, commit))
    return Comparison(work, ours, commit.name, theirs, floor, aim)


def conversations(wanted):
    server, described = built("mps2-an385"), (motor()[0], FOLDER / "motor.toml")
    table = [
        _beside(
            UNTUNED, "A guided run on the sensor node", 1.5, 3, workloads.whole_guided_run, node.target()
        ),
        _beside(
            RELEASE, "Guided, on the motor example", 0.9, 1.5, workloads.guided_conversations, *described
        ),
        _beside(RELEASE, "Unguided, on the minRPC server", 0.95, 1, workloads.unguided_conversations, server),
    ]
    compare(table, wanted)


def _campaign(workers, seed):
    """As `fuzz --seconds` runs it, and by the seconds that it reports."""
    with tempfile.TemporaryDirectory() as out:
        plan, target = Plan(Path(out)), parse_target(node.target())
        campaign = Campaign(FuzzSettings(target, plan, seed, 2, seconds=CAMPAIGN_SECONDS, workers=workers))
        *_, progress = campaign.epochs()
        assert not campaign.failures
        assert not progress.discoveries
        return progress.cases / progress.seconds


def workers(wanted):
    one, two = (_seeded(partial(_campaign, count)) for count in (1, 2))
    compare([Comparison("Conversations, with two workers", two, "One worker", one, 1.7, 1.9)], wanted)


def _short_cases(elf, seed):
    """With their mutation and framing, from the corpus of a short run."""
    with testbench.open_link(elf) as link, tempfile.TemporaryDirectory() as out:
        runner, rng = CaseRunner(link, timeout=2), random.Random(seed)
        fuzzer = Fuzzer(runner, Plan(Path(out)), str(seed))
        while fuzzer.cases < 50:
            fuzzer.step(lambda: True)
        search = GuidedSearch(runner, runner.grammar.generator(rng, ()), rng, fuzzer.corpus)
        link.emulator.instruments.watch(False)
        start = time.perf_counter()
        while (elapsed := time.perf_counter() - start) < SHORT_CASE_SECONDS:
            search.short_cases()
        return search.tally.cases / elapsed


def beside_boofuzz(wanted):
    from benchmarks import boofuzz_peer

    elf = built("mps2-an385")
    ours, theirs = _seeded(partial(_short_cases, elf)), partial(boofuzz_peer.speed, elf, SHORT_CASE_SECONDS)
    compare([Comparison("Short cases", ours, "boofuzz, with the ELF in QEMU", theirs, 10, 30)], wanted)
