"""Holds devices under load, and says what changed over time."""

import json
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from testbench.campaign.job import EpochResult, Failure
from testbench.campaign.load import Load
from testbench.campaign.pool import Pool

FORMAT_VERSION = 1
_DRIFT = 0.2  # of the median latency; less than that is a host's ordinary noise
_EPOCHS_FOR_DRIFT = 4
_SPARE_PATIENCE = 20.0  # seconds, for an emulator's start or one piece on a slow line


@dataclass(frozen=True)
class Drift:
    """The median latency in the first and in the last third of the epochs."""

    early_us: float
    late_us: float
    drifted: bool  # by a fifth or more, and with no epoch of one third among those of the other


@dataclass(frozen=True)
class MemoryTrend:
    """From the end of the first epoch to the end of the last."""

    lost_bytes: int
    leaking: bool  # some went in the second half too, so it was no cache that filled once


@dataclass
class WorkerReport:
    target: str
    epochs: list[EpochResult] = field(default_factory=list)
    failure: Failure | None = None

    @property
    def errors(self) -> int:
        return sum(epoch.errors for epoch in self.epochs)

    @property
    def drift(self) -> Drift | None:
        medians = [epoch.median_us for epoch in self.epochs if epoch.median_us is not None]
        if len(medians) < _EPOCHS_FOR_DRIFT:
            return None
        third = max(2, len(medians) // 3)
        early, late = medians[:third], medians[-third:]
        before, after = statistics.median(early), statistics.median(late)
        apart = max(early) < min(late) or max(late) < min(early)
        return Drift(before, after, apart and abs(after - before) >= _DRIFT * before)

    @property
    def memory(self) -> MemoryTrend | None:
        free = [epoch.free_bytes for epoch in self.epochs if epoch.free_bytes is not None]
        free = free or [-epoch.heap_top for epoch in self.epochs if epoch.heap_top is not None]
        if len(free) < 2:
            return None
        lost = max(0, free[0] - free[-1])
        return MemoryTrend(lost, lost > 0 and free[-1] < free[(len(free) - 1) // 2])

    @property
    def exit_status(self) -> int:
        """Drift is no fault: the host's own load causes it as readily as the device does."""
        if self.failure:
            return self.failure.exit_status
        return int(self.errors > 0 or (self.memory is not None and self.memory.leaking))

    def as_dict(self) -> dict[str, Any]:
        trends = {"drift": self.drift, "memory": self.memory}
        return asdict(self) | {name: trend and asdict(trend) for name, trend in trends.items()}


@dataclass
class SoakResult:
    workers: list[WorkerReport]
    interrupted: bool = False

    @property
    def exit_status(self) -> int:
        return max(worker.exit_status for worker in self.workers)

    def to_json(self) -> str:
        document = {
            "format": "testbench-soak",
            "version": FORMAT_VERSION,
            "interrupted": self.interrupted,
            "exit_status": self.exit_status,
            "workers": [worker.as_dict() for worker in self.workers],
        }
        return json.dumps(document, indent=2) + "\n"


def soak(loads: Sequence[Load], epochs: int, on_epoch: Callable[[int, SoakResult], None]) -> SoakResult:
    """`on_epoch` gets each epoch's number and the result so far. Ctrl-C ends the run, and keeps the result.

    No load is applied unless every device could be opened.
    """
    result = SoakResult([WorkerReport(load.name) for load in loads])
    # One step can wait for a handshake, the request that follows it, and its own reply.
    pool = Pool(loads, patience=_SPARE_PATIENCE + 3 * max(load.timeout for load in loads))
    try:
        with pool:
            ready = not pool.failures
            while ready and pool.epoch < epochs and len(pool.failures) < len(loads):
                for report, outcome in zip(result.workers, pool.run_epoch(), strict=True):
                    if isinstance(outcome, Failure):
                        report.failure = outcome
                    else:
                        report.epochs.append(outcome)
                on_epoch(pool.epoch, result)
    except KeyboardInterrupt:
        result.interrupted = True
    for failure in pool.failures:
        result.workers[failure.worker].failure = failure
    return result
