"""RPC packets, whatever the dialect."""

from dataclasses import dataclass, field
from enum import IntEnum
from types import NoneType
from typing import ClassVar

from testbench.protocols.minrpc.wire.session import HEADER_SIZE
from testbench.protocols.minrpc.wire.values import DType, Handle, OwnedTensor, Place, TensorRef, Value

LENGTH_SIZE = 8
BUFFER_OVERHEAD = HEADER_SIZE + LENGTH_SIZE  # a device with a buffer of N bytes advertises N less this
PROTOCOL_VERSION = "0.8.0"

SYSTEM_LIB = "runtime.SystemLib"
FFI_SYSTEM_LIB = "ffi.SystemLib"  # its name since TVM 0.22
MODULE_GET_FUNCTION = "tvm.rpc.server.ModuleGetFunction"
MAX_PACKET_SIZE = "tvm.rpc.server.GetCRTMaxPacketSize"
TIME_EVALUATOR = "runtime.RPCTimeEvaluator"
RANDOM_FILL = "tvm.contrib.random.random_fill"


class Code(IntEnum):
    """Spelled as in TVM, so that a log can be searched for in its sources."""

    Shutdown = 1
    InitServer = 2
    CallFunc = 3
    Return = 4
    Exception = 5
    CopyFromRemote = 6
    CopyToRemote = 7
    CopyAck = 8
    GetGlobalFunc = 9
    FreeHandle = 10
    DevSetDevice = 11
    DevGetAttr = 12
    DevAllocData = 13
    DevFreeData = 14
    DevStreamSync = 15
    CopyAmongRemote = 16
    DevAllocDataWithScope = 17
    DevCreateStream = 18
    DevFreeStream = 19
    DevSetStream = 20
    DevGetCurrentStream = 21


REPLY_CODES = frozenset([Code.Return, Code.Exception, Code.CopyAck])


class HandleKind(IntEnum):
    """FreeHandle's second argument. The FFI dialect has none."""

    OBJECT = 8
    MODULE = 9
    FUNCTION = 10
    TENSOR = 13


# The argument types that each system call accepts. The codec refuses any others.
SIGNATURES: dict[int, list[tuple[type, ...]]] = {
    Code.GetGlobalFunc: [(str,)],
    Code.FreeHandle: [(Handle, int)],
    Code.DevSetDevice: [(Place,)],
    Code.DevGetAttr: [(Place, int)],
    Code.DevAllocData: [(Place, int, int, DType)],
    Code.DevFreeData: [(Place, Handle)],
    Code.DevStreamSync: [(Place, Handle)],
    Code.CopyAmongRemote: [(TensorRef, TensorRef, Handle)],
    Code.DevAllocDataWithScope: [(TensorRef, NoneType), (TensorRef, str)],
    Code.DevCreateStream: [(Place,)],
    Code.DevFreeStream: [(Place, Handle)],
    Code.DevSetStream: [(Place, Handle)],
    Code.DevGetCurrentStream: [(Place,)],
}


@dataclass(frozen=True, slots=True)
class Empty:
    """A length of 0, and nothing else. It has no reply."""

    code: ClassVar[int] = 0


@dataclass(frozen=True, slots=True)
class Shutdown:
    code: ClassVar[int] = Code.Shutdown


@dataclass(frozen=True, slots=True)
class InitServer:
    code: ClassVar[int] = Code.InitServer
    version: str = PROTOCOL_VERSION
    args: tuple[Value, ...] = ()


@dataclass(slots=True, unsafe_hash=True)  # never changed, but frozen would triple the cost of making one
class Call:
    code: ClassVar[int] = Code.CallFunc
    function: int
    args: tuple[Value, ...] = ()


@dataclass(frozen=True, slots=True)
class CopyFrom:
    code: ClassVar[int] = Code.CopyFromRemote
    tensor: TensorRef
    size: int


@dataclass(frozen=True, slots=True)
class CopyTo:
    code: ClassVar[int] = Code.CopyToRemote
    tensor: TensorRef
    data: bytes


@dataclass(frozen=True, slots=True)
class Syscall:
    """Any code from 9 up, known or not."""

    code: int
    args: tuple[Value, ...] = ()


@dataclass(frozen=True, slots=True)
class Return:
    """The reply to a system call or an upload: one value."""

    code: ClassVar[int] = Code.Return
    value: Value = None


@dataclass(frozen=True, slots=True)
class Ready:
    """A Return of no values: the one reply to InitServer that clients of both dialects accept."""

    code: ClassVar[int] = Code.Return


@dataclass(slots=True, unsafe_hash=True)  # as `Call` is
class Result:
    """The reply to a call: a tagged Return."""

    code: ClassVar[int] = Code.Return
    value: Value | OwnedTensor = None
    # The FFI dialect has several tags for one kind of value. This is the one that came, to send it on as is.
    ffi_tag: int | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Raised:
    """An Exception."""

    code: ClassVar[int] = Code.Exception
    text: str


@dataclass(frozen=True, slots=True)
class CopyAck:
    code: ClassVar[int] = Code.CopyAck
    data: bytes


Request = Empty | Shutdown | InitServer | Call | CopyFrom | CopyTo | Syscall
Reply = Return | Ready | Result | Raised | CopyAck
Packet = Request | Reply

VOID = Return()

_RETURNS_HANDLE = {
    Code.GetGlobalFunc,
    Code.DevAllocData,
    Code.DevAllocDataWithScope,
    Code.DevCreateStream,
    Code.DevGetCurrentStream,
}


def expects_reply(request: Request) -> bool:
    return not isinstance(request, Empty | Shutdown)


def is_reply_to(request: Request, reply: Packet) -> bool:
    """Whether `reply` is of a kind that can answer `request`. An Exception can answer any."""
    if type(reply) is Raised:
        return True
    if type(request) is Call:
        return type(reply) is Result
    match request:
        case CopyFrom():
            return isinstance(reply, CopyAck) and len(reply.data) == request.size
        case InitServer():
            return reply in (VOID, Ready())
        case Syscall(code) if code in _RETURNS_HANDLE:
            return isinstance(reply, Return) and isinstance(reply.value, Handle)
        case Syscall(code) if code == Code.DevGetAttr or code not in SIGNATURES:
            return isinstance(reply, Return)
    return reply == VOID


def upload_overhead(ndim: int = 1) -> int:
    """What a CopyToRemote counts in its length field beside the data."""
    return 44 + 8 * ndim


def allocation_size(request: Request) -> int | None:
    """The bytes that a request asks the heap for; None if it is no allocation."""
    match request:
        case Syscall(Code.DevAllocData, (_, int(size), *_)):
            return size
        case Syscall(Code.DevAllocDataWithScope, (TensorRef() as tensor, _)):
            return tensor.nbytes
    return None
