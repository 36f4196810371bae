"""What parent and worker say to each other: a header and a protobuf payload.

The header, the type numbers and the lower field numbers are those of MindSpore's cache benchmark.
"""

import struct
from dataclasses import asdict, fields
from enum import IntEnum
from multiprocessing.connection import Connection
from typing import Any

from google.protobuf.message import DecodeError

from testbench.errors import Error
from testbench.schemas import message_classes
from testbench.workers.job import EpochResult

HEADER = struct.Struct("=qii")  # version, type, payload length
VERSION = 1
MAX_PAYLOAD = 2048
_MAX_TEXT = MAX_PAYLOAD - 256  # leaves room for every number of a message at its longest


class Type(IntEnum):
    INTERRUPT = 0  # to a worker: stop. From one: it has closed its job, and all went well
    EPOCH_RESULT = 1
    EPOCH_START = 2
    EPOCH_END = 3  # of epoch 0: the job is open
    ERROR = 4


TO_WORKER = frozenset({Type.INTERRUPT, Type.EPOCH_START})
TO_PARENT = frozenset(Type) - {Type.EPOCH_START}

_PAYLOADS = message_classes(
    "testbench.campaign",
    {
        "INTERRUPT": {},
        "EPOCH_RESULT": {
            1: "int32 pipeline",
            3: "optional int64 min_us",
            4: "optional int64 max_us",
            5: "optional int64 mean_us",
            6: "optional int64 median_us",
            7: "optional int64 count",
            9: "int32 epoch",
            10: "optional int64 p99_us",
            11: "optional int64 errors",
            12: "optional int64 elapsed_us",
            13: "optional int64 bytes_moved",
            14: "optional uint64 free_bytes",
            15: "optional uint64 heap_top",
            16: "optional string first_error",
            17: "optional int64 timeouts",
        },
        "EPOCH_START": {1: "int32 epoch"},
        "EPOCH_END": {1: "int32 pipeline", 2: "int32 epoch"},
        "ERROR": {1: "int32 rc", 2: "string msg"},
    },
)


class BadMessage(Error):
    """It ends the worker that sent it or got it."""


def _shorten(text: str) -> str:
    """The middle goes: an error has its cause at the start, and a traceback has it at the end."""
    data = text.encode("utf-8", "backslashreplace")
    if len(data) > _MAX_TEXT:
        half = _MAX_TEXT // 2 - 32
        data = b"%b [%d bytes left out] %b" % (data[:half], len(data) - 2 * half, data[-half:])
    return data.decode("utf-8", "ignore")


def encode(kind: Type, **values: Any) -> bytes:
    values = {name: _shorten(value) if isinstance(value, str) else value for name, value in values.items()}
    payload: bytes = _PAYLOADS[kind.name](**values).SerializeToString()
    return HEADER.pack(VERSION, kind, len(payload)) + payload


def decode(frame: bytes, expected: frozenset[Type]) -> tuple[Type, Any]:
    if len(frame) < HEADER.size:
        raise BadMessage(f"a message of {len(frame)} bytes has no header")
    version, number, size = HEADER.unpack_from(frame)
    payload = frame[HEADER.size :]
    if version != VERSION:
        raise BadMessage(f"a message has version {version}, not {VERSION}")
    if number not in expected:
        raise BadMessage(f"a message of type {number} cannot come this way")
    if size != len(payload) or size > MAX_PAYLOAD:
        raise BadMessage(
            f"a message claims {size} bytes and holds {len(payload)}; the limit is {MAX_PAYLOAD}"
        )
    kind = Type(number)
    try:
        return kind, _PAYLOADS[kind.name].FromString(payload)
    except DecodeError as error:
        raise BadMessage(f"a message of type {number} has a damaged payload") from error


def receive(pipe: Connection, expected: frozenset[Type]) -> tuple[Type, Any]:
    """Raises EOFError once the other end has gone."""
    try:
        frame = pipe.recv_bytes(HEADER.size + MAX_PAYLOAD)
    except OSError as error:
        if error.errno:  # a socket whose peer died with bytes unread is reset, not closed
            raise EOFError from error
        raise BadMessage(f"a message was cut, or is over the limit of {MAX_PAYLOAD} bytes") from error
    return decode(frame, expected)


def encode_result(pipeline: int, epoch: int, result: EpochResult) -> bytes:
    return encode(Type.EPOCH_RESULT, pipeline=pipeline, epoch=epoch, **asdict(result))


def result_in(payload: Any) -> EpochResult:
    names = [field.name for field in fields(EpochResult)]
    return EpochResult(**{name: getattr(payload, name) for name in names if payload.HasField(name)})
