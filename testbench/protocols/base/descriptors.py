"""Makes the type of a protobuf message from a descriptor set, as `protoc -o` writes it."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorSet,
)
from google.protobuf.message import DecodeError

from testbench.protocols.base.fields import Field
from testbench.protocols.base.types.base import LARGEST_PAYLOAD, FieldType
from testbench.protocols.base.types.data import Array, Bytes, Sized, Text
from testbench.protocols.base.types.numbers import Bool, Enum, Float, Integer, Varint
from testbench.protocols.base.types.protobuf import Member, Protobuf, Scalar, Wire, records
from testbench.wire.options import suggestion

MOST_FIELDS = 1024  # of a message, with those of each message in it
DEEPEST = 8  # messages within each other

_NANOPB = 1010  # the number of its options among those of a field, and then of those that limit a value
_MAX_SIZE, _MAX_COUNT, _INT_SIZE, _MAX_LENGTH = 1, 2, 7, 14


class _Definitions(NamedTuple):
    """By full name. With each message, whether its file is proto3."""

    messages: dict[str, tuple[DescriptorProto, bool]]
    enums: dict[str, EnumDescriptorProto]

    def add(
        self,
        scope: str,
        messages: Iterable[DescriptorProto],
        enums: Iterable[EnumDescriptorProto],
        is_3: bool,
    ) -> None:
        self.enums.update({f"{scope}.{enum.name}": enum for enum in enums})
        for message in messages:
            self.messages[f"{scope}.{message.name}"] = message, is_3
            self.add(f"{scope}.{message.name}", message.nested_type, message.enum_type, is_3)


@lru_cache(maxsize=4)  # each message of a description may name the same file
def _definitions(data: bytes) -> _Definitions:
    found = _Definitions({}, {})
    with suppress(DecodeError):
        for file in FileDescriptorSet.FromString(data).file:
            if file.syntax not in ("", "proto2", "proto3"):
                raise ValueError(f"{file.name} is neither proto2 nor proto3")
            scope = f".{file.package}" if file.package else ""
            found.add(scope, file.message_type, file.enum_type, file.syntax == "proto3")
    if not found.messages:
        raise ValueError("this is no descriptor set with a message; write one with protoc -o")
    return found


def message_type(data: bytes, name: str) -> Protobuf:
    """The message of that name, whose package may be left out. Raises `ValueError`."""
    found = _definitions(data)
    fits = (
        [f".{name}"]
        if f".{name}" in found.messages
        else [n for n in found.messages if n.endswith(f".{name}")]
    )
    if not fits:
        raise ValueError(f"there is no message {name}; {suggestion(name, [n[1:] for n in found.messages])}")
    if len(fits) > 1:
        raise ValueError(f"{name} can be {' or '.join(each[1:] for each in fits)}")
    return _Builder(found).message((fits[0],))


def _nanopb_options(field: FieldDescriptorProto) -> dict[int, int]:
    options = {}
    with suppress(EOFError):
        for number, _, data in records(field.options.SerializeToString()):
            for key, wire, value in records(data) if number == _NANOPB else ():
                if wire == Wire.VARINT:
                    options[key] = min(Varint().read(value, 0, len(value))[0], LARGEST_PAYLOAD)
    return options


def _at_most(kind: Sized, length: int | None) -> Sized:
    return kind if length is None else kind.counted(0, max(length, 0), bounded=True)


class _Builder:
    def __init__(self, found: _Definitions) -> None:
        self._found, self._fields = found, 0

    def message(self, path: tuple[str, ...]) -> Protobuf:
        """The last of `path`, which names the messages that it lies in first."""
        message, is_3 = self._found.messages[path[-1]]
        self._fields += len(message.field)
        if self._fields > MOST_FIELDS or len(path) > DEEPEST:
            raise ValueError(f"a protobuf message has at most {MOST_FIELDS:,} fields, at most {DEEPEST} deep")
        return Protobuf(message.name, [self._member(field, is_3, path) for field in message.field])

    def _member(self, field: FieldDescriptorProto, is_3: bool, path: tuple[str, ...]) -> Member:
        options = _nanopb_options(field)
        kind, wire = self._type(field, options, path)
        if field.label == field.LABEL_REPEATED:
            is_packed = field.options.packed if field.options.HasField("packed") else is_3
            kind = _at_most(Array(kind, "little"), options.get(_MAX_COUNT))
            return Member(Field(field.name, kind), field.number, wire, is_packed and wire is not Wire.COUNTED)
        oneof = field.oneof_index if field.HasField("oneof_index") else None
        is_implicit = is_3 and oneof is None and field.type != field.TYPE_MESSAGE
        absent_with = () if is_implicit or field.label == field.LABEL_REQUIRED else (field.name,)
        own = Field(field.name, kind, absent_with=absent_with)
        return Member(own, field.number, wire, is_implicit=is_implicit, oneof=oneof)

    def _type(
        self, field: FieldDescriptorProto, options: dict[int, int], path: tuple[str, ...]
    ) -> tuple[FieldType, Wire]:
        name = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
        if field.type_name and field.type_name not in self._found.messages.keys() | self._found.enums.keys():
            raise ValueError(f"it lacks {field.type_name[1:]}; give protoc that one's file too")
        match name:
            case "message" if field.type_name in path:  # it holds itself, so it is left as bytes
                return Bytes().counted(0, 0, bounded=False), Wire.COUNTED
            case "message" if field.type_name in self._found.messages:
                return self.message((*path, field.type_name)), Wire.COUNTED
            case "enum" if (enum := self._found.enums.get(field.type_name)) and enum.value:
                return Enum(Scalar("int32"), {each.name: each.number for each in enum.value}), Wire.VARINT
            case "string":  # nanopb's size counts the closing zero
                length = options[_MAX_SIZE] - 1 if _MAX_SIZE in options else None
                return _at_most(Text(), options.get(_MAX_LENGTH, length)), Wire.COUNTED
            case "bytes":
                return _at_most(Bytes(), options.get(_MAX_SIZE)), Wire.COUNTED
            case "bool":
                return Bool(), Wire.VARINT
            case "float" | "double":
                return (
                    (Float(32, "little"), Wire.FIXED_32)
                    if name == "float"
                    else (Float(64, "little"), Wire.FIXED_64)
                )
            case "fixed32" | "sfixed32" | "fixed64" | "sfixed64":
                wire = Wire.FIXED_32 if name.endswith("32") else Wire.FIXED_64
                return Integer(int(name[-2:]), name[0] == "s", "little"), wire
            case "int32" | "uint32" | "sint32" | "int64" | "uint64" | "sint64":
                scalar, bits = Scalar(name), options.get(_INT_SIZE)
                if bits in (8, 16):
                    scalar = scalar.within(*Integer(bits, name[0] != "u", "little").limits)
                return scalar, Wire.VARINT
        raise ValueError(f"the {name} {field.name} cannot be read")
