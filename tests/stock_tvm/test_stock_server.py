"""Our client, and our proxy, on a stock `tvm.rpc.Server`."""

import json
import socket

import numpy as np
import pytest

import testbench
from testbench.protocols.minrpc.wire.bare import MAGIC, Greeting
from testbench.protocols.minrpc.wire.ffi import FFI
from testbench.protocols.minrpc.wire.packets import Code, InitServer, Syscall
from testbench.protocols.minrpc.wire.values import BOOL
from testbench.trace.log import WireLog
from testbench.trace.taps import LoggingLink
from tests.serve.server import serving


@pytest.fixture
def target(stock_server):
    return f"tvm://127.0.0.1:{stock_server}?key=bench"


def test_our_client(target):
    log = WireLog()
    with testbench.connect(LoggingLink(testbench.open_link(target), log), timeout=60) as device:
        echo = device.function("testing.echo")
        for value in None, -(2**63), 0.1, True, "", "a longer text: héllo", b"\xff", bytes(100), BOOL:
            assert echo(value) == value
        for data in np.arange(300_000, dtype="float32").reshape(3, -1), np.array([True, False]):
            assert np.array_equal(device.array(data).numpy(), data)
        assert "absent" not in device.system_lib()
        assert device.function("rpc.testing.GetShapeSize")(device.function("ffi.Shape")(2, 3)) == 2
        with pytest.raises(testbench.RemoteError, match="boom"):
            device.function("testing.test_raise_error")("ValueError", "boom")
        assert echo(1) == 1
    assert log.violations == []


def test_the_call_command(target, cli):
    done = cli("call", target, "rpc.test.strcat", "abc", 11, "--timeout", 60)
    assert (done.returncode, done.stdout) == (0, "abc:11\n")


def test_a_wrong_key_is_named(stock_server):
    with pytest.raises(testbench.LinkError, match="refused the key 'other'"):
        testbench.connect(f"tvm://127.0.0.1:{stock_server}?key=other")


def test_a_wrong_dialect_is_refused_before_it_can_stop_the_server(target):
    with pytest.raises(testbench.ProtocolError, match="may not speak the classic dialect"):
        testbench.connect(target, dialect="classic", timeout=60)
    with testbench.connect(target, timeout=60) as device:
        assert device.function("testing.echo")(1) == 1


def test_the_stock_client_through_the_proxy(stock_server, stock_client, tmp_path, cli):
    capture = tmp_path / "capture.jsonl"
    with serving(f"tvm://127.0.0.1:{stock_server}", "--tvm", 0, "--log", "--record", capture) as server:
        seen = stock_client("server", server.port)
        server.wait_for("= reset")
        log = server.stop()
    assert (seen["echo"], seen["tensor"]) == ("through the proxy", True)
    assert "boom" in seen["failure"]
    for line in [
        '> Handshake 0xff271 "client:bench"',
        '<testing.echo>("through the proxy")',
        '< Return "through the proxy"',
        ", a packet of 102,452 bytes",
        "< CopyAck, a packet of 102,404 bytes",
        '< Exception "boom"',
        "> Shutdown",
    ]:
        assert line in log
    assert " ! " not in log

    decoded = cli("decode", capture, "--format", "json")
    assert decoded.returncode == 0
    assert [json.loads(line)["text"] for line in decoded.stdout.splitlines()] == [
        line.split(None, 2)[2] for line in log.splitlines()
    ]


def test_faulty_clients_of_the_proxy_do_not_cost_the_server(target):
    lookup = FFI.encode(Syscall(Code.GetGlobalFunc, ("testing.echo",)))
    with serving(target, "--tvm", 0) as server:
        for tail in b"", b"\xff" * 12, lookup[:-1], lookup * 50:
            with socket.create_connection(("127.0.0.1", server.port), 60) as faulty:
                faulty.sendall(Greeting(MAGIC, "client:").encode())
                assert faulty.recv(1)
                faulty.sendall(FFI.encode(InitServer()) + tail)
                assert faulty.recv(1)
        with testbench.connect(server.address, timeout=60) as device:
            assert device.function("testing.echo")(1) == 1


def test_check_runs_what_applies_and_leaves_the_server_alive(target, cli, tmp_path):
    done = cli("check", target, "--timeout", 60, "--json", tmp_path / "report.json")
    outcomes = {check["outcome"] for check in json.loads((tmp_path / "report.json").read_text())["checks"]}
    assert (done.returncode, outcomes) == (0, {"passed", "skipped"}), done.stdout
    assert cli("call", target, "testing.echo", 1, "--timeout", 60).stdout == "1\n"


def test_soak(target, cli):
    done = cli("soak", target, "--epochs", 1, "--seconds", 0.1, "--timeout", 60)
    assert done.returncode == 0, done.stdout
    assert "0 errors" in done.stdout
