"""Sinks: where events go."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TextIO, TypeVar, TypeVarTuple

from testbench.trace.events import Event, LogEvent, ReplyEvent, RequestEvent, Sink, Violation
from testbench.trace.lines import text_line

Args = TypeVarTuple("Args")
E = TypeVar("E", bound=Event)


class WireLog:
    """A sink for `LoggingLink` that keeps every event in `events`, for a test to assert on."""

    def __init__(self) -> None:
        self.events: list[Event] = []

    def __call__(self, event: Event) -> None:
        """Keep one more `event`."""
        self.events.append(event)

    def _all(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def violations(self) -> list[Violation]:
        """The places where the traffic broke the protocol."""
        return self._all(Violation)

    @property
    def requests(self) -> list[RequestEvent]:
        """The requests that the host sent."""
        return self._all(RequestEvent)

    @property
    def replies(self) -> list[ReplyEvent]:
        """The replies that the device sent."""
        return self._all(ReplyEvent)

    @property
    def logs(self) -> list[str]:
        """The lines that the device logged."""
        return [event.text for event in self._all(LogEvent)]

    def text(self, last: int | None = None) -> str:
        """Return the log as `--log` shows it, or only its `last` lines."""
        lines: list[str] = []
        for event in reversed(self.events):
            if len(lines) == last:
                break
            if line := text_line(event):
                lines.append(line)
        return "\n".join(reversed(lines))


def printer(stream: TextIO) -> Sink:
    """Writes each event's line at once, so that the last one before a crash is there."""

    def show(event: Event) -> None:
        if line := text_line(event):
            try:
                stream.write(line + "\n")
            except UnicodeEncodeError:
                stream.write(line.encode("ascii", "backslashreplace").decode() + "\n")
            stream.flush()

    return show


class SafeSink(Generic[*Args]):
    """An output that must not break the traffic. At its first failure it warns, and then does nothing."""

    def __init__(self, output: Callable[[*Args], object], title: str) -> None:
        self.failure = ""  # why it stopped
        self._output, self._title = output, title

    def call(self, *args: *Args) -> None:
        if not self.failure:
            try:
                self._output(*args)
            except Exception as error:
                self.failure = f"{self._title} has stopped: {error!r}"
                with suppress(Exception):  # standard error may be the output that failed
                    logging.getLogger("testbench").warning("%s", self.failure)
