"""For each planted bug, the requests that show it."""

from testbench.firmware.build import DEFAULT_RX_BUFFER
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.frames import PADDING, START, encode_frame, escape
from testbench.protocols.minrpc.wire.packets import (
    SYSTEM_LIB,
    VOID,
    Code,
    CopyAck,
    CopyFrom,
    CopyTo,
    Raised,
    Return,
    Syscall,
)
from testbench.protocols.minrpc.wire.session import Kind, Message
from testbench.protocols.minrpc.wire.values import CPU, NULL, Handle, TensorRef
from tests.firmware.peer import allocation, lookup, seal

MISSING, NOT_FOUND = lookup("no.such"), Return(NULL)
TRIGGERS = {}


def trigger(bug, stops_in=None):
    """Registers a function that returns whether the device kept the contract."""

    def register(function):
        TRIGGERS[bug] = function, stops_in
        return function

    return register


def serves_next(peer, before):
    peer.send(before)
    return peer.ask(MISSING) == NOT_FOUND


def lookup_of_size(peer, size):
    return peer.ask(lookup("x" * (size - len(peer.payload(lookup(""))))))


def holds(peer, address, data):
    return peer.ask(CopyFrom(TensorRef(address, (len(data),)), len(data))) == CopyAck(data)


def block_of(peer, data):
    address = peer.allocate(len(data))
    peer.ask(CopyTo(TensorRef(address, (len(data),)), data))
    return address


@trigger("off-by-one")
def request_after_a_full_buffer(peer):
    assert lookup_of_size(peer, DEFAULT_RX_BUFFER) == NOT_FOUND
    return peer.ask(MISSING) == NOT_FOUND


@trigger("full-buffer-dropped")
def payload_that_just_fits(peer):
    return lookup_of_size(peer, DEFAULT_RX_BUFFER) == NOT_FOUND


@trigger("nested-frame")
def frame_inside_one_too_large(peer):
    return serves_next(peer, START + escape((1 << 20).to_bytes(4, "little") + peer.frame(lookup(SYSTEM_LIB))))


@trigger("stale-buffer")
def request_after_a_wrong_crc(peer):
    frame = peer.frame(allocation(8))
    return serves_next(peer, frame[:-1] + bytes([frame[-1] ^ 1]))


@trigger("cut-frame")
def request_after_a_cut_frame(peer):
    return serves_next(peer, START + b"\x10")


@trigger("escape-hang", stops_in="minrpc_receive")
def invalid_escape(peer):
    return serves_next(peer, START + b"\xff\x00")


@trigger("padding-as-data")
def padded_request(peer):
    payload = peer.payload(MISSING)
    peer.send(seal(START + PADDING + escape(len(payload).to_bytes(4, "little") + payload)))
    return peer.reply() == NOT_FOUND


@trigger("unescaped-crc")
def reply_whose_crc_holds_ff(peer):
    contents = (number.to_bytes(2, "little") for number in range(1 << 16))
    data = next(data for data in contents if peer.frame(CopyAck(data))[-1] == 0xFF)
    return holds(peer, block_of(peer, data), data)


@trigger("any-session")
def packet_of_another_session(peer):
    stranger = Message(peer.session ^ 0x4040, Kind.NORMAL, CLASSIC.encode(lookup(SYSTEM_LIB)))
    return serves_next(peer, encode_frame(stranger.encode()))


@trigger("handshake-clears-heap")
def block_after_a_new_handshake(peer):
    address = block_of(peer, b"kept")
    peer.handshake(2)
    return holds(peer, address, b"kept")


@trigger("length-wrap", stops_in="read_string")
def string_of_the_largest_length(peer):
    return isinstance(peer.ask(CLASSIC.encode(lookup(""))[:-8] + b"\xff" * 8), Raised)


@trigger("unknown-type-hang", stops_in="read_argument")
def unknown_type_code(peer):
    packet = CLASSIC.encode(Syscall(Code.GetGlobalFunc, (None,)))
    return isinstance(peer.ask(packet[:-4] + (99).to_bytes(4, "little")), Raised)


@trigger("stack-overrun", stops_in="minrpc_give_global")
def long_name(peer):
    return peer.ask(lookup("x" * 100)) == NOT_FOUND


@trigger("stack-overflow", stops_in="copy_from_remote")
def large_download(peer):
    size = 20_000
    return isinstance(peer.ask(CopyFrom(TensorRef(peer.allocate(size), (size,)), size)), CopyAck)


@trigger("ignored-offset")
def upload_at_an_offset(peer):
    address = block_of(peer, b"ab")
    peer.ask(CopyTo(TensorRef(address, (1,), offset=1), b"X"))
    return holds(peer, address, b"aX")


@trigger("unchecked-allocation", stops_in="allocate")
def allocation_too_large(peer):
    return isinstance(peer.ask(allocation(1 << 30)), Raised)


@trigger("size-truncated")
def allocation_past_32_bits(peer):
    return isinstance(peer.ask(allocation((1 << 32) + 16)), Raised)


@trigger("use-after-free")
def block_above_a_freed_one(peer):
    blocks = peer.allocate(8), peer.allocate(8)
    return all(peer.ask(Syscall(Code.DevFreeData, (CPU, Handle(block)))) == VOID for block in blocks)


@trigger("lock-leak", stops_in="minrpc_heap_allocate")
def allocation_after_a_failed_one(peer):
    peer.ask(allocation(1 << 30))
    return isinstance(peer.ask(allocation(8)), Return)


@trigger("dangling-stream", stops_in="sync_stream")
def set_free_sync(peer):
    codes = Code.DevSetStream, Code.DevFreeStream, Code.DevStreamSync
    return all(peer.ask(Syscall(code, (CPU, NULL))) == VOID for code in codes)
