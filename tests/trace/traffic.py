"""minRPC traffic for tests, sound and faulty."""

from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.frames import encode_frame
from testbench.protocols.minrpc.wire.packets import (
    MAX_PACKET_SIZE,
    VOID,
    Call,
    Code,
    CopyAck,
    CopyFrom,
    CopyTo,
    Raised,
    Result,
    Return,
    Shutdown,
    Syscall,
)
from testbench.protocols.minrpc.wire.session import (
    TERMINATE,
    Kind,
    Message,
    start_init,
    start_reply,
)
from testbench.protocols.minrpc.wire.values import CPU, UINT8, Handle, OwnedTensor, TensorRef
from testbench.trace.capture import Chunk, Mark
from testbench.trace.chunks import LineError
from testbench.trace.log import WireLog
from testbench.trace.playback import play
from testbench.wire.frames import Direction

SESSION = start_reply(1, 2).session
BLOCK = 0x1000


def wire(item, session=SESSION):
    if isinstance(item, bytes):
        return item
    message = item if isinstance(item, Message) else Message(session, Kind.NORMAL, CLASSIC.encode(item))
    return encode_frame(message.encode())


def host(*items):
    return [Chunk(Direction.TO_DEVICE, wire(item)) for item in items]


def device(*items):
    return [Chunk(Direction.TO_HOST, wire(item)) for item in items]


def ask(request, reply=VOID):
    return host(request) + device(reply)


def hear(chunks):
    log = WireLog()
    play(chunks, log)
    return log


def upload(size, offset=0, address=BLOCK):
    return CopyTo(TensorRef(address, (size,), offset=offset), bytes(size))


LOOKUP = Syscall(Code.GetGlobalFunc, ("f",))
FOUND = Return(Handle(7))
GARBLED = Message(SESSION, Kind.NORMAL, b"\x01\x02\x03")
BOOT = host(start_init(1)) + device(TERMINATE, start_reply(1, 2))
AGAIN = host(TERMINATE, start_init(1)) + device(start_reply(1, 2))
ALLOCATE = ask(Syscall(Code.DevAllocData, (CPU, 64, 8, UINT8)), Return(Handle(BLOCK)))
FREE = ask(Syscall(Code.DevFreeData, (CPU, Handle(BLOCK))))
FORGET = ask(Syscall(Code.FreeHandle, (Handle(7), 10)))
LIMIT = ask(Syscall(Code.GetGlobalFunc, (MAX_PACKET_SIZE,)), FOUND) + ask(Call(7), Result(100))
RETURNED = ask(Call(1), Result(OwnedTensor(TensorRef(BLOCK, (64,)), 7)))
RESET = [Chunk(Direction.TO_DEVICE, b"", None, Mark.RESET)]
MARKED = [Chunk(Direction.TO_HOST, wire(FOUND), errors=(LineError(9, "parity", "here"),))]


def of_payload(size):
    return Call(1, (bytes(size - 39),))


FAULTY = [
    ("bad-crc", "wrong CRC", host(wire(LOOKUP)[:-1] + b"\0") + ask(LOOKUP, FOUND)),
    ("bad-escape", "invalid escape", device(wire(VOID)[:9] + b"\xff\x01")),
    ("line-error", "1 parity error in these bytes, here", host(LOOKUP) + MARKED),
    ("cut", "after 4 of", host(wire(LOOKUP)[:10]) + ask(LOOKUP, FOUND)),
    ("cut", "from the device", device(wire(VOID)[:10])),
    ("too-large", "payload is 65,537 bytes", ask(of_payload(65537), Result())),
    ("too-large", "payload is 70,015 bytes", ask(CopyFrom(TensorRef(0, (0,)), 0), CopyAck(bytes(70000)))),
    ("too-large", "4,294,967,295", host(b"\xff\xfd" + b"\xff" * 8) + ask(LOOKUP, FOUND)),
    ("over-limit", "101 bytes, over the limit of 100", LIMIT + host(of_payload(112)) + ask(LOOKUP, FOUND)),
    ("over-limit", "overflows a buffer of 111", LIMIT + ask(of_payload(112), Raised("too large"))),
    ("wrong-session", "under 0x0999", host(wire(LOOKUP, 0x999))),
    ("wrong-session", "no session", host(Shutdown(), LOOKUP)),
    ("wrong-session", "answers no StartInit", device(start_reply(9, 2))),
    ("malformed", "mid-field", host(GARBLED) + ask(LOOKUP, FOUND)),
    ("malformed", "mid-field", host(GARBLED, LOOKUP) + device(Raised("what?"), FOUND)),
    ("malformed", "the device sent", ask(LOOKUP, GARBLED)),
    ("malformed", "the host sent a reply", host(VOID)),
    ("malformed", "the device sent a request", ask(LOOKUP, LOOKUP)),
    ("malformed", "too short", host(encode_frame(b"\x01"))),
    ("malformed", "unknown type 0x44", host(Message(SESSION, 0x44))),
    ("malformed", "nonce 0", host(start_init(0))),
    ("unexpected-reply", "no request", ask(LOOKUP, FOUND) + device(FOUND)),
    ("wrong-reply", 'cannot answer GetGlobalFunc("f")', ask(LOOKUP, VOID)),
    ("wrong-reply", "CopyAck", ALLOCATE + ask(CopyFrom(TensorRef(BLOCK, (4,)), 4), CopyAck(b"abc")) + FREE),
    ("unanswered", "no reply came", host(LOOKUP)),
    ("unanswered", "a new session", host(LOOKUP) + AGAIN + ask(LOOKUP, FOUND)),
    ("unanswered", "the device reset", ask(LOOKUP, TERMINATE)),
    ("unanswered", "a later request", host(Call(1)) + ask(LOOKUP, FOUND)),
    ("out-of-bounds", "1 past the end", ALLOCATE + ask(upload(33, 32)) + FREE),
    ("out-of-bounds", "1 past the end", ALLOCATE + ask(Call(1, (TensorRef(BLOCK, (65,)),)), Result()) + FREE),
    ("out-of-bounds", "in no block", ask(CopyFrom(TensorRef(BLOCK, (1,)), 1), Raised("no"))),
    ("out-of-bounds", "in no block", ALLOCATE + RESET + BOOT + ask(upload(1))),
    ("use-after-free", "has been freed", ALLOCATE + FREE + ask(upload(1, address=BLOCK + 8))),
    ("use-after-free", "freed before", ALLOCATE + FREE + FREE),
    ("use-after-free", "<f> has been freed", ask(LOOKUP, FOUND) + FORGET + ask(Call(7), Result())),
    ("use-after-free", "has been freed", RETURNED + FORGET + ask(upload(1))),
    ("bad-free", "not a block", FREE),
    ("bad-free", "not the start", ALLOCATE + ask(Syscall(Code.DevFreeData, (CPU, Handle(BLOCK + 1)))) + FREE),
    ("leak", "64 bytes at 0x1000", ALLOCATE + AGAIN),
    ("leak", "64 bytes at 0x1000", RETURNED),
]
