"""Links that watch another link. They pass every byte on unchanged, whatever becomes of their output."""

import os
import sys
import threading
import time
from abc import abstractmethod
from pathlib import Path
from typing import TextIO

from testbench.links.base import Link, LinkWrapper
from testbench.trace.bare import BareListener
from testbench.trace.capture import CaptureWriter, Chunk, Mark
from testbench.trace.events import Direction, Event, Sink
from testbench.trace.listener import FramedListener
from testbench.trace.log import Guarded, Printer


class _Tap(LinkWrapper):
    def __init__(self, inner: Link) -> None:
        super().__init__(inner)
        self._start = time.perf_counter()
        self._lock = threading.RLock()  # one thread may read while another writes

    @abstractmethod
    def _note(self, direction: Direction, data: bytes, mark: Mark | None = None) -> None: ...

    def _now(self) -> float:
        return time.perf_counter() - self._start

    def read(self, timeout: float) -> bytes:
        if data := self.inner.read(timeout):
            with self._lock:
                self._note(Direction.TO_HOST, data)
        return data

    def write(self, data: bytes, timeout: float) -> int:
        with self._lock:  # held throughout, so that a reply is never noted before its request
            if taken := self.inner.write(data, timeout):
                self._note(Direction.TO_DEVICE, bytes(data[:taken]))
        return taken

    def reset(self) -> None:
        self.inner.reset()
        with self._lock:
            self._note(Direction.TO_DEVICE, b"", Mark.RESET)


class LoggingLink(_Tap):
    """Decodes and validates the traffic, and gives each event to every sink."""

    def __init__(self, inner: Link, *sinks: Sink) -> None:
        super().__init__(inner)
        self._sinks = [Guarded(sink, f"a log of {inner.traits.name}") for sink in sinks]
        traits = inner.traits
        self._listener = (
            FramedListener(self._emit) if traits.framed else BareListener(self._emit, traits.dialect)
        )

    def _emit(self, event: Event) -> None:
        for sink in self._sinks:
            sink(event)

    def _note(self, direction: Direction, data: bytes, mark: Mark | None = None) -> None:
        if mark:
            self._listener.reset(self._now())
        else:
            self._listener.feed(direction, data, self._now())

    def finish(self) -> None:
        """Report cut frames, unanswered requests and leaks now, each once. The link stays open."""
        with self._lock:
            self._listener.finish(self._now())

    def close(self) -> None:
        try:
            self.finish()
        finally:
            self.inner.close()


class RecordingLink(_Tap):
    """Keeps the traffic in a capture file, which `testbench decode` reads."""

    def __init__(self, inner: Link, path: str | os.PathLike[str]) -> None:
        super().__init__(inner)
        self._capture = CaptureWriter(Path(path), inner.traits.name)
        self._write = Guarded(self._capture.write, f"the capture {path}")

    def _note(self, direction: Direction, data: bytes, mark: Mark | None = None) -> None:
        self._write(Chunk(direction, data, self._now(), mark))

    def close(self) -> None:
        try:
            self.inner.close()
        finally:
            self._capture.close()


def watch(link: Link, log: bool | TextIO = False, record: str | os.PathLike[str] | None = None) -> Link:
    """`link`, logged to a stream (True is standard error) and recorded to a file, as far as asked."""
    if record:
        link = RecordingLink(link, record)
    if log:
        link = LoggingLink(link, Printer(sys.stderr if log is True else log))
    return link
