"""Clause 1: valid requests get the right replies, however they are split, escaped or padded."""

from collections.abc import Callable

from testbench.checks.check import Checks, Risk
from testbench.checks.failure import Skip
from testbench.checks.patterns import pattern
from testbench.protocols.minrpc.checks import blocks
from testbench.protocols.minrpc.checks.model import ABSENT, handle_of
from testbench.protocols.minrpc.checks.requests import (
    copy_among,
    download,
    free_handle,
    lookup,
    tensor_allocation,
    upload,
)
from testbench.protocols.minrpc.checks.rig import UPLOAD_OVERHEAD, MinRpcRig
from testbench.protocols.minrpc.wire import packets
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.frames import encode_frame
from testbench.protocols.minrpc.wire.packets import (
    Call,
    Code,
    CopyAck,
    CopyFrom,
    CopyTo,
    HandleKind,
    Packet,
    Syscall,
)
from testbench.protocols.minrpc.wire.session import HEADER_SIZE, TERMINATE, Kind, Message
from testbench.protocols.minrpc.wire.values import CPU, FLOAT32, NULL, ModuleRef, TensorRef
from testbench.wire.damage import Damage, DamageKind

CHECKS = Checks[MinRpcRig](clause=1)

_NAME_SIZES = 33, 65, 129, 257, 1025
_NAME_OVERHEAD = 100  # ample for the rest of a request that holds a name


@CHECKS.add(Risk.VALID)
def standard_globals(rig: MinRpcRig) -> None:
    """The globals that every host needs are there, and answer."""
    needed = [packets.MODULE_GET_FUNCTION] + ([packets.MAX_PACKET_SIZE] if rig.link.traits.framed else [])
    for name in needed:
        if not (handle := handle_of(rig.ask(lookup(name)))):
            rig.fail(f"a handle for {name}", "the device has no such function")
        rig.ask(free_handle(handle, HandleKind.FUNCTION))
    if packets.MAX_PACKET_SIZE in rig.handles:
        rig.ask(Call(rig.handles[packets.MAX_PACKET_SIZE]))
    if module := handle_of(rig.ask(Call(rig.handles[packets.SYSTEM_LIB]))):
        rig.ask(free_handle(module, HandleKind.MODULE))


def _ask_library_for(rig: MinRpcRig, name: str) -> None:
    if packets.MODULE_GET_FUNCTION in rig.handles:
        rig.ask(Call(rig.handles[packets.MODULE_GET_FUNCTION], (ModuleRef(rig.handles["library"]), name, 1)))


@CHECKS.add(Risk.VALID)
def missing_function(rig: MinRpcRig) -> None:
    """A name that the device lacks gives a null handle, also if it is the start of one that it has."""
    for name in ABSENT, packets.SYSTEM_LIB[:-1], "":
        rig.ask(lookup(name))
    _ask_library_for(rig, ABSENT)


@CHECKS.add(Risk.UNUSUAL, traffic=4000)
def long_name(rig: MinRpcRig) -> None:
    """A name may be of any length that fits in a packet."""
    room = rig.capacity.promised - _NAME_OVERHEAD if rig.link.traits.framed else _NAME_SIZES[-1]
    for size in sorted({min(size, room) for size in _NAME_SIZES}):
        name = ABSENT.ljust(size, "x")
        rig.ask(lookup(name))
        _ask_library_for(rig, name)


@CHECKS.add(Risk.VALID, traffic=4000)
def copy_round_trip(rig: MinRpcRig) -> None:
    """What is uploaded comes back, at awkward sizes, and no other block changes."""
    for size in 1, 7, 8, 33, 257:
        blocks.filled(rig, size)
    rig.ask(Syscall(Code.DevStreamSync, (CPU, NULL)))


@CHECKS.add(Risk.VALID)
def copy_offset(rig: MinRpcRig) -> None:
    """A copy at a byte offset into a tensor touches those bytes and no others."""
    tensor = TensorRef(0, (2, 3, 4), FLOAT32)
    if not (address := handle_of(rig.ask(tensor_allocation(tensor)))):
        raise Skip(f"the device cannot allocate {tensor.nbytes} bytes")
    blocks.write(rig, address, pattern(tensor.nbytes))
    for offset, size in (4, 8), (88, 8), (36, 20):
        piece = TensorRef(address, (1, size // 4), FLOAT32, offset)
        rig.ask(CopyTo(piece, pattern(size, 150 + offset)))
        rig.ask(CopyFrom(piece, size))


@CHECKS.add(Risk.UNUSUAL)
def argument_offset(rig: MinRpcRig) -> None:
    """`random_fill` writes nothing outside a tensor that starts at a byte offset."""
    rig.require_frames()
    if not (fill := handle_of(rig.ask(lookup(packets.RANDOM_FILL)))):
        raise Skip(f"the device has no {packets.RANDOM_FILL}")
    reply = rig.ask(Call(fill, (TensorRef(blocks.filled(rig, 48), (4,), FLOAT32, 16),)))
    if isinstance(reply, packets.Raised):
        raise Skip(f"{packets.RANDOM_FILL} refused the tensor")


@CHECKS.add(Risk.VALID)
def copy_on_device(rig: MinRpcRig) -> None:
    """CopyAmongRemote moves a tensor from one block to another."""
    source, target = blocks.filled(rig, 40), blocks.filled(rig, 48)
    rig.ask(copy_among(TensorRef(source, (9,), FLOAT32, 4), TensorRef(target, (9,), FLOAT32, 8)))


@CHECKS.add(Risk.VALID)
def escaped_payload(rig: MinRpcRig) -> None:
    """`ff`, and what looks like a start or padding, is only data in a payload, in both directions."""
    address = blocks.allocate(rig, 32)
    for data in b"\xff", b"a\xff\xfdb\xff\xfec", b"\xff" * 31, b"\xfd\xfe\xff\xff\xfd\xff":
        rig.ask(upload(address, data))
        rig.ask(download(address, len(data)))


@CHECKS.add(Risk.VALID)
def escaped_length(rig: MinRpcRig) -> None:
    """A payload of 255 bytes, whose length field holds an `ff`, is taken and is sent."""
    rig.require_frames()
    if rig.capacity.promised < 255:
        raise Skip("the receive buffer is smaller than 255 bytes")
    address = blocks.filled(rig, 255)
    rig.ask(upload(address, pattern(255 - UPLOAD_OVERHEAD, 101 + address)))  # unlike what is there
    rig.ask(download(address, 255 - HEADER_SIZE - len(CLASSIC.encode(CopyAck(b"")))))


def _data_for_crc(
    rig: MinRpcRig, packet: Callable[[bytes], Packet], ending: Callable[[bytes], bool]
) -> bytes:
    """Two bytes with which `packet` makes a frame that ends as wanted. They reach every CRC."""
    candidates = (number.to_bytes(2, "little") for number in range(0x10000))
    return next(
        data
        for data in candidates
        if 0xFF not in data
        and ending(
            encode_frame(Message(rig.framed.session, Kind.NORMAL, CLASSIC.encode(packet(data))).encode())
        )
    )


_CRC_ENDINGS: list[Callable[[bytes], bool]] = [
    lambda frame: frame[-3:-1] == b"\xff\xff" and frame[-1] != 0xFF,
    lambda frame: frame[-2:] == b"\xff\xff",
]


@CHECKS.add(Risk.VALID)
def escaped_request_crc(rig: MinRpcRig) -> None:
    """A request with an `ff` in either byte of its CRC is served."""
    address = blocks.allocate(rig, 2)
    for ending in _CRC_ENDINGS:
        rig.ask(upload(address, _data_for_crc(rig, lambda data: upload(address, data), ending)))
        rig.ask(download(address, 2))


@CHECKS.add(Risk.VALID)
def escaped_reply_crc(rig: MinRpcRig) -> None:
    """A reply with an `ff` in either byte of its CRC has it escaped."""
    address = blocks.allocate(rig, 2)
    for ending in _CRC_ENDINGS:
        rig.ask(upload(address, _data_for_crc(rig, CopyAck, ending)))
        rig.ask(download(address, 2))


@CHECKS.add(Risk.VALID)
def split_writes(rig: MinRpcRig) -> None:
    """A frame may arrive in pieces of any size, which may part an escape."""
    address = blocks.allocate(rig, 8)
    for size in 1, 2, 3, 7:
        rig.send(CLASSIC.encode(upload(address, b"\xff\xff" + pattern(5, size) + b"\xff")), split=size)
        rig.ask(download(address, 8))


@CHECKS.add(Risk.VALID)
def new_session(rig: MinRpcRig) -> None:
    """One StartInit starts a new session at any time; blocks and handles outlive the old one."""
    blocks.filled(rig, 24)
    for nonce in 0x01, 0xFF, 0xFD:
        rig.handshake(nonce)
        rig.ask(Call(rig.handles[packets.SYSTEM_LIB]))


@CHECKS.add(Risk.UNUSUAL)
def padding(rig: MinRpcRig) -> None:
    """`ff fe` adds nothing in the length, in the payload, or before or inside the CRC."""
    address = blocks.allocate(rig, 4)
    for index, at in enumerate([20, 0, 2, 4, -3, -2, -1]):
        rig.ask(upload(address, pattern(4, index)), Damage(DamageKind.PAD, at))
        rig.ask(download(address, 4))


@CHECKS.add(Risk.UNUSUAL)
def empty_packet(rig: MinRpcRig) -> None:
    """A packet of length 0 has no reply, and the next request is served."""
    rig.send(CLASSIC.encode(packets.Empty()))


@CHECKS.add(Risk.DAMAGE, traffic=11000)
def many_handshakes(rig: MinRpcRig) -> None:
    """300 handshakes in a row, each a Terminate and a StartInit, leave nothing behind."""
    for _ in range(300):
        rig.handshake(after=encode_frame(TERMINATE.encode()))
    rig.ask(lookup(ABSENT))
