"""The FFI dialect beside the classic one, the splitter and the detector."""

import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbench.errors import UsageError
from testbench.protocols.minrpc.wire.bare import MAGIC, Detector, Garbage, Greeting, Oversize, Splitter
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.codec import HEAD
from testbench.protocols.minrpc.wire.ffi import FFI
from testbench.protocols.minrpc.wire.fields import MalformedPacket
from testbench.protocols.minrpc.wire.packets import VOID, Call, Code, InitServer, Ready, Result, Syscall
from testbench.protocols.minrpc.wire.values import (
    BOOL,
    CPU,
    FLOAT32,
    NULL,
    FunctionRef,
    Handle,
    ModuleRef,
    ObjectRef,
    OwnedTensor,
    Place,
    TensorRef,
    UInt,
)

handles = st.integers(0, 2**64 - 1)
dtypes = st.sampled_from([BOOL, FLOAT32])
tensors = st.builds(TensorRef, handles, st.lists(st.integers(0, 9), max_size=3).map(tuple), dtypes)
plain = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False),
    st.text(max_size=12),
    st.binary(max_size=12),
    dtypes,
    st.just(CPU),
    *(st.builds(kind, handles) for kind in (Handle, ModuleRef, FunctionRef, ObjectRef)),
)
calls = st.builds(Call, handles, st.lists(plain | tensors, max_size=4).map(tuple))
results = st.builds(Result, plain | st.builds(OwnedTensor, tensors, handles))


@pytest.mark.slow
@given(calls | results)
def test_both_dialects_carry_the_same_packets(packet):
    for dialect in FFI, CLASSIC:
        assert repr(dialect.decode(dialect.encode(packet))) == repr(packet)


@given(calls | results, st.integers(12, 200), st.binary(min_size=1, max_size=4))
def test_a_damaged_packet_is_read_or_refused(packet, at, damage):
    data = FFI.encode(packet)
    at = 12 + at % (len(data) - 12)
    with suppress(MalformedPacket):
        assert FFI.decode(data[:at] + damage + data[at + len(damage) :]).code == packet.code


def test_free_handle_loses_its_kind():
    data = FFI.encode(Syscall(Code.FreeHandle, (Handle(5), 10)))
    assert FFI.decode(data) == Syscall(Code.FreeHandle, (Handle(5),))


def test_an_unsigned_value_travels_as_an_int_if_it_fits():
    assert FFI.decode(FFI.encode(Result(UInt(7)))) == Result(7)
    with pytest.raises(UsageError, match="does not fit"):
        FFI.encode(Result(UInt(2**63)))


@pytest.mark.parametrize("tag", [7, 70, 72])
def test_each_release_has_its_own_tag_for_a_tensor(tag):
    owned = OwnedTensor(TensorRef(64, (2,)), 9)
    assert FFI.decode(FFI.encode(Result(owned, tag))).value == owned


@pytest.mark.parametrize("dialect", [CLASSIC, FFI], ids=lambda dialect: dialect.name)
@pytest.mark.parametrize(
    "packet",
    [
        VOID,
        Syscall(Code.GetGlobalFunc, ("x" * 65,)),
        Syscall(Code.DevAllocDataWithScope, (TensorRef(0, (2, 3), FLOAT32), None)),
        Syscall(Code.DevAllocDataWithScope, (TensorRef(0, ()), "global")),
        Syscall(Code.DevAllocData, (CPU, 16, 8, FLOAT32)),
        Syscall(Code.DevGetAttr, (Place(2, 0), 0)),
        Syscall(Code.DevGetAttr, (Place(2, 1), 0)),
        Syscall(Code.DevStreamSync, (CPU, NULL)),
    ],
)
def test_the_first_telling_packet_settles_the_dialect(dialect, packet):
    detector = Detector()
    for alike in InitServer(), Ready(), Syscall(Code.DevSetDevice, (CPU,)):
        assert detector.decode(dialect.encode(alike)) == alike
    assert detector.dialect is None
    assert detector.decode(dialect.encode(packet)) == packet
    assert detector.dialect is dialect


@given(st.lists(st.binary(max_size=80), max_size=5), st.integers(1, 40), st.booleans())
def test_any_split_gives_the_same_pieces(bodies, step, greeted):
    packets = [len(body).to_bytes(8, "little") + body for body in bodies]
    greetings = [Greeting(MAGIC, "client:key")] if greeted else []
    stream = b"".join([greeting.encode() for greeting in greetings] + packets)
    splitter = Splitter(48, greeted=None)
    pieces = [piece for at in range(0, len(stream), step) for piece in splitter.feed(stream[at : at + step])]
    assert [piece.content for piece in pieces] == greetings + [
        packet if len(packet) <= 48 else Oversize(packet) for packet in packets
    ]
    assert sum(piece.size for piece in pieces) == len(stream)


@pytest.mark.parametrize(
    ("start", "reason"),
    [(b"GET / HTTP", "magic"), (Greeting(MAGIC).encode()[:4] + b"\xff\xff\xff\x7f", "claims a key")],
)
def test_a_bad_handshake_is_refused_at_once(start, reason):
    [piece] = Splitter(48, greeted=True).feed(start + bytes(100))
    assert isinstance(piece.content, Garbage)
    assert reason in piece.content.reason


def test_a_huge_length_costs_no_memory():
    splitter, filler = Splitter(1 << 16, greeted=False), bytes(1 << 20)
    tracemalloc.start()
    splitter.feed(HEAD.pack(2**64 - 1, Code.CopyToRemote))
    for _ in range(50):
        assert splitter.feed(filler) == []
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert splitter.oversize == 2**64 - 1
    assert peak < 1 << 20
