"""`testbench serve` on a serial line, real or not."""

import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fastcrc.crc16 import ibm_3740 as crc16
from hypothesis import given
from hypothesis import strategies as st

import testbench
from testbench.errors import LinkClosed, Stop
from testbench.links.base import LinkWrapper, Traits
from testbench.protocols.minrpc.serve import shutdown_filter as shield
from testbench.protocols.minrpc.serve.shutdown_filter import ShutdownFilter
from testbench.protocols.minrpc.wire.frames import PADDING, START, escape
from testbench.protocols.minrpc.wire.packets import Shutdown
from testbench.protocols.minrpc.wire.session import TERMINATE, start_init, start_reply
from testbench.serve import restarting as keeper
from testbench.serve.ports import PtyPort
from testbench.serve.relay import relay
from testbench.serve.restarting import RestartingLink
from tests.serve.server import PATIENCE, serving
from tests.trace.loop import Loop
from tests.trace.traffic import LOOKUP, wire

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
SHUTDOWN = wire(Shutdown())
HELLO, ANSWER = wire(start_init(1)), wire(start_reply(1, 0xC7))


def round_trip(address):
    data = np.arange(30_000, dtype="int32") - 15_000
    with testbench.connect(address, timeout=PATIENCE) as device:
        assert np.array_equal(device.array(data).numpy(), data)


@pytest.mark.slow
@pytest.mark.parametrize("where", [pytest.param(["--pty"], marks=posix), ["--tcp", 0]], ids=["pty", "tcp"])
def test_it_outlives_its_clients_and_keeps_a_log(where, tmp_path, cli):
    with serving(*where, "--log", "--record", tmp_path / "capture") as server:
        round_trip(server.address)
        with testbench.open_link(server.address) as dying:
            dying.send(wire(LOOKUP)[:12], PATIENCE)
        round_trip(server.address)
        log = server.stop()
    assert server.address.startswith(("/dev/", "socket://127.0.0.1:"))
    decoded = cli("decode", tmp_path / "capture")
    assert (decoded.returncode, decoded.stderr) == (1, "1 violation: 1 cut\n")
    assert [line[12:] for line in decoded.stdout.splitlines()] == [line[12:] for line in log.splitlines()]


@posix
def test_on_a_serial_port():
    with PtyPort() as cable, serving("--port", cable.traits.name, "--baud", 9600):
        assert testbench.connect(cable, timeout=PATIENCE).system_lib()["echo"](5) == 5


def test_on_stdio_it_answers_what_came_before_the_end(tmp_path):
    (tmp_path / "chatty.py").write_text("print('loading')\n")
    command = [sys.executable, "-m", "testbench", "serve", "--stdio", "--functions", tmp_path / "chatty.py"]
    done = subprocess.run(command, input=HELLO, capture_output=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout) == (0, b"\xfe" + wire(TERMINATE) + ANSWER)


def test_shutdown_does_not_end_the_devices_session():
    session = start_reply(1, 0xC7).session
    with (
        serving("--tcp", 0) as server,
        socket.create_connection(("127.0.0.1", server.port), PATIENCE) as host,
    ):
        host.sendall(HELLO + wire(Shutdown(), session) + wire(LOOKUP, session))
        host.shutdown(socket.SHUT_WR)
        heard = b""
        while START not in heard.partition(ANSWER)[2]:
            heard += host.recv(100)
        assert heard.partition(ANSWER)[2].startswith(START)


PADDED = START + PADDING + SHUTDOWN[2:9] + PADDING + SHUTDOWN[9:-2]
PADDED += escape(crc16(PADDED).to_bytes(2, "little"))
OTHERS = [wire(LOOKUP), wire(LOOKUP)[:20], SHUTDOWN[:-1] + b"\0", SHUTDOWN[:9], START, b"AT", b"\xff\x01"]


@given(st.lists(st.sampled_from([SHUTDOWN, PADDED, *OTHERS]), max_size=6), st.integers(1, 60))
def test_all_but_shutdown_passes_unchanged_however_it_is_split(parts, step):
    loop, data = Loop(7), b"".join([*parts, HELLO])
    link = ShutdownFilter(loop)
    for at in range(0, len(data), step):
        link.send(data[at : at + step], 1)
    assert loop.data == b"".join(part for part in parts if part not in (SHUTDOWN, PADDED)) + HELLO


def test_only_a_possible_shutdown_waits_and_not_for_ever(monkeypatch):
    monkeypatch.setattr(shield, "_HOLD_TIME", PATIENCE)
    link = ShutdownFilter(Loop(100))
    link.send(HELLO[:3] + SHUTDOWN[:9], 1)
    assert link.read(0) == HELLO[:3]
    monkeypatch.setattr(shield, "_HOLD_TIME", -1)
    assert link.read(0) == SHUTDOWN[:9]


@pytest.mark.slow
def test_a_process_that_died_is_explained_and_started_again(tmp_path):
    (tmp_path / "fatal.py").write_text(
        "import os\ndef die():\n    os.write(2, b'out of cheese')\n    os._exit(3)\n"
    )
    python, functions = Path(sys.executable).as_posix(), (tmp_path / "fatal.py").as_posix()
    with serving(
        f"exec:'{python}' -m testbench serve --stdio --functions '{functions}'", "--tcp", 0
    ) as server:
        with testbench.connect(server.address, timeout=PATIENCE) as device:
            with pytest.raises(testbench.DeviceReset):
                device.system_lib()["die"]()
            assert device.system_lib()["echo"](1) == 1
        errors = server.stop()
    assert all(
        words in errors for words in ["has died", "exited with status 3", "out of cheese", "was reset"]
    )


class Stuck(LinkWrapper):
    def __init__(self, dead, disposable=True):
        super().__init__(Loop(100))
        self.traits = Traits("stuck", disposable=disposable, resettable=True)
        self.dead = dead
        self.resets = 0

    def read(self, timeout):
        if self.dead:
            raise LinkClosed("gone")
        return b""

    def diagnose(self):
        return Stop("spin", "an endless loop")

    def reset(self):
        self.resets += 1


@pytest.mark.parametrize("disposable", [True, False])
def test_a_hang_is_explained_and_reset_when_the_host_gives_up(monkeypatch, disposable):
    monkeypatch.setattr(keeper, "_SILENCE", -1)
    stuck, said = Stuck(dead=False, disposable=disposable), []
    link = RestartingLink(stuck, said.append)
    link.send(b"request", 1)
    link.read(0)
    assert (said, stuck.resets) == (["stuck does not answer\n  an endless loop"], 0)
    link.send(wire(LOOKUP) + HELLO[:2], 1)
    assert stuck.resets == 0
    link.send(HELLO[2:], 1)
    assert stuck.resets == disposable


def test_firmware_that_dies_at_boot_is_not_reset_in_a_loop():
    stuck, said = Stuck(dead=True), []
    link = RestartingLink(stuck, said.append)
    assert [link.read(0) for _ in range(5)] == [b""] * 5
    assert (len(said), stuck.resets) == (1, 0)


def test_real_hardware_that_has_gone_ends_the_server():
    with pytest.raises(LinkClosed):
        RestartingLink(Stuck(dead=True, disposable=False), print).read(0)


def test_an_idle_relay_waits_and_still_delivers_late_bytes():
    class Port(Loop):
        waited = polls = 0

        def read(self, timeout):
            self.waited += timeout
            self.polls += 1
            if self.waited > 2:
                raise KeyboardInterrupt
            if self.polls == 200:
                device.data = b"late"
            return b""

    port, device = Port(100), Loop(100)
    with pytest.raises(KeyboardInterrupt):
        relay(port, device, print)
    assert port.data == b"late"
    assert port.polls < 500


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ([], "one of the arguments --stdio"),
        (["--tcp", "70000"], "expected a port"),
        (["tvm://127.0.0.1:1", "--tcp", "0"], "serve it with --tvm"),
        (["--tvm", "0", "--dialect", "new"], "expected one of classic, ffi"),
    ],
)
def test_bad_arguments_are_refused(cli, args, reason):
    done = cli("serve", *args)
    assert done.returncode == 2
    assert reason in done.stderr


def test_a_port_in_use_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("serve", "--tcp", taken.getsockname()[1])
    assert done.returncode == 2
    assert "cannot listen on 127.0.0.1" in done.stderr
