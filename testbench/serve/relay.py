"""Bytes between a host's port and a framed device.

One thread serves both, since a device on virtual time runs only inside its link's calls. It waits on the end
that is likely to speak next, and looks at the other ever less often while both are quiet.
"""

import threading
import time

from testbench.errors import DeviceTimeout, LinkClosed
from testbench.links.base import Link
from testbench.serve.restarting import Report

_SHORTEST_WAIT, _LONGEST_WAIT = 0.0005, 0.01  # seconds
_BATCH = 65536  # bytes gathered from the device before the host is looked at again
_PART = 4096
_STALL = 3.0  # seconds that an end gets for that many bytes, beside their time on the wire
_LAST_WORDS = 0.5  # seconds of silence that end the device's answers to a host that has finished


def relay(port: Link, device: Link, report: Report, stop: threading.Event | None = None) -> None:
    """Runs until the port itself closes, or for one more turn once `stop` is set."""
    to_host, to_device = _Outlet(port, report), _Outlet(device, report)
    wait, device_next = _SHORTEST_WAIT, True
    is_last_turn = False
    while not is_last_turn:
        is_last_turn = stop is not None and stop.is_set()
        try:
            request = port.read(0 if device_next else wait)
        except LinkClosed:
            _drain(device, to_host)
            return
        if request:
            to_device.send(request)
            wait, device_next = _SHORTEST_WAIT, True
        if answer := _gather(device, wait if device_next else 0):
            to_host.send(answer)
            wait, device_next = _SHORTEST_WAIT, False
        elif not request:
            wait, device_next = min(1.25 * wait, _LONGEST_WAIT), not device_next


def _gather(device: Link, timeout: float) -> bytes:
    data = device.read(timeout)
    while data and len(data) < _BATCH and (more := device.read(0)):
        data += more
    return data


def _drain(device: Link, to_host: "_Outlet") -> None:
    quiet_until, limit = time.monotonic() + _LAST_WORDS, time.monotonic() + 10 * _LAST_WORDS
    while time.monotonic() < min(quiet_until, limit):
        if answer := _gather(device, 0):
            to_host.send(answer)
            quiet_until = time.monotonic() + _LAST_WORDS
        else:
            time.sleep(_LONGEST_WAIT)


class _Outlet:
    """Like a UART, it drops what an end does not take, and so one stuck end cannot stop the server."""

    def __init__(self, link: Link, report: Report) -> None:
        self._link = link
        self._report = report
        self._stalled = False

    def send(self, data: bytes) -> None:
        timeout = 0 if self._stalled else _STALL
        try:
            for start in range(0, len(data), _PART):
                self._link.send(data[start : start + _PART], timeout + _PART * self._link.traits.byte_time)
            self._stalled = False
        except DeviceTimeout:
            if not self._stalled:
                self._report(f"{self._link.traits.name} is not reading, so bytes for it are dropped")
            self._stalled = True
