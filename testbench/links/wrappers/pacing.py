"""Writes in small pieces with pauses between, for a UART whose FIFO a whole frame would overrun."""

import time
from dataclasses import replace
from typing import Any

from testbench.links.base import Link, LinkWrapper, sleep_until

DEFAULT_GAP = 0.01


class PacedLink(LinkWrapper):
    """After each piece of at most `size` bytes, the line is idle for `gap` seconds."""

    def __init__(self, inner: Link, size: int, gap: float = DEFAULT_GAP) -> None:
        super().__init__(inner)
        self.traits = replace(inner.traits, byte_time=inner.traits.byte_time + gap / size)
        self._size, self._gap = size, gap
        self._next_write = 0.0

    def write(self, data: bytes, timeout: float) -> int:
        deadline = time.monotonic() + timeout
        sleep_until(min(self._next_write, deadline))
        if self._next_write > deadline:
            return 0
        taken = self.inner.write(data[: self._size], max(0.0, deadline - time.monotonic()))
        # A piece that left late must not shorten the pause after it.
        self.inner.drain(max(0.0, deadline - time.monotonic()))
        self._next_write = time.monotonic() + taken * self.inner.traits.byte_time + self._gap
        return taken

    def restore(self, snapshot: Any) -> None:
        self.inner.restore(snapshot)
        self._next_write = 0.0  # the piece that the pause was for has now never been sent
