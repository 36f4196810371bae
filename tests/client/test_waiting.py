"""A slow device gets time, a chattering one does not, and an error says what happened."""

import json
import re
import sys
import time

import pytest

import testbench
from testbench.checks.failure import ContractViolation
from testbench.checks.runner import CheckRunner, Outcome, Settings
from testbench.links.base import LinkWrapper
from testbench.links.microtvm.project_api import SERVER, ProjectServer
from testbench.protocols.minrpc import PROTOCOL
from testbench.protocols.minrpc.checks.catalog import CHECKS
from testbench.protocols.minrpc.checks.requests import lookup
from testbench.protocols.minrpc.wire.frames import Deframer, encode_frame
from testbench.protocols.minrpc.wire.packets import SYSTEM_LIB, Call
from testbench.protocols.minrpc.wire.session import TERMINATE, Kind, Message, log_message
from tests.links.peers import Scripted, echoes, posix_only, python, simulated


class Clock:
    now = 0.0

    def sleep(self, seconds):
        self.now += seconds
        assert self.now < 10_000, "the wait has no end"


@pytest.fixture
def clock(monkeypatch):
    """Time passes only when a link says so."""
    clock = Clock()
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    return clock


class Slow(LinkWrapper):
    """When `slow`, the device takes and sends 100 bytes in each 0.1 s, behind a pipe of `room` bytes."""

    def __init__(self, clock, room=1 << 20):
        super().__init__(simulated())
        self.clock, self.room, self.slow = clock, room, False
        self.pipe = self.output = b""

    def backlog(self):
        return len(self.pipe)

    def _work(self):
        step = 100 if self.slow else len(self.pipe)
        self.clock.sleep(0.1 * self.slow)
        self.inner.write(self.pipe[:step], 0)
        self.pipe = self.pipe[step:]
        self.output += self.inner.read(0)

    def write(self, data, timeout):
        if len(self.pipe) == self.room:
            if not timeout:
                return 0
            self._work()
        data = data[: self.room - len(self.pipe)]
        self.pipe += data
        return len(data)

    def read(self, timeout):
        end = self.clock.now + timeout
        while self.clock.now < end:
            self._work()
            if self.output:
                size = 100 if self.slow else len(self.output)
                data, self.output = self.output[:size], self.output[size:]
                return data
            if not self.pipe:
                self.clock.sleep(max(0, end - self.clock.now))
                break
        return b""


@pytest.mark.parametrize("room", [500, 1 << 20])
def test_a_call_gets_time_while_the_device_takes_and_sends_bytes(clock, room):
    with testbench.connect(Slow(clock, room), timeout=1) as device:
        device.link.slow = True
        assert echoes(device, bytes(4000))


def test_a_check_gets_time_while_the_device_takes_and_sends_bytes(clock):

    rig = PROTOCOL.rig(Slow(clock), timeout=1)
    rig.begin()
    rig.link.slow = True
    assert rig.ask(lookup("x" * 4000)) is not None


def test_progress_does_not_buy_time_without_end(clock):
    with testbench.connect(Slow(clock), timeout=0.5) as device:
        echo = device.system_lib()["echo"]
        device.link.slow = True
        device.link.read = lambda timeout: clock.sleep(0.1) or next(endless)
        endless = iter([b"\xff\xfd\xf0\xf0\x00\x00", *[b"."] * 1000])
        with pytest.raises(testbench.DeviceTimeout, match=r"in 5\.\d s"):
            echo(1)
        del device.link.read


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a writer what lies in a pipe")
def test_a_process_shows_the_bytes_that_it_has_not_taken():
    with testbench.open_link("exec:" + python("import time; time.sleep(3600)"), faults="flip:0") as link:
        link.send(bytes(1000), 30)
        link.drain(30)
        assert link.backlog() == 1000


class Chatter(LinkWrapper):
    """Once it has `words`, it says them without end, in pieces of `size` bytes."""

    def __init__(self, clock, words=b"", size=1000):
        super().__init__(simulated())
        self.clock, self.words, self.size = clock, words, size

    def read(self, timeout):
        if not self.words:
            return self.inner.read(timeout)
        self.clock.sleep(0.01)
        data = self.words[: self.size]
        self.words = self.words[self.size :] + data
        return data


GREETING = encode_frame(TERMINATE.encode())
STALE = encode_frame(Message(0x0101, Kind.NORMAL, b"an earlier host's").encode())


@pytest.mark.parametrize("size", [5, 1000])
def test_endless_greetings_are_a_reboot_loop_at_the_deadline(clock, size):
    with pytest.raises(testbench.HandshakeError, match="reboot loop"):
        testbench.connect(Chatter(clock, GREETING, size), timeout=1)
    assert clock.now < 2  # of the test's own clock


@pytest.mark.parametrize("size", [5, 1000])
@pytest.mark.parametrize("words", [STALE, encode_frame(log_message("tick").encode()), b"tick\n"])
def test_chatter_earns_a_call_no_time(clock, words, size):
    with testbench.connect(Chatter(clock, size=size), timeout=1) as device:
        echo = device.system_lib()["echo"]
        device.link.words = words
        with pytest.raises(testbench.DeviceTimeout, match=r"in 1(\.\d)? s"):
            echo(1)


@posix_only
def test_a_project_server_that_chatters_is_left(tmp_path):
    line = json.dumps({"id": 0, "result": 0}) + "\n"
    (tmp_path / SERVER).write_text(
        f"import os, sys\nfor _ in range(10**5): os.write(int(sys.argv[4]), {line.encode()!r} * 100)"
    )
    server = ProjectServer(tmp_path)
    try:
        with pytest.raises(testbench.LinkError, match="did not answer"):
            server.call("build", 0.2)
    finally:
        server.close()


class EmptyPackets(LinkWrapper):
    """Sends a packet of length 0 before each reply."""

    def read(self, timeout):
        output = b""
        for event in Deframer().feed(self.inner.read(timeout)):
            payload = getattr(event, "payload", b"")
            if payload[2:3] == bytes([Kind.NORMAL]):
                output += encode_frame(payload[:3] + bytes(8))
            output += encode_frame(payload) if payload else b""
        return output


def test_an_empty_packet_is_skipped():
    with testbench.connect(EmptyPackets(simulated())) as device:
        assert echoes(device)
    assert CheckRunner(EmptyPackets(simulated())).run(CHECKS[0]).outcome is Outcome.PASSED


def test_a_timeout_on_virtual_time_claims_no_wait_and_names_the_function():
    link = LinkWrapper(simulated())
    with testbench.connect(link) as device:
        echo = device.system_lib()["echo"]
        link.write = lambda data, timeout: len(data)
        with pytest.raises(testbench.DeviceTimeout) as caught:
            echo(7)
    assert re.match(r"no reply to CallFunc 0x\w+ <echo>\(7\): the device went idle", caught.value.message)


def test_a_failed_handshake_on_virtual_time_claims_no_wait():
    with pytest.raises(testbench.HandshakeError, match=r"handshake in \d tries, on virtual time"):
        testbench.connect(Scripted())


def test_check_counts_the_time_of_a_failed_handshake(clock):
    silent = Scripted()
    silent.read = lambda timeout: clock.sleep(timeout) or b""
    runner = CheckRunner(silent, Settings())
    runner.connect()
    result = runner.run(CHECKS[0])
    assert result.seconds == clock.now >= 5
    assert re.search(r"handshake in 5(\.\d)? s", result.failure.happened)


def test_a_failed_check_names_the_function_that_was_called():
    rig = PROTOCOL.rig(LinkWrapper(simulated()), timeout=2)
    rig.begin()
    rig.link.write = lambda data, timeout: len(data)
    with pytest.raises(ContractViolation) as caught:
        rig.ask(Call(rig.handles[SYSTEM_LIB]))
    assert caught.value.failure.steps[-1].said[0].endswith(" <runtime.SystemLib>()")
