"""Packets to bytes and back. A dialect supplies only the encoding of values and the tags of results."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence

from testbench.errors import UsageError
from testbench.protocols.minrpc.wire import fields
from testbench.protocols.minrpc.wire.fields import U64, MalformedPacket
from testbench.protocols.minrpc.wire.packets import (
    LENGTH_SIZE,
    SIGNATURES,
    Call,
    Code,
    CopyAck,
    CopyFrom,
    CopyTo,
    Empty,
    InitServer,
    Packet,
    Raised,
    Ready,
    Result,
    Return,
    Shutdown,
    Syscall,
)
from testbench.protocols.minrpc.wire.values import TensorRef, Value

HEAD = struct.Struct("<Qi")  # the length of what follows, and the code
_CALL, _RETURN = int(Call.code), int(Return.code)  # an enum's member compares slowly


class Dialect(ABC):
    name: str
    signatures = SIGNATURES

    @abstractmethod
    def _write_sequence(self, values: Sequence[Value]) -> bytes: ...

    @abstractmethod
    def _read_sequence(self, data: bytes, at: int) -> tuple[tuple[Value, ...], int]: ...

    @abstractmethod
    def _tag(self, result: Result) -> tuple[Value, ...]:
        """The values of a tagged Return."""

    @abstractmethod
    def _untag(self, tag: int, values: tuple[Value, ...]) -> Result | None:
        """None if the values do not suit the tag."""

    def tagged(self, result: Result) -> tuple[Value, ...]:
        """A result as it travels: its tag, and then its values."""
        return self._tag(result)

    def _write_tensor(self, tensor: TensorRef) -> bytes:
        return fields.write_tensor(tensor)

    def _read_tensor(self, data: bytes, at: int) -> tuple[TensorRef, int]:
        return fields.read_tensor(data, at)

    def encode(self, packet: Packet) -> bytes:
        """The packet with its length field. System calls are not checked, since probes send wrong ones."""
        if type(packet) is Empty:
            return bytes(LENGTH_SIZE)
        try:
            body = self._write_body(packet)
        except KeyError as error:
            raise UsageError(f"the {self.name} dialect cannot carry a {error.args[0].__name__}") from None
        except (struct.error, UnicodeEncodeError) as error:
            raise UsageError(f"a value does not fit its field on the wire: {error}") from None
        return HEAD.pack(len(body) + 4, packet.code) + body

    def _write_body(self, packet: Packet) -> bytes:
        match packet:
            case Call():
                return U64.pack(packet.function) + self._write_sequence(packet.args)
            case Result():
                return self._write_sequence(self._tag(packet))
            case Return():
                return self._write_sequence((packet.value,))
            case Syscall():
                return self._write_sequence(packet.args)
            case CopyTo():
                return self._write_tensor(packet.tensor) + U64.pack(len(packet.data)) + packet.data
            case CopyFrom():
                return self._write_tensor(packet.tensor) + U64.pack(packet.size)
            case CopyAck():
                return packet.data
            case Raised():
                return self._write_sequence((packet.text,))
            case InitServer():
                return fields.write_str(packet.version) + self._write_sequence(packet.args)
            case Ready():
                return self._write_sequence(())
        return b""

    def decode(self, data: bytes) -> Packet:
        """The one packet that `data` holds, length field included. Raises only `MalformedPacket`."""
        packet: Packet
        try:
            if data[:LENGTH_SIZE] == b"\0\0\0\0\0\0\0\0":
                packet, length, end = Empty(), 0, LENGTH_SIZE
            else:
                length, code = HEAD.unpack_from(data)
                packet, end = self._read_body(code, data, HEAD.size)
        except struct.error:
            raise MalformedPacket(f"the packet ends after {len(data):,} bytes, in mid-field") from None
        if end != len(data):
            raise MalformedPacket(f"{len(data) - end:,} bytes follow the packet's contents", packet)
        if length != end - LENGTH_SIZE:
            raise MalformedPacket(f"the length field says {length:,}, not {end - LENGTH_SIZE:,}", packet)
        return packet

    def _read_body(self, code: int, data: bytes, at: int) -> tuple[Packet, int]:
        if code == _CALL:
            args, end = self._read_sequence(data, at + 8)
            return Call(U64.unpack_from(data, at)[0], args), end
        if code == _RETURN:
            values, end = self._read_sequence(data, at)
            return self._return(values), end
        if code > CopyAck.code:
            args, end = self._read_sequence(data, at)
            if code in self.signatures and tuple(map(type, args)) not in self.signatures[code]:
                given = ", ".join(type(arg).__name__ for arg in args)
                raise MalformedPacket(f"{Code(code).name} does not take ({given})")
            return Syscall(code, args), end
        match code:
            case Code.CopyToRemote:
                tensor, at = self._read_tensor(data, at)
                content, end = fields.read_bytes(data, at)
                return CopyTo(tensor, content), end
            case Code.CopyFromRemote:
                tensor, at = self._read_tensor(data, at)
                size, end = fields.read_u64(data, at)
                return CopyFrom(tensor, size), end
            case Code.CopyAck:
                return CopyAck(data[at:]), len(data)
            case Code.Exception:
                values, end = self._read_sequence(data, at)
                if len(values) != 1 or not isinstance(values[0], str):
                    raise MalformedPacket("an Exception holds something other than one string")
                return Raised(values[0]), end
            case Code.InitServer:
                version, at = fields.read_str(data, at)
                args, end = self._read_sequence(data, at)
                return InitServer(version, args), end
            case Code.Shutdown:
                return Shutdown(), at
        raise MalformedPacket(f"unknown packet code {code}")

    def _return(self, values: tuple[Value, ...]) -> Packet:
        if len(values) < 2:
            return Return(values[0]) if values else Ready()
        tag = values[0]
        result = self._untag(tag, values[1:]) if type(tag) is int else None
        if result is None:
            raise MalformedPacket("a tagged Return's values do not suit its tag")
        return result


def packet_code(data: bytes) -> int | None:
    """The code that the bytes of a packet claim, however malformed the rest is."""
    return HEAD.unpack_from(data)[1] if len(data) >= HEAD.size else None
