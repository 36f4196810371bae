"""The simulator behind a UART, with a line's speed, a FIFO that overruns, and a boot that takes time."""

import math
import time
from dataclasses import replace

from testbench.errors import Stop
from testbench.links.base import BITS_PER_BYTE, sleep_until
from testbench.links.transports.simulated import Simulated, SimulatorLink
from testbench.text import count

DEFAULT_FIFO_LATENCY = 0.01

_AHEAD = 0.002  # seconds of bytes that the host's driver queues, so that the line never idles between writes
_BATCH = 0.005  # seconds of bytes that a read collects, as a USB adapter does


class Fifo:
    """The firmware empties it `latency` seconds after a byte has come into it."""

    def __init__(self, size: int, latency: float) -> None:
        self.size = size
        self.lost = 0
        self.latency = latency
        self.empty()

    def empty(self) -> None:
        self._level = 0
        self._emptied_at = -math.inf

    def admit(self, data: bytes, start: float, byte_time: float) -> bytes:
        """Those of the bytes that find room, if the first comes at `start`."""
        kept, at = [], 0
        while at < len(data):
            now = start + at * byte_time
            if now >= self._emptied_at:
                self._level, self._emptied_at = 0, now + self.latency
            due = max(1, math.ceil((self._emptied_at - now) / byte_time)) if byte_time else len(data)
            burst = data[at : at + due]
            kept.append(burst[: self.size - self._level])
            self._level += len(kept[-1])
            self.lost += len(burst) - len(kept[-1])
            at += len(burst)
        return b"".join(kept)


class UartLink(SimulatorLink):
    """Bytes and boots take real time. A `read` still never waits for a reply that will not come."""

    def __init__(
        self,
        simulator: Simulated,
        name: str = "sim://",
        *,
        baud: int | None = None,
        fifo: int | None = None,
        fifo_latency: float = DEFAULT_FIFO_LATENCY,
        boot_noise: bytes = b"",
        boot_delay: float = 0.0,
    ) -> None:
        super().__init__(simulator, name)
        self.traits = replace(self.traits, byte_time=BITS_PER_BYTE / baud if baud else 0.0)
        self._fifo = Fifo(fifo, fifo_latency) if fifo else None
        self._boot_noise, self._boot_delay = boot_noise, boot_delay
        self._boot()

    def _boot(self) -> None:
        now = time.monotonic()
        self._booted_at = now + self._boot_delay
        self._line_free_at = now  # from the host
        self._output = bytearray(self._boot_noise)
        self._output_from = now  # when the first byte of the output starts to travel
        if self._fifo:
            self._fifo.empty()
            self._fifo.lost = 0

    def reset(self) -> None:
        super().reset()
        self._boot()

    def _collect(self, moment: float) -> bool:
        """Queue what the firmware has sent, to leave no sooner than `moment`."""
        output = self.simulator.take_output()
        if output:
            queued = len(self._output) * self.traits.byte_time
            self._output_from = max(self._output_from, moment - queued)
            self._output += output
        return bool(output)

    def write(self, data: bytes, timeout: float) -> int:
        self._require_open()
        byte_time, now = self.traits.byte_time, time.monotonic()
        start, deadline = max(now, self._line_free_at), now + timeout
        if byte_time:
            data = data[: max(0, math.floor((deadline + _AHEAD - start) / byte_time) + 1)]
        self._line_free_at = start + len(data) * byte_time
        if start >= self._booted_at:  # else the UART is not set up yet
            self._collect(start)
            self.simulator.feed(self._fifo.admit(data, start, byte_time) if self._fifo else data)
            if self._collect(max(self._line_free_at, time.monotonic())) and self._fifo:
                self._fifo.empty()  # to answer, the firmware has read it all
        sleep_until(min(self._line_free_at - _AHEAD, deadline))
        return len(data)

    def read(self, timeout: float) -> bytes:
        self._require_open()
        deadline = time.monotonic() + timeout
        if not self._output:
            sleep_until(min(self._booted_at, deadline))
        now = time.monotonic()
        if now >= self._booted_at and not (self._collect(now) or self._output):
            self.simulator.idle(timeout)
            self._collect(now)
        size = len(self._output)
        if size and (byte_time := self.traits.byte_time):
            batch = min(size, math.ceil(_BATCH / byte_time))
            batch_at = self._output_from + batch * byte_time
            sleep_until(min(batch_at, deadline))
            arrived = int((time.monotonic() - self._output_from) / byte_time)
            size = min(size, max(arrived, batch if batch_at <= deadline else 0))
            self._output_from += size * byte_time
        data = bytes(self._output[:size])
        del self._output[:size]
        if not data and self._fifo and timeout > self._fifo.latency:  # the wait that the host was spared
            self._fifo.empty()
        return data

    def diagnose(self) -> Stop | None:
        if not (self._fifo and self._fifo.lost):
            return None
        size, lost, self._fifo.lost = self._fifo.size, self._fifo.lost, 0
        return Stop(
            "overrun",
            f"overrun: the UART's {size:,}-byte FIFO lost {count(lost, 'byte')}."
            f" Pace the writes, with --write-size {size} --write-gap {self._fifo.latency:g}",
        )
