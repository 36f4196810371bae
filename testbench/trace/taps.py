"""Links that watch another link. They pass every byte on unchanged, whatever becomes of their output."""

import os
import sys
import threading
from abc import abstractmethod
from pathlib import Path
from typing import Any, TextIO

from testbench.links.base import Link, LinkWrapper, protocol_of
from testbench.trace.capture import CaptureWriter, Chunk, Mark
from testbench.trace.clock import Clock
from testbench.trace.events import Event, Sink
from testbench.trace.log import SafeSink, printer
from testbench.trace.protocol import TraceProtocol
from testbench.wire.frames import Direction

_TO_DEVICE, _TO_HOST = Direction.TO_DEVICE, Direction.TO_HOST  # looking a member up in its enum is slow


class _Tap(LinkWrapper):
    def __init__(self, inner: Link, title: str) -> None:
        super().__init__(inner)
        self._clock = Clock(inner)
        self._lock = threading.RLock()  # one thread may read while another writes
        self._notes = SafeSink(self._note, title)

    @property
    def failure(self) -> str:
        """Why it has stopped watching the traffic; empty while it works."""
        return self._notes.failure

    @abstractmethod
    def _note(self, direction: Direction, data: bytes, now: float, mark: Mark | None) -> None:
        """With no data and no mark, a read has found nothing."""

    def _now(self) -> float:
        with self._lock:
            return self._clock.now()

    def _saw(
        self, direction: Direction, data: bytes, when: float | None = None, mark: Mark | None = None
    ) -> None:
        with self._lock:
            self._notes.call(direction, data, self._clock.now() if when is None else when, mark)

    def read(self, timeout: float) -> bytes:
        data = self.inner.read(timeout)
        self._saw(_TO_HOST, data)
        return data

    def write(self, data: bytes, timeout: float) -> int:
        begun = self._now()  # the simulator runs the request inside the write
        if taken := self.inner.write(data, timeout):
            self._saw(_TO_DEVICE, bytes(data[:taken]), begun)
        return taken

    def reset(self) -> None:
        self._now()  # an emulator's time until here would be lost with its state
        self.inner.reset()
        self._saw(_TO_DEVICE, b"", mark=Mark.RESET)

    def restore(self, snapshot: Any) -> None:
        with self._lock:
            self._clock.now()
            self.inner.restore(snapshot)
            self._clock.skip()


class LoggingLink(_Tap):
    """Decodes and validates the traffic of a link, which it passes on unchanged.

    Args:
        inner: The link to wrap. Closing this one closes it.
        *sinks: Functions that get each event, such as a `WireLog`. One that raises gets no more.
    """

    def __init__(self, inner: Link, *sinks: Sink) -> None:
        traits = inner.traits
        super().__init__(inner, f"the listener on {traits.name}")
        self._sinks = [SafeSink(sink, f"a log of {traits.name}").call for sink in sinks]
        emit = self._sinks[0] if len(sinks) == 1 else self._emit
        self._listener = TraceProtocol.of(protocol_of(inner)).listener(emit, traits.framed, traits.dialect)

    def _emit(self, event: Event) -> None:
        for sink in self._sinks:
            sink(event)

    def _note(self, direction: Direction, data: bytes, now: float, mark: Mark | None) -> None:
        if mark:
            self._listener.reset(now)
        elif data:
            self._listener.feed(direction, data, now)
        else:
            self._listener.silence(now)

    def finish(self) -> None:
        """Report cut frames, unanswered requests and leaks now, each once. The link stays open."""
        with self._lock:
            self._listener.finish(self._clock.now())

    def close(self) -> None:
        try:
            self.finish()
        finally:
            self.inner.close()


class RecordingLink(_Tap):
    """Keeps the traffic of a link in a capture, which `testbench decode` reads.

    Args:
        inner: The link to wrap. Closing this one closes it.
        path: The capture file to write.

    Raises:
        UsageError: The file cannot be written.
    """

    def __init__(self, inner: Link, path: str | os.PathLike[str]) -> None:
        super().__init__(inner, f"the capture {path}")
        self._capture = CaptureWriter(Path(path), inner.traits.name, inner.traits.protocol)

    def _note(self, direction: Direction, data: bytes, now: float, mark: Mark | None) -> None:
        if data or mark:
            self._capture.write(Chunk(direction, data, now, mark))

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
        link = LoggingLink(link, printer(sys.stderr if log is True else log))
    return link
