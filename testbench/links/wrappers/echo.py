"""For a line on which the host hears its own bytes, such as two-wire RS-485."""

import time
from collections import deque

from testbench.links.base import Link, LinkWrapper

LOCAL_ECHO = (
    "the line echoes what is sent, as two-wire RS-485 does, and the device answers behind the echo."
    " Give --local-echo on to drop it"
)

_PIECE = 4096  # bytes in one write, whose echo is looked for as a whole


class EchoDroppingLink(LinkWrapper):
    """Takes the echo of each write out of what is read.

    The echo is found by its bytes and not by their count, so a greeting that comes before it is kept.
    """

    def __init__(self, inner: Link) -> None:
        super().__init__(inner)
        self._forget()

    def _forget(self) -> None:
        self._expected: deque[bytes] = deque()  # writes whose echo has not come
        self._held = b""  # may be the start of an echo
        self._ready = b""  # the device's own bytes
        self._answered = False  # since the last write

    def write(self, data: bytes, timeout: float) -> int:
        if self._answered:  # an echo comes before the answer, so one that is still missing was damaged
            self._expected.clear()
            self._answered = False
            self._sort(b"")
        elif self._expected:  # or the echo of a long frame would overflow the port's buffer
            self._sort(self.inner.read(0))
        if taken := self.inner.write(data[:_PIECE], timeout):
            self._expected.append(bytes(data[:taken]))
        return taken

    def read(self, timeout: float) -> bytes:
        deadline = time.monotonic() + timeout
        # Each turn that gives nothing has used up some of the expected echo, so this ends.
        while not self._ready and (data := self.inner.read(max(0.0, deadline - time.monotonic()))):
            self._sort(data)
        ready, self._ready = self._ready, b""
        self._answered |= bool(ready)
        return ready

    def _sort(self, data: bytes) -> None:
        data, at, expected = self._held + data, 0, self._expected
        while expected and (found := data.find(expected[0], at)) >= 0:
            self._ready += data[at:found]
            at = found + len(expected.popleft())
        end = len(data)
        if expected:
            starts = range(max(at, end - len(expected[0])), end)
            end = next((start for start in starts if expected[0].startswith(data[start:])), end)
        self._ready += data[at:end]
        self._held = data[end:]

    def reset(self) -> None:
        self.inner.reset()
        self._forget()
