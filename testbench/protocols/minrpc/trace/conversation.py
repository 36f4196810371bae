"""Requests and their replies, whatever carries them: which answers which, and what each may touch."""

import struct
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any, cast

from testbench.protocols.minrpc.trace.addresses import place_of
from testbench.protocols.minrpc.trace.blocks import Blocks, Fault
from testbench.protocols.minrpc.trace.events import LargeEvent, PacketReply, PacketRequest
from testbench.protocols.minrpc.trace.names import NO_NAMES, Names
from testbench.protocols.minrpc.wire import fields
from testbench.protocols.minrpc.wire.codec import HEAD
from testbench.protocols.minrpc.wire.describe import describe, describe_value
from testbench.protocols.minrpc.wire.fields import MalformedPacket
from testbench.protocols.minrpc.wire.packets import (
    MAX_PACKET_SIZE,
    REPLY_CODES,
    Call,
    Code,
    CopyFrom,
    CopyTo,
    Empty,
    Packet,
    Raised,
    Reply,
    Request,
    Result,
    Return,
    Shutdown,
    Syscall,
    allocation_size,
    is_reply_to,
)
from testbench.protocols.minrpc.wire.values import CPU, Handle, OwnedTensor, TensorRef
from testbench.text import printable
from testbench.trace.events import Event, Sink, Spot, Violation, ViolationKind, violation_by
from testbench.trace.pending import PendingRequests, Waiting
from testbench.wire.culprit import Culprit
from testbench.wire.frames import Direction

_MAX_WAITING = 2 << 20  # bytes of requests kept for their replies; past this the oldest counts as unanswered
_BOOKKEEPING = 256  # what keeping one costs beside its bytes
_LOOK_AHEAD = 8  # requests that a reply is tried against, where earlier ones may have been lost

_TO_HOST = Direction.TO_HOST  # looking a member up in its enum is slow
_CODE_NAMES = {code.value: code.name for code in Code}

_MarkedFault = tuple[ViolationKind, str, Culprit]


@dataclass(slots=True, eq=False)
class _Waiting(Waiting):
    event: PacketRequest | LargeEvent | None
    doubtful: bool = False  # its reply may have come damaged
    finished: bool = False  # `finish` has seen it, and so all those before it

    def suits(self, reply: Reply | None) -> bool:
        """`reply` is None if it was too large to read."""
        if type(self.event) is PacketRequest and reply is not None:
            return is_reply_to(self.event.packet, reply)
        return self.event is not None or type(reply) is Raised


class Conversation:
    def __init__(self, emit: Sink) -> None:
        self._emit = emit
        self._pending = PendingRequests[_Waiting](emit, _MAX_WAITING, missed=False)
        self._waiting = self._pending.queue
        self._limit: int | None = None
        self._names = Names()
        self._blocks = Blocks(complete=False)
        self._missed_handles = False  # since a gap, until a session begins

    def packet(self, spot: Spot, packet: Packet, length: int) -> None:
        to_host = spot[0] is _TO_HOST
        if type(packet) is Shutdown or type(packet) is Empty:  # either end may send these
            self._emit(PacketRequest(*spot, packet, NO_NAMES))
        elif (packet.code in REPLY_CODES) != to_host:
            sender = "the device sent a request" if to_host else "the host sent a reply"
            self.malformed(spot, f"{sender}: {describe(packet)}")
        elif to_host:
            self._reply(spot, cast(Reply, packet))
        else:
            self._request(spot, cast(Request, packet), length)

    def malformed(self, spot: Spot, reason: str) -> None:
        self._emit(Violation(*spot, ViolationKind.MALFORMED, reason))
        if spot[0] is Direction.TO_DEVICE:
            self.unreadable_request()
        elif self._waiting:
            self._pending.take()

    def unreadable_request(self) -> None:
        """The device may answer it with an Exception, or not at all."""
        self._wait(_Waiting(None, owed=False, cost=_BOOKKEEPING))

    def large(self, spot: Spot, head: bytes) -> None:
        """A packet of which only the start was kept."""
        length, code = HEAD.unpack_from(head)
        asked = self._answered(None) if spot[0] is Direction.TO_HOST else None
        event = LargeEvent(*spot, code, length, _header(code, head), asked.event if asked else None)
        self._emit(event)
        if spot[0] is Direction.TO_DEVICE:
            self._wait(_Waiting(event, self._fits(event, length), _BOOKKEEPING))
        elif not asked:
            self._pending.unasked(event)

    def reply_damaged(self) -> None:
        """A frame from the device was lost, which may have been the reply that is due."""
        if self._waiting:
            self._waiting[0].doubtful = True

    def abandon(self, why: str) -> None:
        """No reply can come any more to what is waiting."""
        self._pending.abandon(why)
        self._pending.missed = self._missed_handles = False

    def gap(self) -> None:
        """Traffic may be missing here. It may have held any reply, free or reset, so all is forgotten."""
        self._pending.gap()
        self._limit, self._names, self._blocks = None, Names(), Blocks(complete=False)
        self._missed_handles = True

    def boot(self, why: str) -> None:
        self.abandon(why)
        self._names = Names()
        self._blocks = Blocks(complete=True)

    def finish(self, leaks: bool) -> None:
        for waiting in reversed(list(takewhile(lambda each: not each.finished, reversed(self._waiting)))):
            waiting.finished = True
            self._pending.unanswered(waiting, "no reply came")
        for block in self._blocks.leaks() if leaks else ():
            spot = Direction.TO_DEVICE, block.time, block.offset, 0, None
            self._emit(Violation(*spot, ViolationKind.LEAK, f"{block} was never freed"))

    def _request(self, spot: Spot, packet: Request, length: int) -> None:
        event = PacketRequest(*spot, packet, self._names.of(packet))
        self._emit(event)
        self._wait(_Waiting(event, self._fits(event, length), length + _BOOKKEEPING))
        for handle in event.names:
            # Firmware gives one number out many times, so a handle from before a gap may still hold it.
            if self._names.is_freed(handle) and not self._missed_handles:
                named = f"{handle:#x} <{printable(event.names[handle])}>"
                self._blame(
                    event,
                    ViolationKind.USE_AFTER_FREE,
                    f"{named} has been freed",
                    place_of(handle, "a freed handle"),
                )
        if fault := self._touch(packet):
            self._blame(event, *fault)

    def _fits(self, event: PacketRequest | LargeEvent, length: int) -> bool:
        if self._limit is None or length <= self._limit:
            return True
        text = f"its length is {length:,} bytes, over the limit of {self._limit:,} that the device advertised"
        if event.payload_size:
            buffer = self._limit + event.payload_size - length
            text += f" (a payload of {event.payload_size:,} bytes overflows a buffer of {buffer:,})"
        self._blame(event, ViolationKind.OVER_LIMIT, text)
        return False

    def _touch(self, packet: Request) -> _MarkedFault | None:
        """Follow what a request does to memory."""
        if type(packet) is CopyTo:
            return self._access(packet.tensor, len(packet.data))
        if type(packet) is CopyFrom:
            return self._access(packet.tensor, packet.size)
        if type(packet) is Call or (type(packet) is Syscall and packet.code == Code.CopyAmongRemote):
            for arg in packet.args:
                if type(arg) is TensorRef and (fault := self._access(arg, arg.nbytes)):
                    return fault
        elif type(packet) is Syscall:
            args: tuple[Any, ...] = packet.args  # the codec has checked their types
            if packet.code == Code.DevFreeData and args[0] == CPU:
                return _at(args[1].handle, self._blocks.free(args[1].handle))
            if packet.code == Code.FreeHandle and (handle := args[0].handle) in self._names:
                self._names.free(handle)
                self._blocks.disown(handle, last=self._names.is_freed(handle))
        return None

    def _access(self, tensor: TensorRef, size: int) -> _MarkedFault | None:
        if tensor.place != CPU:  # an accelerator's addresses may be opaque
            return None
        return _at(tensor.address, self._blocks.access(tensor.address, tensor.offset, size))

    def _reply(self, spot: Spot, packet: Reply) -> None:
        waiting = self._answered(packet)
        request = waiting.event if waiting else None
        suits = waiting is not None and waiting.suits(packet)
        names = self._learn(request, packet) if suits and type(request) is PacketRequest else NO_NAMES
        event = PacketReply(*spot, packet, names, request)
        self._emit(event)
        if waiting is None:
            self._pending.unasked(event)
        elif not suits:
            asked = request.summary() if request else "a malformed packet"
            culprit = Culprit("code", "not the reply that was due")
            self._blame(event, ViolationKind.WRONG_REPLY, f"it cannot answer {asked}", culprit)

    def _answered(self, reply: Reply | None) -> _Waiting | None:
        """The request that a reply is for. Packets have no ids, so order and kind must tell."""
        if len(self._waiting) > 1:
            fitting = [
                (index, waiting)
                for index, waiting in enumerate(islice(self._waiting, _LOOK_AHEAD))
                if waiting.suits(reply)
            ]
            owed = [index for index, waiting in fitting if waiting.owed and not waiting.doubtful]
            if type(reply) is Raised and not self._waiting[0].owed:
                self._waiting[1].owed = False  # the Exception may be for either
            elif fitting:
                for _ in range(owed[0] if owed else fitting[-1][0]):
                    self._pending.unanswered(self._pending.take(), "a later request was answered first")
        return self._pending.take() if self._waiting else None

    def _learn(self, request: PacketRequest, reply: Reply) -> dict[int, str]:
        asked = request.packet
        if type(reply) is Result and type(asked) is Call:
            value = reply.value
            if type(value) is int:
                if request.names.get(asked.function) == MAX_PACKET_SIZE:
                    self._limit = value
                return NO_NAMES
            if self._missed_handles:
                pass  # a tensor may be a view of a block from before the gap
            elif type(value) is Handle and value.handle:
                self._blocks.complete = False  # the firmware hands out memory of its own, of unknown size
            elif type(value) is TensorRef and value.place == CPU:
                self._blocks.adopt(value.address, value.offset + value.nbytes, 0, request)
            elif type(value) is OwnedTensor and value.tensor.place == CPU:
                tensor = value.tensor
                self._blocks.adopt(tensor.address, tensor.offset + tensor.nbytes, value.owner, request)
        elif type(reply) is Return and type(reply.value) is Handle and type(asked) is Syscall:
            size = allocation_size(asked)
            if size is not None and reply.value.handle:
                first = asked.args[0]
                if (first.place if type(first) is TensorRef else first) == CPU:
                    self._blocks.allocate(reply.value.handle, size, request)
        return self._names.learn(asked, reply)

    def _wait(self, waiting: _Waiting) -> None:
        self._pending.missed = False
        for oldest in self._pending.add(waiting):
            self._pending.unanswered(oldest, "no reply came")

    def _blame(self, event: Event, kind: ViolationKind, why: str, culprit: Culprit | None = None) -> None:
        self._emit(violation_by(event, kind, why, culprit))


def _at(address: int, fault: Fault | None) -> _MarkedFault | None:
    return fault and (*fault, place_of(address))


def _header(code: int, head: bytes) -> str:
    title = _CODE_NAMES.get(code, f"SystemCall{code}")
    with suppress(MalformedPacket, struct.error):
        if code == Code.CopyToRemote:
            return f"{title} to {describe_value(fields.read_tensor(head, HEAD.size)[0])}"
        if code == Code.CallFunc:
            return f"{title} {fields.read_u64(head, HEAD.size)[0]:#x}"
    return title
