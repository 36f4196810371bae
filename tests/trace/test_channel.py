"""The logging and recording links, and the log inside the simulator."""

import gc
import io
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import testbench
from testbench.links.base import LinkWrapper
from testbench.protocols.minrpc.trace.bare import BareListener
from testbench.protocols.minrpc.trace.listener import FramedListener
from testbench.protocols.minrpc.trace.tvm_lines import ServerLog
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.codec import HEAD
from testbench.protocols.minrpc.wire.fields import MalformedPacket
from testbench.protocols.minrpc.wire.packets import Call, Code, InitServer, Return, Syscall
from testbench.protocols.minrpc.wire.values import CPU, FLOAT32, UINT8, FunctionRef, Handle, UInt
from testbench.trace.capture import read_capture
from testbench.trace.lines import json_line
from testbench.trace.log import WireLog
from testbench.trace.playback import play
from testbench.trace.taps import LoggingLink, RecordingLink, watch
from tests.trace.loop import Loop
from tests.trace.traffic import BOOT, FAULTY, ask, host


def work(device):
    data = np.arange(20_000, dtype="float32")
    library, a, out = device.system_lib(), device.array(data), device.empty(data.shape)
    library["add"](a, a, out)
    library["say"]()
    library.time("add", a, a, out, number=1)
    with pytest.raises(testbench.RemoteError):
        library["fail"]()
    assert np.array_equal(out.numpy(), 2 * data)


frames = sorted({chunk.data for _, _, traffic in FAULTY for chunk in BOOT + traffic if len(chunk.data) < 200})
writes = st.lists(st.sampled_from(frames) | st.binary(max_size=20), max_size=12)


@given(writes, st.integers(1, 100), st.booleans())
def test_any_bytes_pass_unchanged_and_are_accounted_for(tmp_path_factory, writes, step, framed):
    log, path = WireLog(), tmp_path_factory.getbasetemp() / "transparent.jsonl"
    with LoggingLink(RecordingLink(Loop(step, framed), path), log) as link:
        for data in writes:
            link.send(data, 1)
            assert link.read(0) == data
    sent = b"".join(writes)
    unguarded = FramedListener(json_line) if framed else BareListener(json_line, None)
    for chunk in read_capture(path):
        unguarded.feed(chunk.direction, chunk.data, chunk.time)
    unguarded.finish(None)
    for direction in "h2d", "d2h":
        assert b"".join(chunk.data for chunk in read_capture(path) if chunk.direction == direction) == sent
        if framed:
            assert sum(event.size for event in log.events if event.direction == direction) == len(sent)


@pytest.mark.parametrize("target", ["sim://", "sim://?rx_buffer=256"])
def test_a_clean_session_has_no_violation_live_or_recorded(target, tmp_path):
    live, replayed = WireLog(), WireLog()
    with testbench.connect(LoggingLink(testbench.open_link(target), live), record=tmp_path / "c") as device:
        work(device)
        kept = device.empty(4)
        device.reset()
        work(device)
    del kept
    play(read_capture(tmp_path / "c"), replayed)
    assert live.violations == []
    assert live.logs == ["hello from the device"] * 2
    assert [reply.request for reply in live.replies] == live.requests
    assert [line[12:] for line in replayed.text().split("\n")] == [
        line[12:] for line in live.text().split("\n")
    ]
    assert live.text(last=2).split("\n") == live.text().split("\n")[-2:]


def test_a_reply_that_was_only_late_is_no_violation():
    class Slow(LinkWrapper):
        asleep = False

        def read(self, timeout):
            return b"" if self.asleep else self.inner.read(timeout)

    slow, log = Slow(testbench.open_link()), WireLog()
    with testbench.connect(LoggingLink(slow, log)) as device:
        echo, tensor = device.system_lib()["echo"], device.array([1.0])
        slow.asleep = True
        with pytest.raises(testbench.DeviceTimeout):
            echo(1)
        slow.asleep = False
        assert tensor.numpy() == [1.0]
    assert log.violations == []


def test_finish_reports_a_leak_once_and_keeps_the_link():
    log = WireLog()
    link = LoggingLink(testbench.open_link(), log)
    with testbench.connect(link) as device:
        tensor = device.array([1.0])
        link.finish()
        link.finish()
        assert [violation.kind for violation in log.violations] == ["leak"]
        assert tensor.numpy() == [1.0]
    assert len(log.violations) == 1


def test_a_reply_and_a_line_of_noise_are_logged_as_they_come():
    stream = io.StringIO()
    with testbench.connect(log=stream) as device:
        device.system_lib()["echo"](41)
        assert stream.getvalue().endswith("< Return 41\n")
    link = watch(Loop(100), log=stream)
    link.send(b"HardFault\r\n", 1)
    assert stream.getvalue().endswith('noise, 11 bytes: "HardFault\\r\\n"\n')


def test_outputs_that_fail_break_neither_the_traffic_nor_each_other(caplog, tmp_path):
    closed, log = io.StringIO(), WireLog()
    closed.close()
    recording = RecordingLink(testbench.open_link(), tmp_path / "capture")
    recording._capture.close()
    with testbench.connect(LoggingLink(recording, lambda event: 1 / 0, log), log=closed) as device:
        work(device)
    assert len(log.requests) == len(log.replies) > 10
    assert caplog.text.count("has stopped") == 3


def test_a_capture_that_cannot_be_made_is_refused_before_any_traffic(tmp_path):
    with pytest.raises(testbench.UsageError, match="cannot write"):
        testbench.connect(record=tmp_path)


@pytest.mark.slow
def test_a_listeners_memory_does_not_grow_with_the_traffic(monkeypatch):
    for cap in "blocks._MAX_BLOCKS", "blocks._MAX_FREED", "names._MAX_HANDLES", "conversation._MAX_WAITING":
        monkeypatch.setattr(f"testbench.protocols.minrpc.trace.{cap}", 4096 if "WAITING" in cap else 32)
    listener, held = FramedListener(lambda event: None), []
    tracemalloc.start()
    for number in range(1, 601):
        address = Return(Handle(64 * number))
        for chunk in (
            ask(Syscall(Code.DevAllocData, (CPU, 8, 8, UINT8)), address)
            + ask(Syscall(Code.DevFreeData, (CPU, address.value))) * (number % 2)
            + ask(Syscall(Code.GetGlobalFunc, ("f",)), address)
            + (host(Call(1)) if number > 300 else [])
        ):
            listener.feed(chunk.direction, chunk.data, None)
        if number % 200 == 0:
            gc.collect()
            sys._clear_type_cache()  # it keeps up to 4,096 of the names that `match` looks up
            held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] - held[0] < 10_000


def test_the_simulators_own_log_has_the_servers_spellings():
    stream = io.StringIO()
    with testbench.connect(testbench.Simulator(observer=ServerLog(stream))) as device:
        device.request(InitServer())
        library = device.system_lib()
        device.array(np.zeros(6, "float32")).numpy()
        for value in UInt(7), FLOAT32:
            library["echo"](value)
        with pytest.raises(testbench.RemoteError):
            library["fail"](FunctionRef(0x80010000))
    for ending in [
        "kInitServer, Init Server-> ReturnVoid",
        'kGetGlobalFunc, ["runtime.SystemLib"; ]-> ReturnHandle: 0x80010001',
        "num_bytes:24-> CopyFromRemote: 24, 0x20000000",
        "ModuleGetFunction::echo>, [(uint64)7; ]-> [(int64)1; (uint64)7; ]",
        "[(int64)5; DLDataType(code,bits,lane)(2,32,1); ]",
        "[(PackedFuncHandle)0x80010000; ]-> Exception: sensor not ready",
        "kFreeHandle, handle: 0x8000 <runtime.SystemLib>-> ReturnVoid",
    ]:
        assert ending + "\n" in stream.getvalue()


@pytest.mark.parametrize(
    ("packet", "status"),
    [
        (b"\x01", "kReadError"),
        (HEAD.pack(4, -1), "kUnknownRPCCode"),
        (HEAD.pack(12, 9) + bytes.fromhex("01000000 63000000"), "kUnknownTypeCode"),
        (HEAD.pack(24, 9) + bytes.fromhex("01000000 08000000") + bytes(12), "kInvalidTypeCodeObject"),
        (CLASSIC.encode(Syscall(Code.GetGlobalFunc, (1,))), "kCheckError"),
    ],
)
def test_the_simulators_log_names_what_it_cannot_read(packet, status):
    stream = io.StringIO()
    with pytest.raises(MalformedPacket) as raised:
        CLASSIC.decode(packet)
    ServerLog(stream)(raised.value, None)
    assert stream.getvalue() == f"-> ERROR: {status}\n"
