"""Figures with their spread, and tables of them."""

import statistics
import time


def rate(work, seconds=1.0):
    """Calls of `work` a second."""
    work()
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        work()
        calls += 1
    return calls / elapsed


def _figure(value):
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def spread(values, unit=""):
    """The median, and then the least and the most."""
    return f"{_figure(statistics.median(values))}{unit} ({_figure(min(values))}-{_figure(max(values))})"


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
