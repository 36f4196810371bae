"""Session messages: two nonces, a type, a body. The nonces, read as a u16, are the session id."""

import struct
from enum import IntEnum
from typing import NamedTuple

HEADER_SIZE = 3
VERSION = b"\x01"
NO_SESSION = 0

_HEADER = struct.Struct("<HB")


class Kind(IntEnum):
    START_INIT = 0x00
    START_REPLY = 0x01
    TERMINATE = 0x02
    LOG = 0x03
    NORMAL = 0x10


NORMAL, LOG = Kind.NORMAL, Kind.LOG  # looking a member up in its enum is slow


class Message(NamedTuple):
    session: int
    kind: int  # a `Kind`, unless the sender is at fault
    body: bytes = b""

    @property
    def initiator(self) -> int:
        return self.session & 0xFF

    @property
    def responder(self) -> int:
        return self.session >> 8

    def encode(self) -> bytes:
        return _HEADER.pack(self.session, self.kind) + self.body

    def answers(self, nonce: int) -> bool:
        """Whether this accepts the StartInit that carried `nonce`."""
        return self.kind == Kind.START_REPLY and self.initiator == nonce and self.responder != 0


TERMINATE = Message(NO_SESSION, Kind.TERMINATE)


def encode_normal(session: int, packet: bytes) -> bytes:
    """The bytes of a normal `Message`, without the time that it takes to make one."""
    return _HEADER.pack(session, NORMAL) + packet


def decode_message(payload: bytes) -> Message | None:
    """None if the payload is too short to be one."""
    if len(payload) < HEADER_SIZE:
        return None
    # A named tuple's own constructor is Python, and takes twice as long.
    return tuple.__new__(Message, (payload[0] | payload[1] << 8, payload[2], payload[HEADER_SIZE:]))


def start_init(nonce: int) -> Message:
    return Message(nonce, Kind.START_INIT, VERSION)


def start_reply(initiator: int, nonce: int) -> Message:
    return Message(initiator | nonce << 8, Kind.START_REPLY, VERSION)


def log_message(text: str) -> Message:
    return Message(NO_SESSION, Kind.LOG, text.encode("utf-8", "backslashreplace"))


def next_nonce(nonce: int) -> int:
    """Cycles through 1 to 255; 0 is invalid."""
    return nonce % 255 + 1
