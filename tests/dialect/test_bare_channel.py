"""The client on bare packets, against a server that a test can hold back."""

import socket

import numpy as np
import pytest

import testbench
from testbench.links.base import Link, Traits
from testbench.protocols.minrpc.sim.runtime import Runtime
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.ffi import FFI
from testbench.protocols.minrpc.wire.packets import VOID
from testbench.trace.log import WireLog
from testbench.trace.taps import LoggingLink


class BareServer(Link):
    def __init__(self, dialect):
        self.traits = Traits("a bare server", framed=False)
        self.dialect = dialect
        self.runtime = Runtime(1 << 20, print)
        self.output = b""
        self.slow = False
        self.requests = 0

    def write(self, data, timeout):
        self.requests += 1
        self.output += self.dialect.encode(self.runtime.serve(self.dialect.decode(data)))
        return len(data)

    def read(self, timeout):
        if self.slow:
            return b""
        data, self.output = self.output, b""
        return data

    def close(self):
        pass


@pytest.mark.parametrize("dialect", [CLASSIC, FFI], ids=lambda dialect: dialect.name)
def test_the_client_and_the_listener_each_find_the_dialect(dialect, tmp_path, cli):
    server, log, data = BareServer(dialect), WireLog(), np.arange(30_000, dtype="float32")
    with testbench.connect(LoggingLink(server, log), record=tmp_path / "bare.jsonl") as device:
        a, out = device.array(data), device.empty(data.shape)
        device.system_lib()["add"](a, a, out)
        assert np.array_equal(out.numpy(), 2 * data)
    assert server.runtime.heap.blocks == {}
    assert log.violations == []
    assert "CopyAck, a packet of 120,004 bytes" in log.text()
    decoded = cli("decode", tmp_path / "bare.jsonl", "--format", "tvm")
    assert decoded.returncode == 0
    assert "-> kCopyAck, packet_bytes:120004" in decoded.stdout


def test_a_late_reply_never_passes_for_the_next():
    server = BareServer(FFI)
    with testbench.connect(server) as device:
        echo = device.system_lib()["echo"]
        server.slow = True
        with pytest.raises(testbench.DeviceTimeout, match="no reply"):
            echo("late")
        sent = server.requests
        with pytest.raises(testbench.DeviceTimeout, match="still busy"):
            echo("not sent")
        assert server.requests == sent
        server.slow = False
        assert echo("next") == "next"


@pytest.mark.parametrize(
    ("extra", "reason"), [(FFI.encode(VOID), "with Return void"), (b"\xff" * 8, "announced a reply of")]
)
def test_a_connection_that_is_out_of_step_is_not_used_again(extra, reason):
    server = BareServer(FFI)
    with testbench.connect(server) as device:
        echo = device.system_lib()["echo"]
        server.output = extra
        with pytest.raises(testbench.ProtocolError, match=reason):
            echo(1)
        with pytest.raises(testbench.LinkClosed, match="out of step"):
            echo(2)


@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.0.1:port", "127.0.0.1:70000", ":9090"])
def test_a_bad_address_is_named(address):
    with pytest.raises(testbench.UsageError, match="is not an address"):
        testbench.connect(f"tvm://{address}")


def test_a_port_with_no_server_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(testbench.LinkError, match="cannot connect"):
            testbench.connect(f"tvm://127.0.0.1:{unused.getsockname()[1]}")
