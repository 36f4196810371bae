"""The worker's end of the conversation."""

import ctypes
import pickle
import queue
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from testbench.errors import Error
from testbench.links.signals import ENDING_SIGNALS
from testbench.workers import messages
from testbench.workers.job import Job, KeepsTally
from testbench.workers.messages import BadMessage, Type


class Stopped(BaseException):
    """Raised by `alive`. It is no Exception, so that a job's own handlers let it pass."""


class _Parent:
    """Listens in a thread, so that a heartbeat costs no system call."""

    def __init__(self, pipe: Connection, beats: ctypes.c_uint32) -> None:
        self._pipe = pipe
        self._beats = beats
        self._starts: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._stop: BaseException | None = None
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        try:
            while (message := messages.receive(self._pipe, messages.TO_WORKER))[0] is Type.EPOCH_START:
                self._starts.put(message[1].epoch)
            self._stop = Stopped()
        except EOFError:
            self._stop = Stopped()
        except BadMessage as error:
            self._stop = error
        self._starts.put(0)

    def alive(self) -> None:
        self._beats.value += 1
        if self._stop:
            raise self._stop

    def next_epoch(self) -> int:
        epoch = self._starts.get()
        self.alive()
        return epoch

    def send(self, frame: bytes) -> None:
        with suppress(OSError):  # the parent has gone, which the listener sees too
            self._pipe.send_bytes(frame)

    def report(self, error: Exception) -> None:
        text = str(error) if isinstance(error, Error | OSError) else traceback.format_exc().rstrip()
        status = error.exit_status if isinstance(error, Error) else Error.exit_status
        self.send(messages.encode(Type.ERROR, rc=status, msg=text))


def leave_signals_to_parent() -> None:
    """A terminal or a CI system signals the whole group, and the parent then stops its workers in order."""
    for number in ENDING_SIGNALS:
        signal.signal(number, lambda *_: None)  # a device's process would inherit SIG_IGN
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDING_SIGNALS)


def work(index: int, pickled_job: bytes, pipe: Connection, beats: ctypes.c_uint32) -> None:
    """The main function of a worker process."""
    leave_signals_to_parent()
    parent = _Parent(pipe, beats)
    try:
        job: Job = pickle.loads(pickled_job)
        parent.alive()
        job.open()
        try:
            _run_epochs(index, job, parent)
        except Stopped:
            pass
        except Exception as error:
            parent.report(error)  # before `close`, which may fail or hang in its turn
            return
        finally:
            job.close()
    except Stopped:
        pass
    except Exception as error:
        parent.report(error)
        return
    parent.send(messages.encode(Type.INTERRUPT))


def _run_epochs(index: int, job: Job, parent: _Parent) -> None:
    epoch = 0
    while True:
        parent.send(messages.encode(Type.EPOCH_END, pipeline=index, epoch=epoch))
        epoch = parent.next_epoch()
        try:
            result = job.run_epoch(epoch, parent.alive)
        except BaseException:
            if isinstance(job, KeepsTally):
                parent.send(messages.encode_result(index, epoch, job.tally()))
            raise
        parent.send(messages.encode_result(index, epoch, result))
