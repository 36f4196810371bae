"""TVM's own log format, a line for a request and its reply, with the faults of its logger mended."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, TextIO, cast

from testbench.protocols.minrpc.trace.events import LargeEvent
from testbench.protocols.minrpc.trace.names import Names
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.fields import MalformedPacket
from testbench.protocols.minrpc.wire.packets import (
    SIGNATURES,
    Call,
    Code,
    CopyAck,
    CopyFrom,
    CopyTo,
    InitServer,
    Packet,
    Raised,
    Reply,
    Request,
    Result,
    Return,
    Syscall,
)
from testbench.protocols.minrpc.wire.values import (
    DType,
    FunctionRef,
    Handle,
    ModuleRef,
    ObjectRef,
    Place,
    TensorRef,
    UInt,
    Value,
)
from testbench.text import printable
from testbench.trace.events import Event, LogEvent, NoteEvent, ReplyEvent, RequestEvent, Violation
from testbench.trace.log import SafeSink
from testbench.wire.frames import Direction

_HANDLES = {Handle: "Opaque", ModuleRef: "Module", FunctionRef: "PackedFunc", ObjectRef: "Object"}

# TVM's status for a packet that it cannot read, by the words of our reason. Any other is a kReadError.
_STATUSES = {
    "unknown type code": "kUnknownTypeCode",
    "unknown type index": "kInvalidTypeCodeObject",
    "unknown packet code": "kUnknownRPCCode",
    "does not take": "kCheckError",
}


def _pointer(address: int) -> str:
    return hex(address) if address else "0"


def _value(value: Value) -> str:
    match value:
        case None:
            return "Nullptr"
        case bool():
            return f"(bool){str(value).lower()}"
        case int():
            return f"(int64){value}"
        case UInt():
            return f"(uint64){value.value}"
        case float():
            return f"(float){repr(value).removesuffix('.0')}"
        case str():
            return f'"{printable(value)}"'
        case bytes():
            return f"(Bytes) [size]: {len(value)}"
        case DType():
            return f"DLDataType(code,bits,lane)({value.kind},{value.bits},{value.lanes})"
        case Place():
            return f"DLDevice(type,id)({value.type},{value.id})"
        case TensorRef():
            offset = f"+{value.offset}" if value.offset else ""
            return f"(TensorHandle){_pointer(value.address)}{offset} {value.dtype}{list(value.shape)}"
    return f"({_HANDLES[type(value)]}Handle){_pointer(value.handle)}"


def _values(values: Iterable[Value]) -> str:
    return f"[{''.join(f'{_value(value)}; ' for value in values)}]"


def _copy(tensor: TensorRef) -> str:
    place, dtype = tensor.place, tensor.dtype
    return (
        f"data_handle: {_pointer(tensor.address)}, DLDevice(type,id):({place.type},{place.id}),"
        f" ndim: {len(tensor.shape)}, DLDataType(code,bits,lane): ({dtype.kind},{dtype.bits},{dtype.lanes})"
    )


def _request(packet: Packet, names: Mapping[int, str]) -> str:
    def named(handle: int) -> str:
        return _pointer(handle) + (f" <{printable(names[handle])}>" if handle in names else "")

    match packet:
        case Call():
            arguments = f", {_values(packet.args)}" if packet.args else ""
            return f"kCallFunc, call_handle: {named(packet.function)}{arguments}"
        case Syscall(Code.FreeHandle, (Handle(handle), *_)):
            return f"kFreeHandle, handle: {named(handle)}"
        case Syscall():
            title = f"k{Code(packet.code).name}" if packet.code in SIGNATURES else f"kSyscall{packet.code}"
            return f"{title}, {_values(packet.args)}"
        case CopyTo():
            return f"kCopyToRemote, {_copy(packet.tensor)}, byte_offset: {packet.tensor.offset}"
        case CopyFrom():
            return f"kCopyFromRemote, {_copy(packet.tensor)}, num_bytes:{packet.size}"
        case InitServer():
            return "kInitServer, Init Server"
    return f"k{Code(packet.code).name}" if packet.code else "kNone"


def _reply(packet: Reply) -> str:
    match packet:
        case Result():
            return _values(CLASSIC.tagged(packet))
        case Return():
            return _values([packet.value])
        case Raised():
            return f"Exception: {printable(packet.text)}"
        case CopyAck():
            return f"kCopyAck, num_bytes:{len(packet.data)}"
    return "[]"


def _side(event: Event | None) -> str:
    match event:
        case RequestEvent():
            return _request(event.packet, event.names)
        case ReplyEvent():
            return _reply(event.packet)
        case LargeEvent():
            return f"k{event.header}, packet_bytes:{event.length}"
    return ""


def tvm_line(event: Event) -> str | None:
    """A request is shown with its reply, or else by the violation that says that it had none."""
    match event:
        case ReplyEvent() | LargeEvent() if event.direction is Direction.TO_HOST:
            return f"{_side(event.request)}-> {_side(event)}"
        case LogEvent():
            return f"remote: {printable(event.text)}"
        case NoteEvent():
            return f"note: {event.text}"
        case Violation():
            return f"violation: {event}"
    return None


class ServerLog:
    """Writes the device's own view of its traffic to `stream`, in the words of TVM's server log.

    Use it as `Simulator(observer=ServerLog(sys.stderr))`.
    """

    def __init__(self, stream: TextIO) -> None:
        self._names = Names()
        self._write = SafeSink(partial(print, file=stream, flush=True), "the simulator's log").call

    def __call__(self, request: Packet | MalformedPacket, reply: Reply | None) -> None:
        """Write the line for one `request` and its `reply`, which is None if it got none."""
        if isinstance(request, MalformedPacket):
            status = next((name for words, name in _STATUSES.items() if words in str(request)), "kReadError")
            self._write(f"-> ERROR: {status}")
            return
        asked = cast(Request, request)
        line = _request(asked, self._names.of(asked))
        if reply is not None:
            line += f"-> {_server_reply(asked, reply)}"
            self._names.learn(asked, reply)
        self._write(line)


def _server_reply(request: Any, reply: Reply) -> str:
    match reply:
        case Return(None):
            return "ReturnVoid"
        case Return(Handle(handle)):
            return f"ReturnHandle: {_pointer(handle)}"
        case CopyAck():
            return f"CopyFromRemote: {len(reply.data)}, {request.tensor.address + request.tensor.offset:#x}"
    return _reply(reply)
