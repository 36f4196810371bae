"""The far ends that tests of real ports talk to: a device behind a pty, a socket or an RFC 2217 server."""

import os
import select
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from serial import rfc2217

from testbench import Link, Simulator, Traits
from testbench.links.transports.simulated import SimulatorLink

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs a pty, or inherited pipes")


def simulated(**options):
    return SimulatorLink(Simulator(**options))


class Scripted(Link):
    """On virtual time. It answers each write with `answer(data)`, and keeps the writes."""

    def __init__(self, answer=lambda data: b"", **traits):
        self.traits = Traits("scripted", **traits)
        self.answer = answer
        self.writes = []
        self.output = b""

    def read(self, timeout):
        data, self.output = self.output, b""
        return data

    def write(self, data, timeout):
        self.writes.append(data)
        self.output += self.answer(data)
        return len(data)

    def close(self):
        pass


@contextmanager
def _running(work):
    stop = threading.Event()
    thread = threading.Thread(target=work, args=[stop], daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(30)


def _relay(end, receive, transmit, device, stop):
    with suppress(OSError):
        while not stop.is_set():
            if select.select([end], [], [], 0.02)[0]:
                if (data := receive()) is None:
                    return
                device.send(data, 30)
            while data := device.read(0):
                transmit(data)


@contextmanager
def pty(device=None):
    """The path of a pty with `device` behind it. With none, nothing ever reads it."""
    import tty

    master, slave = os.openpty()
    tty.setraw(slave)

    def transmit(data):
        while data:
            data = data[os.write(master, data) :]

    def work(stop):
        if device:
            _relay(master, lambda: os.read(master, 65536), transmit, device, stop)

    try:
        with _running(work):
            yield os.ttyname(slave)
    finally:
        os.close(master)
        os.close(slave)


@contextmanager
def _listening(scheme, serve):
    def work(stop):
        while not stop.is_set():
            if select.select([listener], [], [], 0.02)[0]:
                with listener.accept()[0] as host:
                    host.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    serve(host, stop)

    with socket.create_server(("127.0.0.1", 0)) as listener, _running(work):
        yield f"{scheme}://127.0.0.1:{listener.getsockname()[1]}"


def tcp(device=None):
    def serve(host, stop):
        if device:
            _relay(host, lambda: host.recv(65536) or None, host.sendall, device, stop)
        else:
            stop.wait()

    return _listening("socket", serve)


class Board:
    """The port behind an RFC 2217 server. It notes each setting, and resets as `reset_line` goes on."""

    baudrate, bytesize, parity, stopbits = 9600, 8, "N", 1
    dtr = rts = cts = dsr = ri = cd = rtscts = xonxoff = break_condition = False

    def __init__(self, device, reset_line=None):
        vars(self).update(device=device, reset_line=reset_line, settings=[])

    def __setattr__(self, name, value):
        if name == self.reset_line and value and not getattr(self, name):
            self.device.reset()
        self.settings.append((name, value))
        super().__setattr__(name, value)

    def history(self, name):
        return [value for setting, value in self.settings if setting == name]

    def reset_input_buffer(self):
        pass

    reset_output_buffer = reset_input_buffer


def telnet(board):
    """pyserial's own RFC 2217 server, on loopback."""

    def serve(host, stop):
        with host.makefile("wb", 0) as replies:
            manager = rfc2217.PortManager(board, replies)

            def receive():
                data = host.recv(65536)
                return b"".join(manager.filter(data)) if data else None

            _relay(
                host, receive, lambda data: host.sendall(b"".join(manager.escape(data))), board.device, stop
            )

    return _listening("rfc2217", serve)


def python(code, *args):
    """A command line that runs `code`."""
    return shlex.join([sys.executable, "-c", code, *map(str, args)])


def project(folder):
    """The target string of a new project in `folder`."""
    shutil.copy(Path(__file__).with_name("project_server.py"), folder / "microtvm_api_server.py")
    return f"project:{folder}"


def echoes(device, value=b"\xff\xfd\x00\x11\x13\r\n"):
    return device.system_lib()["echo"](value) == value


def is_gone(pid):
    """A process that was killed counts as gone, though nobody may have reaped it yet."""
    for _ in range(300):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
        if state.strip()[:1] in ("", "Z"):
            return True
        time.sleep(0.1)
    return False
