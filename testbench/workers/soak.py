"""Holds devices under load, and says what changed over time."""

import json
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from testbench.workers.job import EpochResult, WorkerFailure
from testbench.workers.load import Load
from testbench.workers.pool import Pool

FORMAT_VERSION = 1
_DRIFT = 0.2  # of the median latency; less than that is a host's ordinary noise
_EPOCHS_FOR_DRIFT = 4
_SPARE_TIME = 20.0  # seconds, for an emulator's start or one piece on a slow line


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
    failure: WorkerFailure | None = None

    @property
    def errors(self) -> int:
        return sum(epoch.errors for epoch in self.epochs)

    @property
    def timeouts(self) -> int:
        return sum(epoch.timeouts for epoch in self.epochs)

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
        if self.errors or (self.memory is not None and self.memory.leaking):
            return 1
        return 0 if self.epochs else 2

    def as_dict(self) -> dict[str, Any]:
        parts = {"failure": self.failure, "drift": self.drift, "memory": self.memory}
        own = {"target": self.target, "epochs": [vars(epoch) for epoch in self.epochs]}
        return own | {name: part and asdict(part) for name, part in parts.items()}


@dataclass
class SoakResult:
    workers: list[WorkerReport]
    interrupted: bool = False

    @property
    def exit_status(self) -> int:
        # A device that got no load because another could not be opened does not hide that one's status.
        tried = [worker for worker in self.workers if worker.epochs or worker.failure]
        return max((worker.exit_status for worker in tried), default=2)

    def to_json(self, **about_the_run: str | None) -> str:
        document = {
            "format": "testbench-soak",
            "version": FORMAT_VERSION,
            **about_the_run,
            "interrupted": self.interrupted,
            "exit_status": self.exit_status,
            "workers": [worker.as_dict() for worker in self.workers],
        }
        return json.dumps(document, indent=2) + "\n"


def soak(loads: Sequence[Load], epochs: int, result: SoakResult, on_epoch: Callable[[int], None]) -> None:
    """Fill `result`, which has a report for each load. However this ends, it then holds all that ran.

    `on_epoch` gets each epoch's number. No load is applied unless every device could be opened.
    """
    # One step can wait for a handshake, the request that follows it, and its own reply.
    pool = Pool(loads, timeout=_SPARE_TIME + 3 * max(load.timeout for load in loads))

    def gather() -> None:
        for report, latest in zip(result.workers, pool.last_results, strict=False):
            if latest and (latest.count or latest.errors) and len(report.epochs) < pool.epoch:
                report.epochs.append(latest)
        for failure in pool.failures:
            result.workers[failure.worker].failure = failure

    try:
        with pool:
            ready = not pool.failures
            while ready and pool.epoch < epochs and len(pool.failures) < len(loads):
                pool.run_epoch()
                gather()
                on_epoch(pool.epoch)
    except KeyboardInterrupt:
        result.interrupted = True
    finally:
        gather()
