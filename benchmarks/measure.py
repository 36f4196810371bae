"""Figures with their spread, and tables of them."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

ROUNDS = 5


class NotRun(Exception):
    """A row lacks its peer. The text says how to supply it."""


@dataclass(frozen=True)
class Comparison:
    """Each side is called once a round, and returns a rate. The floor and the aim are ratios."""

    work: str
    ours: Callable[[], float]
    peer: str
    theirs: Callable[[], float]
    floor: float | None = None
    aim: float | None = None
    unit: str = "/s"


def compare(comparisons, wanted):
    """The two sides take turns, so that a busy moment hits both."""
    heading("Work", "Peer", "Ours", "Peer's", "Ratio", "Floor", "Aim")
    for each in comparisons:
        if not wanted(each.work):
            continue
        try:
            theirs, ours = zip(*((each.theirs(), each.ours()) for _ in range(ROUNDS)), strict=True)
        except NotRun as reason:
            row(each.work, each.peer, f"not run: {reason}", *[""] * 4)
            continue
        ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
        ratio = statistics.median(ratios)
        marks = (mark(goal, ratio >= goal) if goal else "" for goal in (each.floor, each.aim))
        rates = (figure(statistics.median(side)) + each.unit for side in (ours, theirs))
        row(each.work, each.peer, *rates, spread(ratios), *marks)


def rate(work, seconds=0.5, clock=time.perf_counter):
    """Calls of `work` a second, after one that is not timed."""
    work()
    start, calls = clock(), 0
    while (elapsed := clock() - start) < seconds:
        work()
        calls += 1
    return calls / elapsed


def cpu_rate(work, seconds=0.5):
    return rate(work, seconds, time.process_time)


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def figure(value):
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def spread(values):
    """The median, and then the least and the most."""
    return f"{figure(statistics.median(values))} ({figure(min(values))}-{figure(max(values))})"


def mark(goal, met):
    return f"{goal} met" if met else f"{goal} **missed**"


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
