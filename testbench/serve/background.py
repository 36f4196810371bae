"""The relay in a thread, for a test that runs the host program meanwhile."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from testbench.links.base import Link, LinkWrapper, protocol_of
from testbench.links.protocol import LinkProtocol
from testbench.serve.relay import relay
from testbench.serve.restarting import RestartingLink

L = TypeVar("L", bound=Link)

_STOP_TIME = 30.0  # seconds for the relay's last turn


class _SharedLink(LinkWrapper):
    """Only one thread at a time may run the device, and none does until the host speaks or `start` comes."""

    def __init__(self, inner: Link, start: float) -> None:
        super().__init__(inner)
        self.lock = threading.RLock()
        self._start = start

    def read(self, timeout: float) -> bytes:
        if time.monotonic() < self._start:
            return b""
        with self.lock:
            return self.inner.read(timeout)

    def write(self, data: bytes, timeout: float) -> int:
        self._start = 0.0
        with self.lock:
            return self.inner.write(data, timeout)


class BackgroundServer:
    """Serves `device` on `port`, which it owns. The device waits for the host for up to `patience` seconds.

    Attributes:
        lock: Whoever holds it has the device to itself.
        reports: What `testbench serve` would have printed.
    """

    def __init__(self, port: Link, device: Link, patience: float = 0.0) -> None:
        self.reports: list[str] = []
        self._port = port
        served = LinkProtocol.of(protocol_of(device)).served(device)
        self._restarting = RestartingLink(served, self.reports.append)
        self._device = _SharedLink(self._restarting, time.monotonic() + patience)
        self.lock = self._device.lock
        self._error = ""
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="testbench relay", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        try:
            relay(self._port, self._device, self.reports.append, self._stop)
        except BaseException as error:  # also what a test's mock raises, such as pytest's outcomes
            self._error = f"the device could not be served any longer: {type(error).__name__}: {error}"
        finally:
            self._port.close()  # so that a host which waits without a timeout gets an error

    def wrap(self, wrapper: Callable[[Link], L]) -> L:
        """Put another link between the host and the device from now on, and return it."""
        with self.lock:
            self._device.inner = wrapped = wrapper(self._device.inner)
        return wrapped

    @property
    def failure(self) -> str:
        """Why the device has died or the relay has ended; empty if neither has."""
        return self._error or self._restarting.first_death

    def stop(self) -> None:
        """Pass on what the host has written, and close the port. It can be repeated, from any thread."""
        self._stop.set()
        self._thread.join(_STOP_TIME)
        if self._thread.is_alive():
            self._error = f"the device was still busy {_STOP_TIME:g} s after the host had ended"
