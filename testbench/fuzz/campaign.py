"""Fuzzers in worker processes, and what the parent knows of them.

Cases pass between workers as corpus files. A worker's whole search is one epoch of the pool, so none waits
for another. Now and then it leaves its progress in a scratch folder, where the parent looks.
"""

import io
import pickle
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from testbench.checks.observed import Observed
from testbench.errors import UsageError
from testbench.files import write_atomically
from testbench.fuzz.case_runner import CaseRunner
from testbench.fuzz.cause import Identity
from testbench.fuzz.fuzzer import Discovery, Fuzzer, Plan
from testbench.targets.target import Target
from testbench.wire.loader import load_protocol
from testbench.wire.protocol import WireProtocol
from testbench.workers.job import EpochResult, WorkerFailure
from testbench.workers.pool import Pool

_INTERVAL = 0.5  # seconds between a worker's reports, and between the parent's looks at them
_SHRINK_GRACE = 20  # seconds past the campaign's end in which a last finding is still shrunk


@dataclass(frozen=True)
class FuzzSettings:
    target: Target
    plan: Plan
    seed: int
    timeout: float
    seconds: float | None = None
    cases: int | None = None
    workers: int = 1
    unsafe: bool = False
    against: Target | None = None


@dataclass
class Progress:
    """Of one worker, or summed over all."""

    cases: int = 0
    seconds: float = 0.0
    corpus: int = 0
    coverage: Any = None  # an emulator's
    discoveries: dict[str, Discovery] = field(default_factory=dict)
    found_at: dict[str, float] = field(default_factory=dict)  # seconds, by cause
    warnings: Counter[str] = field(default_factory=Counter)
    unrepeated: int = 0
    done: bool = False
    buffer: int | None = None  # the size that the device advertises
    unsupported: Counter[str] = field(default_factory=Counter)
    assumptions: tuple[str, ...] = ()  # an emulator's
    calls: Counter[tuple[str, bool]] = field(default_factory=Counter)  # as `RequestSender.calls`
    short_cases: int = 0
    boot: Any = None  # the part of `coverage` that came before the first request
    boot_assumptions: tuple[str, ...] = ()  # likewise, of `assumptions`
    observed: Observed = field(default_factory=Observed)
    doubt: str = ""  # as `RequestSender.doubt`


def _pickled(progress: Progress) -> bytes:
    """Without the protocol, which may hold any object or be a user's class. The parent has its own."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            return "protocol" if isinstance(value, WireProtocol) else None

    stream = io.BytesIO()
    Pickler(stream).dump(progress)
    return stream.getvalue()


def _unpickled(data: bytes, protocol: WireProtocol) -> Progress:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: object) -> WireProtocol:
            return protocol

    progress: Progress = Unpickler(io.BytesIO(data)).load()
    return progress


class _FuzzJob:
    def __init__(self, settings: FuzzSettings, index: int, scratch: Path) -> None:
        self.name = f"worker {index + 1}"
        self.progress_file = scratch / f"{index}.pickle"
        self._settings, self._index = settings, index

    def open(self) -> None:
        settings, index = self._settings, self._index
        with ExitStack() as stack:
            runners: list[CaseRunner] = []
            for target in filter(None, (settings.target, settings.against)):
                link = stack.enter_context(target.open())
                if settings.workers > 1 and not link.traits.disposable:
                    raise UsageError(f"{target.text} is one device, which only one worker can have")
                if not runners:
                    self._boot = link.emulator.coverage() if link.emulator else None
                    self._boot_assumptions = link.emulator.assumptions() if link.emulator else ()
                runners.append(CaseRunner(link, settings.timeout, settings.unsafe, settings.plan.may_call))
                for name in settings.plan.may_call:
                    runners[-1].require(name)
            runner = runners[0].grammar.pair(*runners) if settings.against else runners[0]
            self._fuzzer = Fuzzer(runner, settings.plan, f"{settings.seed}/{index}")
            self._fuzzer.inherit()
            settings.plan.findings.mkdir(parents=True, exist_ok=True)
            self._links = stack.pop_all()
        self._quota = None if settings.cases is None else len(range(index, settings.cases, settings.workers))
        self._found_at: dict[str, float] = {}
        self._start: float | None = None

    def _elapsed(self) -> float:
        self._start = self._start or time.monotonic()
        return time.monotonic() - self._start

    def _is_done(self) -> bool:
        seconds = self._settings.seconds
        out_of_cases = self._quota is not None and self._fuzzer.cases >= self._quota
        return out_of_cases or (seconds is not None and self._elapsed() >= seconds)

    def run_epoch(self, epoch: int, alive: Callable[[], None]) -> EpochResult:
        while not self._is_done():
            self._search(self._elapsed() + _INTERVAL, alive)
        self._publish()  # one with no share of the cases has not yet
        return EpochResult(count=self._fuzzer.cases, elapsed_us=round(self._elapsed() * 1e6))

    def _search(self, until: float, alive: Callable[[], None]) -> None:
        fuzzer = self._fuzzer

        def may_go_on() -> bool:
            alive()
            return self._elapsed() < (self._settings.seconds or float("inf")) + _SHRINK_GRACE

        if self._settings.workers > 1:
            fuzzer.inherit()
        try:
            while not self._is_done() and self._elapsed() < until:
                alive()
                fuzzer.step(may_go_on)
                for cause in fuzzer.discoveries.keys() - self._found_at.keys():
                    self._found_at[cause] = self._elapsed()
        finally:
            self._publish()

    def _publish(self) -> None:
        fuzzer, emulator = self._fuzzer, self._fuzzer.runner.rig.link.emulator
        progress = Progress(
            fuzzer.cases,
            self._elapsed(),
            fuzzer.corpus_files,
            emulator.coverage() if emulator else None,
            fuzzer.discoveries,
            {cause: self._found_at.get(cause, self._elapsed()) for cause in fuzzer.discoveries},
            fuzzer.warnings,
            fuzzer.unrepeated,
            self._is_done(),
            fuzzer.runner.rig.capacity.advertised,
            fuzzer.unsupported,
            emulator.assumptions(ever=True) if emulator else (),
            fuzzer.runner.sender.calls,
            fuzzer.short_cases,
            self._boot,
            self._boot_assumptions,
            fuzzer.runner.rig.observed,
            fuzzer.runner.sender.doubt() if fuzzer.cases else "",
        )
        write_atomically(self.progress_file, _pickled(progress))

    def close(self) -> None:
        self._links.close()


def _total(parts: dict[int, Progress], before: dict[str, Discovery]) -> Progress:
    total = Progress(discoveries=dict(before), found_at=dict.fromkeys(before, 0.0))
    for part in parts.values():
        total.cases += part.cases
        total.short_cases += part.short_cases
        total.seconds, total.corpus = max(total.seconds, part.seconds), max(total.corpus, part.corpus)
        total.coverage = part.coverage if total.coverage is None else total.coverage | part.coverage
        total.boot = part.boot if total.boot is None else total.boot | part.boot
        total.discoveries = part.discoveries | total.discoveries
        total.found_at = part.found_at | total.found_at
        total.warnings += part.warnings
        total.buffer = part.buffer
        total.unrepeated += part.unrepeated
        total.unsupported += part.unsupported
        total.calls += part.calls
        total.assumptions = tuple(dict.fromkeys(total.assumptions + part.assumptions))
        total.boot_assumptions = part.boot_assumptions
        total.doubt = total.doubt or part.doubt
        total.observed |= part.observed
    return total


class Campaign:
    def __init__(self, settings: FuzzSettings) -> None:
        self.settings = settings
        self.progress = Progress()
        self.history: list[tuple[float, int, int]] = []  # seconds, cases and blocks, whenever coverage rose
        self.failures: list[WorkerFailure] = []  # of workers
        self._protocol = load_protocol(settings.target.protocol)
        self._before: dict[str, Discovery] = {}

    def accept(self, known: frozenset[Identity]) -> None:
        """Before the search: such failures are no findings."""
        self.settings = replace(self.settings, plan=replace(self.settings.plan, accepted=known))

    def add(self, discovery: Discovery) -> None:
        """Before the search: a finding that was made in another way."""
        if self._before.setdefault(discovery.finding.cause, discovery) is discovery:
            discovery.finding.write(self.settings.plan.findings)

    def epochs(self) -> Generator[Progress, None, None]:
        """Yields now and then. However it ends, Ctrl-C included, `progress` has all that was found."""
        settings = self.settings
        with tempfile.TemporaryDirectory(prefix="testbench-") as scratch:  # only this user can write there
            jobs = [_FuzzJob(settings, index, Path(scratch)) for index in range(settings.workers)]
            timeout = 120 + 60 * settings.timeout  # a case can meet many timeouts and a reset
            pool = Pool(jobs, timeout=timeout)
            try:
                with pool:
                    pool.start_epoch()
                    is_running = True
                    while is_running:
                        is_running = pool.is_running(_INTERVAL)
                        self._gather(jobs, pool)
                        yield self.progress
            finally:
                self._drop_duplicates(self._gather(jobs, pool).values())

    def _drop_duplicates(self, parts: Iterable[Progress]) -> None:
        """Each worker has written its own file for a cause. The one that is reported stays."""
        folder = self.settings.plan.findings
        found = [discovery.finding for part in parts for discovery in part.discoveries.values()]
        for finding in found:
            reported = self.progress.discoveries[finding.cause].finding
            # It is written again, as another worker may have had the same file, and replaced it.
            if finding is not reported and reported.write(folder).name != finding.file_name:
                (folder / finding.file_name).unlink(missing_ok=True)

    def _gather(self, jobs: list[_FuzzJob], pool: Pool) -> dict[int, Progress]:
        """Returns the progress of each worker that has told any."""
        self.failures = pool.failures
        parts = {
            index: _unpickled(job.progress_file.read_bytes(), self._protocol)
            for index, job in enumerate(jobs)
            if job.progress_file.exists()
        }
        progress = self.progress = _total(parts, self._before)
        ended = {failure.worker for failure in self.failures} | {at for at in parts if parts[at].done}
        progress.done = len(ended) == len(jobs)
        if progress.coverage and (not self.history or self.history[-1][2] < len(progress.coverage)):
            self.history.append((progress.seconds, progress.cases, len(progress.coverage)))
        return parts
