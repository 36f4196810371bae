"""`testbench serve --tvm`, with our own client in both dialects. tests/stock_tvm has TVM's."""

import socket
import threading
from contextlib import closing, contextmanager, suppress

import numpy as np
import pytest

import testbench
from testbench.links.transports.simulated import SimulatorLink
from testbench.protocols.minrpc.client.bare import BareRequester
from testbench.protocols.minrpc.serve import tvm_client
from testbench.protocols.minrpc.serve.bridge import MAX_PACKET, bridge
from testbench.protocols.minrpc.serve.tvm_client import ClientGone, TvmClient
from testbench.protocols.minrpc.wire.bare import MAGIC, Greeting
from testbench.protocols.minrpc.wire.ffi import FFI
from testbench.protocols.minrpc.wire.packets import (
    FFI_SYSTEM_LIB,
    VOID,
    Code,
    CopyAck,
    CopyFrom,
    CopyTo,
    InitServer,
    Syscall,
)
from testbench.protocols.minrpc.wire.values import Handle, TensorRef, UInt
from testbench.serve.ports import Acceptor
from testbench.trace.log import WireLog
from testbench.trace.taps import LoggingLink
from tests.serve.server import PATIENCE, serving

HELLO = Greeting(MAGIC, "client:").encode()
OPENING = HELLO + FFI.encode(InitServer())


@contextmanager
def bridged(link, dialect=None):
    """A bridge for one client, on a thread. Gives its address, and what it has said."""
    said = []

    def attend():
        with acceptor.accept(PATIENCE) as client:
            try:
                bridge(TvmClient(client, MAX_PACKET), link, dialect, PATIENCE, said.append)
            except ClientGone as left:
                said.append(str(left))

    with closing(Acceptor("127.0.0.1", 0)) as acceptor:
        thread = threading.Thread(target=attend, daemon=True)
        thread.start()
        yield f"tvm://{acceptor.address}", said
        thread.join(PATIENCE)
        assert not thread.is_alive()


def raw(address):
    return socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), PATIENCE)


def until_dropped(connection):
    heard = b""
    with suppress(ConnectionError):
        while data := connection.recv(4096):
            heard += data
    return heard


def use(address, **options):
    data = np.arange(40_000, dtype="float32")
    with testbench.connect(address, timeout=PATIENCE, **options) as device:
        a, out = device.array(data), device.empty(data.shape)
        device.system_lib()["add"](a, a, out)
        assert np.array_equal(out.numpy(), 2 * data)
        with pytest.raises(testbench.RemoteError, match="sensor not ready"):
            device.system_lib()["fail"]()


@pytest.mark.parametrize(
    ("ours", "theirs"), [(None, "classic"), (None, "ffi"), ("classic", None), ("ffi", None)]
)
def test_either_dialect_reaches_a_framed_device(ours, theirs):
    log = WireLog()
    with (
        LoggingLink(testbench.open_link("sim://?rx_buffer=2048"), log) as link,
        bridged(link, ours) as (address, _),
    ):
        use(address, dialect=theirs)
    assert len(log.replies) > 2 * 160_000 / 2048
    assert log.violations == []


def test_older_firmware_gets_the_old_name_an_int_for_a_bool_and_a_handles_kind():
    simulator, log = testbench.Simulator(), WireLog()
    del simulator._runtime._globals[FFI_SYSTEM_LIB]
    with (
        bridged(LoggingLink(SimulatorLink(simulator), log)) as (address, _),
        testbench.connect(address) as device,
    ):
        library = device.function(FFI_SYSTEM_LIB)()
        assert device.function("tvm.rpc.server.ModuleGetFunction")(library, "echo", True)(True) is True
    assert '"echo", 1)' in log.text()
    assert "FreeHandle(handle 0x8000 <runtime.SystemLib>, 9)" in log.text()


def test_a_large_copy_is_split_and_what_is_left_behind_is_freed():
    simulator, data = testbench.Simulator(256), bytes(range(250)) * 8
    with bridged(SimulatorLink(simulator)) as (address, _), testbench.open_link(address) as link:
        channel = BareRequester(link)
        channel.start(PATIENCE)
        block = channel.request(Syscall(Code.DevAllocDataWithScope, (TensorRef(0, (2000,)), None)), PATIENCE)
        tensor = TensorRef(block.value.handle, (2000,))
        assert channel.request(CopyTo(tensor, data), PATIENCE) == VOID
        assert channel.request(CopyFrom(tensor, 2000), PATIENCE) == CopyAck(data)
        assert simulator.heap.used == 2000
    assert simulator.heap.used == 0


def test_what_cannot_be_translated_gets_an_exception_that_says_why():
    simulator = testbench.Simulator(functions={"huge": lambda: UInt(2**63)})
    with bridged(SimulatorLink(simulator)) as (address, _), testbench.connect(address) as device:
        for request, reason in [
            (InitServer(args=("rpc.LocalSession",)), "constructor"),
            (InitServer("0.9"), "speaks version 0.8.0"),
            (Syscall(Code.FreeHandle, (Handle(5),)), "its kind is unknown"),
            (Syscall(Code.GetGlobalFunc, (5,)), "malformed packet"),
            (CopyFrom(TensorRef(0, (1,)), 2**60), "over the limit"),
        ]:
            with pytest.raises(testbench.RemoteError, match=reason):
                device.request(request)
        with pytest.raises(testbench.RemoteError, match="9223372036854775808u cannot be translated"):
            device.system_lib()["huge"]()
        assert device.system_lib()["echo"](1) == 1


def test_after_a_reset_stale_addresses_do_not_reach_the_device():
    simulator = testbench.Simulator()
    with bridged(SimulatorLink(simulator)) as (address, said), testbench.connect(address) as device:
        tensor = device.array([1.0])
        simulator.reset()
        with pytest.raises(testbench.RemoteError, match="the device reset"):
            tensor.numpy()
        with pytest.raises(testbench.RemoteError, match="connect again"):
            tensor.numpy()
        tensor.free()
    assert "the device reset" in said[0]


@pytest.mark.parametrize(
    ("sent", "reason"),
    [
        (b"", "it was silent"),
        (HELLO, "it was silent"),
        (HELLO[:6], "stalled after 6 bytes of a handshake"),
        (OPENING + OPENING[-29:-3], "stalled after 26 of the 29 bytes of a packet"),
    ],
)
def test_a_client_that_stalls_is_dropped(monkeypatch, sent, reason):
    monkeypatch.setattr(tvm_client, "GRACE", 0.05)
    with closing(Acceptor("127.0.0.1", 0)) as acceptor, raw(acceptor.address) as client:
        client.sendall(sent)
        with acceptor.accept(PATIENCE) as link, pytest.raises(ClientGone, match=reason):
            bridge(TvmClient(link, MAX_PACKET), testbench.open_link(), None, PATIENCE, print)


def test_a_sessions_own_time_limit_is_kept():
    with bridged(testbench.open_link()) as (address, _), raw(address) as client:
        client.sendall(Greeting(MAGIC, "client: -timeout=0.01").encode() + FFI.encode(InitServer()))
        assert b"RPCSessionTimeoutError: " in until_dropped(client)


def test_the_bridge_and_the_proxy_serve_the_next_client_after_a_faulty_one(tmp_path, cli):
    capture = tmp_path / "capture"
    with serving("--tvm", 0) as server, serving(server.address, "--tvm", 0, "--record", capture) as proxy:
        for each in server, proxy:
            for sent in b"GET / HTTP/1.1\r\n", HELLO[:4] + b"\xff" * 4, OPENING + b"\xff" * 12, OPENING[:-3]:
                with raw(each.address) as client:
                    client.sendall(sent)
                    with suppress(OSError):
                        client.shutdown(socket.SHUT_WR)
                    until_dropped(client)
            for dialect in "classic", "ffi":
                use(each.address, dialect=dialect)
        for errors in proxy.stop(), server.stop():
            for reason in "magic number", "claims a key", "over the limit", "left after 26 of the 29 bytes":
                assert errors.count(reason) == 1
    decoded = cli("decode", capture)
    assert (decoded.returncode, decoded.stdout.count("<add>(float32[40000]")) == (0, 2)


def test_the_proxy_outlives_a_server_that_is_not_there():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with serving(f"tvm://127.0.0.1:{unused.getsockname()[1]}", "--tvm", 0) as proxy:
            for _ in range(2):
                with pytest.raises(testbench.LinkClosed):
                    testbench.connect(proxy.address)
            proxy.wait_for("cannot connect to tvm://")
