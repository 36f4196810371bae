"""A serial port, by its path, its USB serial number or one of pyserial's URLs."""

import errno
import select
import socket
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import serial

from testbench.errors import LinkClosed, LinkError, UsageError
from testbench.links.base import BITS_PER_BYTE, Link, Traits
from testbench.links.pump import Pump
from testbench.links.transports.ports import USB_PREFIX, device_of, find_ports, is_pty
from testbench.text import printable

DEFAULT_BAUD = 115_200
DEFAULT_PORT_WAIT = 10.0

_POLL = 0.05  # the port's one read timeout: changing it later would reconfigure the port
_PULSE = 0.1  # seconds that a reset line is held
_SETTLE = 0.5  # seconds after a reset in which a native USB port may yet vanish
_LAST_WRITE = 0.5  # seconds that unsent bytes get at a close
_DTR_OFF = (
    "DTR is off, and a board with native USB (Arduino Leonardo, Nano 33, Pico) sends nothing without it."
    " Such a board does not reset by DTR either: give --dtr on, and --reset-command in place of --reset dtr"
)


class SerialLink(Link):
    """The port is opened exclusively, and configured once.

    `dtr` and `rts` are the lines' states from the moment of opening. `reset` names the one to pulse, which
    rests off unless told otherwise. `reset_command` is run instead with the port closed, so it can use it.
    After a reset, and at first if `awaited`, a missing port gets `port_wait` seconds to appear.
    """

    def __init__(
        self,
        name: str,
        baud: int | None = None,
        *,
        flow: str = "none",
        dtr: bool | None = None,
        rts: bool | None = None,
        reset: str | None = None,
        reset_command: Callable[[], None] | None = None,
        port_wait: float = DEFAULT_PORT_WAIT,
        awaited: bool = False,
    ) -> None:
        if reset and reset_command:
            raise UsageError("give either --reset or --reset-command, not both")
        if flow == "rtscts" and (reset == "rts" or rts is not None):
            raise UsageError("with --flow rtscts the UART drives RTS, so it cannot be set or pulsed")
        self._name = name
        self._is_socket = name.lower().startswith("socket://")
        self._settings: dict[str, Any] = {
            "baudrate": baud or DEFAULT_BAUD,
            "rtscts": flow == "rtscts",
            "dtr": reset != "dtr" if dtr is None else dtr,
            "rts": reset != "rts" if rts is None else rts,
            "timeout": 0 if self._is_socket else _POLL,
            "exclusive": True,
        }
        self._reset_line, self._reset_command, self._port_wait = reset, reset_command, port_wait
        self._early = b""  # what came while a reset was being watched
        self._open(port_wait if awaited else 0)
        self._closed = False

        wireless = self._is_socket or is_pty(name)
        self.traits = Traits(
            name,
            resettable=bool(reset or reset_command),
            byte_time=0 if wireless and not baud else BITS_PER_BYTE / (baud or DEFAULT_BAUD),
            if_silent="" if wireless or self._settings["dtr"] else _DTR_OFF,
        )
        if reset and wireless:
            self.close()
            raise LinkError(
                f"{name} is a {'socket' if self._is_socket else 'pty'}, which has no {reset.upper()} line "
                "to reset a board with; use --reset-command"
            )

    def _open(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while True:
            try:
                self._port = self._open_port()
                break
            except (OSError, ValueError, OverflowError) as error:
                # Every kind of failure is retried: a new port is at first root's, or held by a modem probe.
                if time.monotonic() >= deadline:
                    waited = f", after waiting {timeout:g} s for it" if timeout else ""
                    raise LinkError(f"cannot open {self._name}{waited}: {self._explain(error)}") from error
                time.sleep(_POLL)
        port = self._port
        if self._is_socket:
            with socket.fromfd(port.fileno(), socket.AF_INET, socket.SOCK_STREAM) as twin:
                twin.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def receive() -> bytes:
            if self._is_socket:  # its `in_waiting` is 0 or 1, which would make a read of every byte
                return port.read(65536) if select.select([port], [], [], _POLL)[0] else b""
            return port.read(port.in_waiting or 1)

        self._pump = Pump(self._name, receive, port.write)

    def _open_port(self) -> serial.Serial:
        device = device_of(self._name) if self._name.startswith(USB_PREFIX) else self._name
        if device is None:
            raise FileNotFoundError(errno.ENOENT, self._name)
        port = serial.serial_for_url(device, do_not_open=True)
        for setting, value in self._settings.items():
            setattr(port, setting, value)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # pyserial's own, in its RFC 2217 client
            port.open()
        if sys.platform != "win32" and isinstance(port, serial.Serial) and not is_pty(device):
            import fcntl
            import termios

            # pyserial's lock binds only programs that take it too. On a pty this one would outlive us.
            with suppress(OSError):
                fcntl.ioctl(port, termios.TIOCEXCL)
        return port

    def _explain(self, error: Exception) -> str:
        code, text = getattr(error, "errno", None), str(error)  # on Windows pyserial gives only the text
        if code == errno.ENOENT or "FileNotFoundError" in text or "no ports found" in text:
            others = ", ".join(printable(port.target) for port in find_ports()) or "none"
            return f"there is no such port. Check the cable and the name; `testbench ports` finds {others}"
        if code in (errno.EBUSY, errno.EAGAIN) or "PermissionError" in text:
            return (
                "it is busy. Close the program that has it (a serial monitor, a debugger, another test run);"
                " `fuser -v PORT` names it"
            )
        if code in (errno.EACCES, errno.EPERM):
            return (
                "no permission. Join the group that owns the port (`sudo usermod -aG dialout $USER`, or uucp)"
                " and log in again"
            )
        if isinstance(error.__context__, ConnectionRefusedError):
            return "the connection was refused. Check that the port's server is running, and its address"
        if code == errno.EISDIR:
            return f"it is a folder. A microTVM project is project:{self._name}"
        return text

    def read(self, timeout: float) -> bytes:
        early, self._early = self._early, b""
        return early or self._pump.read(timeout)

    def write(self, data: bytes, timeout: float) -> int:
        return self._pump.write(data, timeout)

    def drain(self, timeout: float) -> None:
        self._pump.drain(timeout)

    def backlog(self) -> int:
        queued = 0
        with suppress(Exception):  # most URLs cannot say, nor can a port that has gone
            queued = self._port.out_waiting
        return self._pump.backlog() + queued

    def reset(self) -> None:
        if self._closed:
            raise LinkClosed(f"the link to {self._name} was closed")
        if self._reset_command:
            self._release()
            self._reset_command()
            self._open(self._port_wait)
        elif self._reset_line:
            try:
                self._pulse(self._reset_line)
            except (OSError, LinkClosed):  # the port had gone already
                self._reopen()
                try:
                    self._pulse(self._reset_line)
                except OSError as error:
                    line = self._reset_line.upper()
                    raise LinkError(f"cannot pulse {line} of {self._name}: {error}") from error
        else:
            raise LinkError(f"{self._name} cannot reset its device; give --reset dtr|rts or --reset-command")
        try:
            self._early = self._pump.read(_SETTLE)
        except LinkClosed:
            self._reopen()

    def _pulse(self, line: str) -> None:
        if not self._port.is_open:
            raise LinkClosed(f"{self._name} has gone")
        self._set_line(line, not self._settings[line])
        time.sleep(_PULSE)
        with suppress(OSError, LinkClosed):  # a native USB port goes with the reset
            deadline = time.monotonic() + _PULSE
            while self._pump.read(0) and time.monotonic() < deadline:
                pass
            self._set_line(line, self._settings[line])

    def _set_line(self, line: str, state: bool) -> None:
        setattr(self._port, line, state)
        if line == "rts":  # Windows' usbser.sys sends a change of RTS only when DTR is written
            self._port.dtr = self._settings["dtr"]

    def _reopen(self) -> None:
        self._release()
        self._open(self._port_wait)

    def close(self) -> None:
        self._closed = True
        self._release()

    def _release(self) -> None:
        port, self._early = self._port, b""
        if not port.is_open:
            return
        self._pump.close(_LAST_WRITE)
        if isinstance(port, serial.Serial):
            with suppress(Exception):  # a port that has gone raises termios.error, which is no OSError
                port.cancel_read()
                port.cancel_write()
                deadline = time.monotonic() + _LAST_WRITE
                while port.out_waiting and time.monotonic() < deadline:
                    time.sleep(_POLL)
                if port.out_waiting:  # held back by flow control; the kernel would wait 30 s for them
                    port.reset_output_buffer()
        self._pump.join(2 * _POLL)
        with suppress(OSError):
            port.close()
