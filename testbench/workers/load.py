"""The soak's job on one device, whatever its protocol: timed requests, and data that must come back."""

import random
import time
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from testbench.connection import connect
from testbench.errors import DeviceError, DeviceReset, DeviceTimeout, Evidence, LinkClosed
from testbench.links.base import protocol_of
from testbench.targets.target import Target
from testbench.workers.job import EpochResult
from testbench.workers.protocol import Alive, SoakProtocol

_CALLS_PER_ROUND = 8
_TIMEOUTS_IN_A_ROW = 3  # after which the device counts as dead


@dataclass
class _Tally:
    latencies: "array[float]" = field(default_factory=lambda: array("d"))
    bytes_moved: int = 0
    errors: int = 0
    timeouts: int = 0
    first_error: str = ""
    start: float = field(default_factory=time.perf_counter)


@dataclass
class Load:
    target: Target
    seconds: float  # of an epoch
    size: int | None  # of the data that must come back, in bytes; None leaves it to the protocol
    call: str | None  # a function or a request to time, in place of the standard one
    timeout: float  # seconds that one reply may take

    @property
    def name(self) -> str:
        return self.target.text

    def open(self) -> None:
        self._device = device = connect(self.target, timeout=self.timeout)
        self._timeouts: list[DeviceTimeout] = []
        self._tally = _Tally()
        try:
            self._workload = SoakProtocol.of(protocol_of(device.link)).workload(device, self.size, self.call)
        except BaseException:
            device.close()
            raise

    def close(self) -> None:
        self._device.close()

    def run_epoch(self, epoch: int, alive: Alive) -> EpochResult:
        tally = self._tally = _Tally()
        rng = random.Random(epoch)

        def round_trip() -> None:
            tally.bytes_moved += self._workload.round_trip(rng, alive)

        while True:
            self._attempt(lambda: self._time_requests(alive))
            self._attempt(round_trip)
            if (elapsed := time.perf_counter() - tally.start) >= self.seconds:
                break
        gauge: dict[str, Any] = {}
        self._attempt(lambda: gauge.update(self._workload.gauge(alive)))
        return replace(self.tally(), elapsed_us=round(elapsed * 1e6), **gauge)

    def tally(self) -> EpochResult:
        """The epoch so far."""
        tally = self._tally
        return EpochResult.of(
            tally.latencies,
            time.perf_counter() - tally.start,
            first_error=tally.first_error,
            errors=tally.errors,
            timeouts=tally.timeouts,
            bytes_moved=tally.bytes_moved,
        )

    def _attempt(self, step: Callable[[], None]) -> None:
        """Count an error and go on, unless the device is gone for good."""
        tally = self._tally
        progress = len(tally.latencies), tally.bytes_moved
        try:
            with self._minding_restarts():
                step()
        except DeviceError as error:
            tally.errors += 1
            tally.first_error = tally.first_error or str(error)
            if isinstance(error, LinkClosed):
                raise
            if not isinstance(error, DeviceTimeout):
                self._timeouts.clear()
                return
            tally.timeouts += 1
            self._timeouts.append(error)
            if len(self._timeouts) == _TIMEOUTS_IN_A_ROW:
                raise self._timeouts[0] from None  # the first one has the cause
        else:
            if progress != (len(tally.latencies), tally.bytes_moved):  # a step may have nothing to send
                self._timeouts.clear()

    @contextmanager
    def _minding_restarts(self) -> Iterator[None]:
        """Emulated firmware can boot again so quickly that no reply is missed."""
        emulator = self._device.link.emulator
        try:
            yield
        except DeviceError:
            if not (emulator and (restart := emulator.take_restart())):
                raise
        else:
            restart = emulator.take_restart() if emulator else None
        if restart:
            raise DeviceReset("the device restarted", Evidence(stop=restart))

    def _time_requests(self, alive: Alive) -> None:
        request = self._workload.request()
        for _ in range(_CALLS_PER_ROUND):
            alive()
            start = time.perf_counter()
            request()
            self._tally.latencies.append(time.perf_counter() - start)
