"""How the tests run a search, and a finding that several of them replay."""

from testbench.fuzz.case import Action
from testbench.fuzz.case_runner import CaseRunner
from testbench.fuzz.findings import Finding
from testbench.fuzz.fuzzer import Fuzzer, Plan
from testbench.protocols.minrpc.checks.requests import allocation, upload
from testbench.protocols.minrpc.fuzz.placeholders import BLOCKS, number
from testbench.protocols.minrpc.wire.classic import CLASSIC

SEEDS = range(5)


def on(link, **options):
    return CaseRunner(link, timeout=5, **options)


def fuzz(runner, out, cases, seed="0", until=lambda fuzzer: False, **plan):
    """Runs so many cases, or fewer if `until` holds sooner."""
    fuzzer = Fuzzer(runner, Plan(out, **plan), str(seed))
    fuzzer.inherit()
    while fuzzer.cases < cases and not until(fuzzer):
        fuzzer.step(lambda: True)
    return fuzzer


def has_finding(fuzzer):
    return bool(fuzzer.discoveries)


def first_success(search, succeeded=has_finding):
    """What `search(seed)` returns for the first seed with which it succeeds.

    One seed may miss a bug, and any change to the order of the random draws changes which one does. How often
    a search succeeds is for the benchmarks to measure.
    """
    for seed in SEEDS:
        if succeeded(result := search(seed)):
            return result
    raise AssertionError(f"the search succeeded with none of {len(SEEDS)} seeds")


def action(packet, binds=""):
    return Action(CLASSIC.encode(packet), binds)


NEEDS_4K = Finding(
    (
        action(allocation(4096), BLOCKS[0]),
        action(upload(number(BLOCKS[0]), b"12345678")),
        action(upload(number(BLOCKS[0]), b"abcd", offset=4)),
    ),
    "ignored offset",
)
