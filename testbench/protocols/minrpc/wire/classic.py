"""The dialect of microTVM, and of TVM up to 0.20: a sequence has all its type codes first."""

import itertools
import struct
from collections.abc import Sequence
from types import NoneType
from typing import cast

from testbench.protocols.minrpc.wire import fields
from testbench.protocols.minrpc.wire.codec import Dialect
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
from testbench.protocols.minrpc.wire.packets import HandleKind, Result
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

# Most sequences are a few numbers, and one struct reads or writes all of those. Their head is the count and
# the type codes.
_FORMATS: dict[type, str] = {int: "q", float: "d"}
_NUMBERS_BY_TYPES = {
    kinds: (
        struct.pack(f"<{1 + count}i", count, *(TYPE_CODES[kind] for kind in kinds)),
        struct.Struct("<" + "".join(_FORMATS[kind] for kind in kinds)),
    )
    for count in range(5)
    for kinds in itertools.product(_FORMATS, repeat=count)
}
_NUMBERS_BY_HEAD = dict(_NUMBERS_BY_TYPES.values())

# A result of these kinds travels as an opaque handle, which its tag explains.
_BY_TAG: dict[int, type[ObjectRef | ModuleRef | FunctionRef]] = {
    TYPE_CODES[kind]: kind for kind in (ObjectRef, ModuleRef, FunctionRef)
}


class Classic(Dialect):
    name = "classic"

    def _write_sequence(self, values: Sequence[Value]) -> bytes:
        if numbers := _NUMBERS_BY_TYPES.get(tuple(map(type, values))):
            head, layout = numbers
            return head + layout.pack(*values)
        codes, parts = [I32.pack(len(values))], []
        for value in values:
            code, write = _WRITERS[type(value)]
            codes.append(code)
            parts.append(write(value))
        return b"".join(codes + parts)

    def _read_sequence(self, data: bytes, at: int) -> tuple[tuple[Value, ...], int]:
        start = at + 4 + 4 * I32.unpack_from(data, at)[0]
        if start > at and (numbers := _NUMBERS_BY_HEAD.get(data[at:start])):
            return numbers.unpack_from(data, start), start + numbers.size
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
