"""The time of a log or a capture, in seconds since it began."""

import time
from contextlib import suppress

from testbench.errors import LinkClosed
from testbench.links.base import Link


class Clock:
    """The host's time, or an emulated device's own. Unlike the emulator's, it goes on after a reset."""

    def __init__(self, link: Link) -> None:
        self._emulator = link.emulator
        self._elapsed = self._reading = 0.0
        self.skip()

    def _read(self) -> float:
        if not self._emulator:
            return time.perf_counter()
        with suppress(LinkClosed):
            return self._emulator.seconds
        return self._reading

    def now(self) -> float:
        before, self._reading = self._reading, self._read()
        self._elapsed += max(0.0, self._reading - before)
        return self._elapsed

    def skip(self) -> None:
        """Count no time since the last reading, as when the device has jumped to a snapshot."""
        self._reading = self._read()
