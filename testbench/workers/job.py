"""What a worker does, and what comes of it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, Protocol, Self, runtime_checkable


@dataclass(frozen=True)
class EpochResult:
    """One worker's epoch. Times are whole microseconds; with no samples, the latencies are None."""

    count: int = 0
    elapsed_us: int = 0
    min_us: int | None = None
    max_us: int | None = None
    mean_us: int | None = None
    median_us: int | None = None
    p99_us: int | None = None
    errors: int = 0
    timeouts: int = 0  # among the errors
    first_error: str = ""
    bytes_moved: int = 0
    free_bytes: int | None = None  # the largest block that the device could give
    heap_top: int | None = None  # the highest address that it has given, where that cannot be asked

    @classmethod
    def of(
        cls, latencies: Iterable[float], elapsed: float, *, first_error: str = "", **counts: int | None
    ) -> Self:
        """From times in seconds. `counts` are other fields, such as `errors`."""
        ordered = sorted(latencies)
        times = {"elapsed_us": elapsed}
        if size := len(ordered):
            times |= {
                "min_us": ordered[0],
                "max_us": ordered[-1],
                "mean_us": math.fsum(ordered) / size,
                "median_us": ordered[size // 2],
                "p99_us": ordered[math.ceil(size * 99 / 100) - 1],
            }
        numbers = {name: round(seconds * 1e6) for name, seconds in times.items()} | counts
        return cls(count=size, first_error=first_error, **numbers)  # type: ignore[arg-type]

    @property
    def throughput(self) -> float:
        """Bytes a second."""
        return self.bytes_moved * 1e6 / self.elapsed_us if self.elapsed_us else 0.0


@dataclass(frozen=True)
class WorkerFailure:
    """Why a worker is out of the run. Epoch 0 is its start-up."""

    worker: int  # its job's position in the pool
    name: str
    epoch: int
    kind: Literal["killed", "stuck", "error"]
    text: str
    exit_status: int = 2

    def __str__(self) -> str:
        return f"{self.name}, {f'in epoch {self.epoch}' if self.epoch else 'at start-up'}: {self.text}"


@runtime_checkable
class KeepsTally(Protocol):
    """A job that can say what an epoch had done when an error or the order to stop cut it short."""

    def tally(self) -> EpochResult: ...


class Job(Protocol):
    """It is pickled, and its methods run in the worker. `close` runs only if `open` has returned."""

    @property
    def name(self) -> str: ...

    def open(self) -> None: ...

    def run_epoch(self, epoch: int, alive: Callable[[], None]) -> EpochResult:
        """Epochs count from 1. Call `alive` often: it is the heartbeat, and raises at the order to stop."""

    def close(self) -> None: ...
