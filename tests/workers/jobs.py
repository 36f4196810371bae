"""Jobs that misbehave on order. Workers import them from here."""

import ctypes
import gc
import os
import signal
import sys
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from testbench.errors import DeviceTimeout, UsageError
from testbench.links.transports.process import ProcessLink
from testbench.workers.pool import EpochResult, Pool


@dataclass
class Scripted:
    """Does `deed` in epoch `when`; -1 is `close`, and 0 is `open`. It leaves notes in `folder`."""

    name: str
    folder: Path
    deed: str = "nothing"
    when: int = 1
    child: bool = False  # start a process that ignores the end of its input, as QEMU does

    def note(self, what, text=""):
        scratch = self.folder / f"{self.name}.tmp"
        scratch.write_text(str(text))
        scratch.replace(self.folder / f"{self.name}.{what}")

    def open(self):
        if self.child:
            self.link = ProcessLink(["sleep", "300"], "child")
        self.act(0, None)
        self.note("opened", os.getpid())

    def run_epoch(self, epoch, alive):
        self.note("running", " ".join(sorted(path.stem for path in self.folder.glob("*.opened"))))
        self.act(epoch, alive)
        return EpochResult.of([epoch], 1, errors=len(self.name))

    def close(self):
        self.act(-1, None)
        self.note("closed")

    def act(self, moment, alive):
        if moment != self.when:
            return
        match self.deed:
            case "die":
                os.kill(os.getpid(), signal.SIGKILL)
            case "exit":
                os._exit(0)
            case "hang":
                ctypes.PyDLL(None).sleep(300)  # with the interpreter's lock held
            case "dawdle":
                time.sleep(0.5)
            case "toil":
                for _ in range(400):
                    alive()
                    time.sleep(0.01)
            case "spin":
                while True:
                    alive()
                    time.sleep(0.01)
            case "refuse":
                raise UsageError("no such target")
            case "rant":
                raise DeviceTimeout("cause " + "é" * 5000 + " place")
            case "crash":
                raise KeyError("a bug of ours")
            case bytes():
                next(each for each in gc.get_objects() if isinstance(each, Connection)).send_bytes(self.deed)


def parent(folder, *deeds):
    """The main function of a parent that a test will signal."""
    try:
        with Pool([Scripted(deed, Path(folder), deed, child=True) for deed in deeds], timeout=200) as pool:
            pool.run_epoch()
    except KeyboardInterrupt:
        print("failures:", pool.failures)
        sys.exit(130)
