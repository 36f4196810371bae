"""One dump file: the length of a header, the header in protobuf, and the tensors' bytes."""

import math
import os
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from testbench.errors import FormatError
from testbench.schemas import message_classes

VERSION = "2.0"
MAX_HEADER = 16 << 20
_MAX_RANK = 32
_LENGTH = struct.Struct("<Q")

# Only the fields that we use; protobuf passes over the others. Enums travel as int32.
_TENSOR = {1: "int32 data_type", 2: "int32 format", 3: "Shape shape"}
_DumpData = message_classes(
    "testbench.dump",
    {
        "DumpData": {
            1: "string version",
            2: "uint64 dump_time",
            3: "repeated OpOutput output",
            4: "repeated OpInput input",
            5: "repeated Block buffer",
            6: "string op_name",
            8: "repeated Block space",
        },
        "OpInput": _TENSOR | {5: "uint64 size", 8: "uint64 address"},
        "OpOutput": _TENSOR | {6: "uint64 size", 9: "uint64 address"},
        "Shape": {1: "repeated uint64 dim"},
        "Block": {3: "uint64 size"},
    },
)["DumpData"]

# By the file's number: a name, and numpy's type for the stored bytes. All others stay raw bytes.
_PLAIN = ["float32", "float16", "int8", "uint8", "int16", "uint16", "int32", "int64", "uint32", "uint64"]
_TYPES = {number: (name, name) for number, name in enumerate([*_PLAIN, "bool", "float64"], 1)} | {
    16: ("complex64", "complex64"),
    17: ("complex128", "complex128"),
    18: ("qint8", "int8"),
    19: ("qint16", "int16"),
    20: ("qint32", "int32"),
    21: ("quint8", "uint8"),
    22: ("quint16", "uint16"),
    27: ("bfloat16", "uint16"),
}
TYPE_NUMBERS = {name: number for number, (name, _) in _TYPES.items()}
UNDEFINED = 0
ND = 2
_FORMATS = {0: "NCHW", 1: "NHWC", ND: "ND", 3: "NC1HWC0", 4: "FRACTAL_Z", 16: "HWCN", 29: "FRACTAL_NZ"}


@dataclass(frozen=True)
class DumpedTensor:
    data_type: int
    shape: tuple[int, ...]
    data: bytes
    format: int = ND
    address: int = 0

    @property
    def dtype(self) -> str:
        return _TYPES[self.data_type][0] if self.data_type in _TYPES else f"type{self.data_type}"

    @property
    def format_name(self) -> str:
        return _FORMATS.get(self.format, f"format{self.format}")

    def numpy(self) -> np.ndarray:
        """bfloat16 is widened to float32, and any other type that numpy lacks comes as its bytes."""
        if self.data_type not in _TYPES:
            return np.frombuffer(self.data, np.uint8)
        name, stored = _TYPES[self.data_type]
        array = np.frombuffer(self.data, np.dtype(stored).newbyteorder("<"))
        if name == "bfloat16":
            array = (array.astype(np.uint32) << 16).view(np.float32)
        elif name == "bool":
            array = array.view(np.uint8) != 0
        return array.reshape(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}" + ("" if self.format == ND else f" {self.format_name}")


@dataclass
class Dump:
    """None stands for an empty entry: an input that is no tensor, or an output that is in another file."""

    op_name: str
    time: int  # microseconds since 1970
    inputs: list[DumpedTensor | None] = field(default_factory=list)
    outputs: list[DumpedTensor | None] = field(default_factory=list)
    buffers: list[bytes] = field(default_factory=list)
    workspaces: list[bytes] = field(default_factory=list)

    def tensors(self) -> dict[tuple[str, int], DumpedTensor]:
        """By ("input" or "output", position)."""
        groups = {"input": self.inputs, "output": self.outputs}
        return {(role, at): each for role, group in groups.items() for at, each in enumerate(group) if each}

    def encode(self) -> bytes:
        header = _DumpData(version=VERSION, dump_time=self.time, op_name=self.op_name)
        for entries, tensors in (header.input, self.inputs), (header.output, self.outputs):
            for tensor in tensors:
                entry = entries.add()
                if tensor:
                    entry.data_type, entry.format = tensor.data_type, tensor.format
                    entry.size, entry.address = len(tensor.data), tensor.address
                    entry.shape.SetInParent()  # a scalar's is empty, but there
                    entry.shape.dim.extend(tensor.shape)
        for entries, blocks in (header.buffer, self.buffers), (header.space, self.workspaces):
            for block in blocks:
                entries.add(size=len(block))
        head = header.SerializeToString()
        payloads = [tensor.data for tensor in self.tensors().values()]
        return b"".join([_LENGTH.pack(len(head)), head, *payloads, *self.buffers, *self.workspaces])


def _entry_problem(entry: Any) -> str | None:
    if len(entry.shape.dim) > _MAX_RANK:
        return f"has {len(entry.shape.dim):,} dimensions; the limit is {_MAX_RANK}"
    shape = list(entry.shape.dim)
    if entry.data_type in _TYPES:
        name, stored = _TYPES[entry.data_type]
        if (
            math.prod(filter(None, shape)) >= 2**58
            or entry.size != math.prod(shape) * np.dtype(stored).itemsize
        ):
            return f"is {name}{shape}, which cannot have {entry.size:,} bytes"
    return None


def _read_header(file: BinaryIO, path: Path) -> Any:
    def damaged(problem: str) -> FormatError:
        return FormatError(f"{path} is not a whole tensor dump: {problem}")

    left = os.fstat(file.fileno()).st_size - _LENGTH.size
    if left < 0:
        raise damaged("it is too short for the length of a header")
    (length,) = _LENGTH.unpack(file.read(_LENGTH.size))
    if length > min(left, MAX_HEADER):
        raise damaged(f"its header claims {length:,} bytes; {left:,} follow, and the limit is {MAX_HEADER:,}")
    try:
        header = _DumpData.FromString(file.read(length))
    except DecodeError:
        raise damaged("its header is damaged") from None
    if header.version != VERSION:
        raise damaged(f"its version is {header.version[:20]!r}, not {VERSION!r}")
    due = sum(
        entry.size for group in (header.input, header.output, header.buffer, header.space) for entry in group
    )
    if due != left - length:
        raise damaged(f"its header lists {due:,} bytes of data, and {left - length:,} follow")
    for role, entries in ("input", header.input), ("output", header.output):
        for position, entry in enumerate(entries):
            if problem := _entry_problem(entry):
                raise damaged(f"{role} {position} {problem}")
    return header


def read_dump(path: Path, *, data: bool = True) -> Dump:
    """Without `data`, only the header is read and checked, and each tensor's bytes are left empty."""
    with path.open("rb") as file:
        header = _read_header(file, path)

        def payload(entry: Any) -> bytes:
            return file.read(entry.size) if data else b""

        def tensor(entry: Any) -> DumpedTensor | None:
            if not (entry.data_type or entry.size or entry.HasField("shape")):
                return None
            return DumpedTensor(
                entry.data_type, tuple(entry.shape.dim), payload(entry), entry.format, entry.address
            )

        inputs, outputs = list(map(tensor, header.input)), list(map(tensor, header.output))
        buffers, workspaces = list(map(payload, header.buffer)), list(map(payload, header.space))
    return Dump(header.op_name, header.dump_time, inputs, outputs, buffers, workspaces)
