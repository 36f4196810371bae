"""A process that outlives the parent and the workers, and ends whatever they leave behind.

Neither can do that itself: either may be killed, a worker may be stuck in native code, and an emulator runs
in a session of its own. A process forgets who started it once that one has died, so the reaper keeps notes.
"""

import os
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection

import psutil

from testbench.workers.worker import leave_signals_to_parent

_INTERVAL = 0.2  # seconds between looks
_GRACE = 3.0  # seconds that orphaned workers get to close their jobs


def _running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class _Family:
    """A worker and its descendants. psutil tells them from newer processes with the same ids."""

    def __init__(self, pid: int) -> None:
        self.worker = psutil.Process(pid)
        self._members = {self.worker}

    def look(self) -> None:
        self._members = set(filter(_running, self._members))
        if self.worker in self._members:
            self._note_children(self.worker)
        else:
            self.end()

    def _note_children(self, process: psutil.Process) -> None:
        with suppress(psutil.Error):
            self._members.update(process.children(recursive=True))

    def end(self) -> None:
        for process in list(self._members):
            self._note_children(process)
        for process in self._members:
            with suppress(psutil.Error):
                process.kill()


def watch(pids: list[int], pipe: Connection) -> None:
    """The main function of the reaper. Any message asks for a look at once, and is answered after it."""
    leave_signals_to_parent()
    if sys.platform != "win32":
        os.setsid()  # out of reach of a signal to the parent's whole group
    families = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            families.append(_Family(pid))

    with suppress(EOFError, OSError):
        while True:
            asked = pipe.poll(_INTERVAL) and pipe.recv_bytes()
            for family in families:
                family.look()
            if asked:
                pipe.send_bytes(asked)

    deadline = time.monotonic() + _GRACE
    while any(_running(family.worker) for family in families) and time.monotonic() < deadline:
        for family in families:
            family.look()
        time.sleep(_INTERVAL)
    for family in families:
        family.end()
