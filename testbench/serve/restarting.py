"""Says why served firmware has stopped, and starts it again where that can do no harm."""

import time
from collections.abc import Callable

from testbench.errors import DeviceTimeout, Evidence, LinkClosed, Stop, StopKind
from testbench.links.base import Link, LinkWrapper, protocol_of

Report = Callable[[str], None]

_SILENCE = 0.8  # seconds without an answer until the link is asked for the reason


class RestartingLink(LinkWrapper):
    """A device that died is reset at once, so that its host hears the Terminate of its boot.

    One that dies at boot would do so for ever, and waits until the host sends something. One that hangs may
    only be slow, and waits until the host has given up and starts a new session.
    """

    def __init__(self, inner: Link, report: Report) -> None:
        super().__init__(inner)
        self.first_death = ""  # the report of it
        self._report = report
        self._session_start = protocol_of(inner).session_start  # with none, any bytes are a new start
        self._revivable = inner.traits.disposable and inner.traits.resettable
        self._unanswered_since: float | None = None
        self._tail = b""  # of the host's bytes, which may come in any pieces
        self._spoken_to = False
        self._stopped = False
        self._dead = False

    def read(self, timeout: float) -> bytes:
        if self._dead:
            return b""
        try:
            data = self.inner.read(timeout)
        except LinkClosed as error:
            self._died(error)
            return b""
        except DeviceTimeout:
            return b""
        if data:
            self._unanswered_since, self._stopped = None, False
        elif self._unanswered_since and time.monotonic() > self._unanswered_since + _SILENCE:
            self._unanswered_since = None
            if not self._stopped and (stop := self.inner.diagnose()):
                self._stopped = stop.halted
                self._tell("does not answer", stop)
        return data

    def write(self, data: bytes, timeout: float) -> int:
        recent = self._tail + data
        self._tail = recent[1 - len(self._session_start) :] if self._session_start else b""
        if self._dead or (self._stopped and self._revivable and self._session_start in recent):
            self.reset()
        self._spoken_to = True
        self._unanswered_since = time.monotonic()
        try:
            return self.inner.write(data, timeout)
        except LinkClosed as error:
            self._died(error)
            return len(data)

    def reset(self) -> None:
        self.inner.reset()
        self._unanswered_since = None
        self._spoken_to = self._stopped = self._dead = False
        self._report(f"{self.traits.name} was reset, and has lost its blocks and handles")

    def _died(self, error: LinkClosed) -> None:
        if not self._revivable:
            raise error
        stop = error.evidence.stop or self.inner.diagnose() or Stop(StopKind.EXIT, error.message)
        told = self._tell("has died", stop)
        self.first_death = self.first_death or told
        self._stopped = self._dead = True
        if self._spoken_to:
            self.reset()

    def _tell(self, what: str, stop: Stop) -> str:
        text = "\n  ".join([f"{self.traits.name} {what}", *Evidence(stop=stop).lines()])
        self._report(text)
        return text
