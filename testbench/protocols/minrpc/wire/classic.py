"""The dialect of microTVM, and of TVM up to 0.20: a sequence has all its type codes first."""

import struct
from collections.abc import Sequence
from itertools import product
from types import NoneType
from typing import cast

from testbench.protocols.minrpc.wire import fields
from testbench.protocols.minrpc.wire.codec import HEAD, Dialect
from testbench.protocols.minrpc.wire.fields import (
    F64,
    I32,
    I64,
    U64,
    MalformedPacket,
    Reader,
    Writer,
    number_reader,
)
from testbench.protocols.minrpc.wire.packets import LENGTH_SIZE, Call, HandleKind, Packet, Result
from testbench.protocols.minrpc.wire.values import (
    DType,
    FunctionRef,
    Handle,
    ModuleRef,
    ObjectRef,
    OwnedTensor,
    Place,
    Reference,
    TensorRef,
    UInt,
    Value,
)

_OBJECT = struct.Struct("<IQ")
_REMOTE_OBJECT_INDEX = 9
_SHORT_CODE_LISTS = [struct.Struct(f"<{count}i") for count in range(16)]


def _read_object(data: bytes, at: int) -> tuple[ObjectRef, int]:
    index, handle = _OBJECT.unpack_from(data, at)
    if index != _REMOTE_OBJECT_INDEX:
        raise MalformedPacket(f"an object has the unknown type index {index}")
    return ObjectRef(handle), at + _OBJECT.size


_TYPES: list[tuple[int, type, Reader, Writer]] = [
    (0, int, fields.read_i64, I64.pack),
    (1, UInt, number_reader(U64, UInt), lambda value: U64.pack(value.value)),
    (2, float, fields.read_f64, F64.pack),
    (3, Handle, number_reader(U64, Handle), fields.write_handle),
    (4, NoneType, fields.read_none, fields.write_none),
    (5, DType, fields.read_dtype, fields.write_dtype),
    (6, Place, fields.read_place, fields.write_place),
    (7, TensorRef, fields.read_tensor, fields.write_tensor),
    (8, ObjectRef, _read_object, lambda value: _OBJECT.pack(_REMOTE_OBJECT_INDEX, value.handle)),
    (9, ModuleRef, number_reader(U64, ModuleRef), fields.write_handle),
    (10, FunctionRef, number_reader(U64, FunctionRef), fields.write_handle),
    (11, str, fields.read_str, fields.write_str),
    (12, bytes, fields.read_bytes, fields.write_bytes),
    (15, bool, fields.read_bool, I64.pack),
]
TYPE_CODES = {kind: code for code, kind, _, _ in _TYPES}
_READERS = {code: read for code, _, read, _ in _TYPES}
_WRITERS = {kind: (I32.pack(code), write) for code, kind, _, write in _TYPES}

# Most packets are a call with a few numbers, or a result of one. All but the numbers is then known from their
# types, so one struct reads or writes the whole packet.
_NUMBERS: dict[type, struct.Struct] = {int: I64, float: F64}
_CODES_AT = HEAD.size + U64.size  # in a call, after the function


def _call_layout(kinds: tuple[type, ...]) -> tuple[bytes, bytes, struct.Struct]:
    """The bytes before the function, those between it and the arguments, and the whole."""
    codes = b"".join(map(I32.pack, [len(kinds), *(TYPE_CODES[kind] for kind in kinds)]))
    numbers = "".join(_NUMBERS[kind].format[1:] for kind in kinds)
    layout = struct.Struct(f"<{HEAD.size}sQ{len(codes)}s{numbers}")
    return HEAD.pack(layout.size - LENGTH_SIZE, Call.code), codes, layout


def _result_head(kind: type) -> bytes:
    """All but the number: a count of two, the type codes of the tag and the number, and the tag."""
    fixed = struct.pack("<3iq", 2, TYPE_CODES[int], TYPE_CODES[kind], TYPE_CODES[kind])
    return HEAD.pack(I32.size + len(fixed) + _NUMBERS[kind].size, Result.code) + fixed


_CALLS = {kinds: _call_layout(kinds) for count in range(5) for kinds in product(_NUMBERS, repeat=count)}
_CALLS_BY_CODES = {codes: layout for _, codes, layout in _CALLS.values()}
_CODES_END = {head: _CODES_AT + len(codes) for head, codes, _ in _CALLS.values()}
_RESULTS = {kind: (_result_head(kind), number) for kind, number in _NUMBERS.items()}
_RESULTS_BY_HEAD = dict(_RESULTS.values())
_NUMBER_AT = len(_result_head(int))

# A result of these kinds travels as an opaque handle, which its tag explains.
_BY_TAG: dict[int, type[ObjectRef | ModuleRef | FunctionRef]] = {
    TYPE_CODES[kind]: kind for kind in (ObjectRef, ModuleRef, FunctionRef)
}


class Classic(Dialect):
    name = "classic"

    def encode(self, packet: Packet) -> bytes:
        try:
            if type(packet) is Call and (call := _CALLS.get(tuple(map(type, packet.args)))):
                head, codes, layout = call
                return layout.pack(head, packet.function, codes, *packet.args)
            if type(packet) is Result and (result := _RESULTS.get(type(packet.value))):
                head, number = result
                return head + number.pack(packet.value)
        except struct.error:
            pass  # the general way names the fault
        return super().encode(packet)

    def decode(self, data: bytes) -> Packet:
        if len(data) == _NUMBER_AT + 8 and (number := _RESULTS_BY_HEAD.get(data[:_NUMBER_AT])):
            return Result(number.unpack_from(data, _NUMBER_AT)[0])
        end = _CODES_END.get(data[: HEAD.size])
        if end and (layout := _CALLS_BY_CODES.get(data[_CODES_AT:end])) and len(data) == layout.size:
            values = layout.unpack(data)
            return Call(values[1], values[3:])
        return super().decode(data)

    def _write_sequence(self, values: Sequence[Value]) -> bytes:
        codes, parts = [I32.pack(len(values))], []
        for value in values:
            code, write = _WRITERS[type(value)]
            codes.append(code)
            parts.append(write(value))
        return b"".join(codes + parts)

    def _read_sequence(self, data: bytes, at: int) -> tuple[tuple[Value, ...], int]:
        count, at = fields.read_count(data, at)
        layout = _SHORT_CODE_LISTS[count] if count < len(_SHORT_CODE_LISTS) else struct.Struct(f"<{count}i")
        codes = layout.unpack_from(data, at)
        at += 4 * count
        values = []
        for code in codes:
            if code not in _READERS:
                raise MalformedPacket(f"unknown type code {code}")
            value, at = _READERS[code](data, at)
            values.append(value)
        return tuple(values), at

    def _tag(self, result: Result) -> tuple[Value, ...]:
        value = result.value
        if isinstance(value, OwnedTensor):
            return int(HandleKind.TENSOR), value.tensor, Handle(value.owner)
        tag = TYPE_CODES[type(value)]
        if tag in _BY_TAG:
            return tag, Handle(cast(Reference, value).handle)
        return tag, value

    def _untag(self, tag: int, values: tuple[Value, ...]) -> Result | None:
        if len(values) == 1 and TYPE_CODES[type(values[0])] == tag and tag not in _BY_TAG:
            return Result(values[0])
        match values:
            case (Handle(handle),) if tag in _BY_TAG:
                return Result(_BY_TAG[tag](handle))
            case (TensorRef() as tensor, Handle(owner)) if tag == HandleKind.TENSOR:
                return Result(OwnedTensor(tensor, owner))
        return None


CLASSIC = Classic()
