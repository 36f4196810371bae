"""The parent's end: a process for each job, and a barrier between epochs."""

import ctypes
import multiprocessing
import pickle
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Literal, Self

from testbench.links.signals import ENDING_SIGNALS
from testbench.workers import messages, reaper, worker
from testbench.workers.job import EpochResult, Job, WorkerFailure
from testbench.workers.messages import BadMessage, Type

__all__ = ["EpochResult", "Job", "Pool", "WorkerFailure"]

_SPAWN = multiprocessing.get_context("spawn")
_TICK = 0.1  # seconds between looks at the heartbeats
_START_UP = 60.0  # seconds that Python may take to start and to import a job, on a busy machine
_EXIT = 5.0  # seconds from a closed pipe to the end of its process
_HURRY = 4.0  # seconds that workers get to close when the parent is ending early


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A process started in here inherits the block, so a signal cannot catch it before it is set up."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # its start would lift the block
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start(main: Callable[..., None], **arguments: Any) -> tuple[BaseProcess, Connection]:
    ours, theirs = _SPAWN.Pipe()
    with theirs:
        process = _SPAWN.Process(target=main, kwargs={"pipe": theirs, **arguments}, daemon=True)
        process.start()
    return process, ours


class _Worker:
    """What the parent knows of one worker."""

    def __init__(self, index: int, job: Job) -> None:
        self.index, self.name = index, job.name
        self._beats = _SPAWN.RawValue(ctypes.c_uint32)
        self._seen_beats, self._silence = 0, 0.0
        self.process, self.pipe = _start(
            worker.work, index=index, pickled_job=pickle.dumps(job), beats=self._beats
        )
        self.epoch = 0
        self.result: EpochResult | None = None
        self.failure: WorkerFailure | None = None
        self.busy = True  # it has yet to report the end of an epoch
        self.stopping = False  # it is closing its job, by order or after an error
        self.closed = False
        self.gone = False

    def _send(self, frame: bytes) -> None:
        self._silence = 0.0
        with suppress(OSError):  # it has died, and the next read says how
            self.pipe.send_bytes(frame)

    def start_epoch(self, epoch: int) -> None:
        self.epoch, self.result, self.busy = epoch, None, True
        self._send(messages.encode(Type.EPOCH_START, epoch=epoch))

    def stop(self) -> None:
        self.stopping = True
        self._send(messages.encode(Type.INTERRUPT))

    def fail(self, kind: Literal["killed", "stuck", "error"], text: str, status: int = 2) -> None:
        self.failure = self.failure or WorkerFailure(self.index, self.name, self.epoch, kind, text, status)

    def take(self, kind: Type, payload: Any) -> None:
        if kind is Type.ERROR:
            self.fail("error", payload.msg, payload.rc)
            self.stopping, self._silence = True, 0.0
        elif kind is Type.INTERRUPT:
            self.closed = self.stopping
        elif not self.busy or (payload.pipeline, payload.epoch) != (self.index, self.epoch):
            raise BadMessage(
                f"{kind.name} of worker {payload.pipeline}, epoch {payload.epoch}, is out of turn"
            )
        elif kind is Type.EPOCH_RESULT:
            if self.result:
                raise BadMessage("a second result came for one epoch")
            self.result = messages.result_in(payload)
        elif self.epoch and not self.result:
            raise BadMessage("the epoch ended with no result")
        else:
            self.busy = False

    def note_exit(self) -> None:
        self.process.join(_EXIT)
        code = self.process.exitcode
        if code is not None and code < 0:
            self.fail("killed", f"the worker was killed by signal {-code} ({signal.strsignal(-code)})")
        elif not self.closed:
            self.fail("killed", f"the worker left without a word, with status {code}")

    def is_stuck(self, waited: float, timeout: float) -> bool:
        beats = self._beats.value
        # A worker that has been told to stop has to leave; a heartbeat is no longer enough.
        self._silence = 0.0 if beats != self._seen_beats and not self.stopping else self._silence + waited
        self._seen_beats = beats
        return self._silence > (timeout if beats else max(timeout, _START_UP))


class Pool:
    """Runs each job in a process of its own. Entering waits until every job is open, or has failed.

    A worker is stuck, and is killed, when its job has spent `timeout` seconds in `open`, in `close`, or
    without calling `alive`. The others go on.
    """

    def __init__(self, jobs: Sequence[Job], timeout: float = 30.0) -> None:
        self._jobs = jobs
        self._timeout = timeout
        self._workers: list[_Worker] = []
        self.epoch = 0

    @property
    def failures(self) -> list[WorkerFailure]:
        """All so far. After the pool's block has ended, those of `close` are here too."""
        return [each.failure for each in self._workers if each.failure]

    @property
    def last_results(self) -> list[EpochResult | None]:
        """What each job has sent for the latest epoch, though it failed then or the epoch was cut short."""
        return [each.result if each.epoch == self.epoch else None for each in self._workers]

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            with _interrupts_held():
                stack.callback(self._release)
                for index, job in enumerate(self._jobs):
                    self._workers.append(_Worker(index, job))
                process, self._reaper = _start(reaper.watch, pids=[w.process.pid for w in self._workers])
                stack.push(lambda error, *_: self._close(process, hurried=error is not None))
            self._wait()
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *exc_info: Any) -> None:
        self._exit.__exit__(*exc_info)

    def run_epoch(self) -> list[EpochResult | WorkerFailure]:
        """Run the next epoch on all workers at once. One outcome for each job, in order; a failure stays."""
        self.start_epoch()
        self._wait()
        return [outcome for each in self._workers if (outcome := each.failure or each.result)]

    def start_epoch(self) -> None:
        """Like `run_epoch`, for a caller that looks on meanwhile, and so must call `is_running` often."""
        self.epoch += 1
        for each in self._workers:
            if not each.failure:
                each.start_epoch(self.epoch)

    def is_running(self, wait: float) -> bool:
        """Whether some worker is still in its epoch after about so many seconds."""
        self._wait(wait)
        return bool(self._owing())

    def _owing(self) -> list[_Worker]:
        return [each for each in self._workers if not each.gone and (each.busy or each.stopping)]

    def _wait(self, limit: float = float("inf")) -> None:
        last = start = time.monotonic()
        while owing := self._owing():
            if last - start > limit:
                break
            ready = wait([each.pipe for each in owing], _TICK)
            now = time.monotonic()
            waited, last = min(now - last, 5 * _TICK), now  # time spent suspended by Ctrl-Z does not count
            for each in owing:
                # A process that it forked can hold its pipe open after it has died.
                if each.pipe in ready or not each.process.is_alive():
                    self._read(each)
                elif each.is_stuck(waited, self._timeout):
                    doing = "did not close" if each.stopping else "gave no sign of life"
                    each.fail("stuck", f"the worker {doing} in {self._timeout:g} s, and was killed")
                    self._end(each)
        self._consult_reaper()

    def _read(self, each: _Worker) -> None:
        try:
            if not each.pipe.poll():
                raise EOFError
            each.take(*messages.receive(each.pipe, messages.TO_PARENT))
        except (EOFError, OSError):
            each.note_exit()
            self._end(each)
        except BadMessage as error:
            each.fail("error", str(error))
            self._end(each)

    def _end(self, each: _Worker) -> None:
        self._consult_reaper()  # while it can still see who the worker's children are
        each.process.kill()
        each.process.join()
        each.gone = True

    def _consult_reaper(self) -> None:
        with suppress(EOFError, OSError):
            self._reaper.send_bytes(b"look")
            if self._reaper.poll(_START_UP):
                self._reaper.recv_bytes()

    def _close(self, reaper_process: BaseProcess, hurried: bool) -> None:
        try:
            for each in self._workers:
                if not each.gone:
                    each.stop()
            # A worker that waits for a hung device hears the order only after its timeout.
            self._wait(_HURRY if hurried else float("inf"))
        finally:  # a second Ctrl-C waits for nobody
            for each in self._workers:
                if not each.gone:
                    self._end(each)
            self._reaper.close()
            reaper_process.join(_EXIT)

    def _release(self) -> None:
        for each in self._workers:
            each.process.kill()  # only if the pool could not be started does one still run
            each.process.join()
            each.pipe.close()
