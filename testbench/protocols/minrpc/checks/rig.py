"""The rig, with minRPC's sessions and its model of a device."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NoReturn, cast

from testbench.checks import triage
from testbench.checks.expectation import Expectation, Forbidden, Unsafe, silence
from testbench.checks.failure import Skip, Symptom
from testbench.checks.limits import SMALLEST_BUFFER
from testbench.checks.rig import Rig
from testbench.checks.transcript import Exchange
from testbench.errors import DeviceError
from testbench.links.base import Link
from testbench.protocols.minrpc import PROTOCOL
from testbench.protocols.minrpc.checks import requests
from testbench.protocols.minrpc.checks.expectations import EXCEPTION
from testbench.protocols.minrpc.checks.model import ABSENT, Model, handle_of
from testbench.protocols.minrpc.client.bare import BareRequester
from testbench.protocols.minrpc.client.framed import FramedChannel
from testbench.protocols.minrpc.client.requester import Requester, named
from testbench.protocols.minrpc.wire import packets, session
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.codec import packet_code
from testbench.protocols.minrpc.wire.damage import encode_damaged
from testbench.protocols.minrpc.wire.describe import describe_message
from testbench.protocols.minrpc.wire.fields import MalformedPacket
from testbench.protocols.minrpc.wire.frames import encode_frame
from testbench.protocols.minrpc.wire.packets import (
    BUFFER_OVERHEAD,
    Call,
    Code,
    Packet,
    Request,
    Result,
    upload_overhead,
)
from testbench.protocols.minrpc.wire.session import HEADER_SIZE, Kind, Message, decode_message
from testbench.wire.damage import Damage, DamageKind
from testbench.wire.frames import Frame, FrameEvent
from testbench.wire.protocol import DAMAGE, SERVED

UPLOAD_OVERHEAD = BUFFER_OVERHEAD + upload_overhead()  # payload bytes of an upload that are not its data

_SESSION_CHANGE = silence("session message", SERVED)
_SESSION_KINDS = Kind.START_INIT, Kind.START_REPLY, Kind.TERMINATE


class _SessionChange(Exception):
    """The probe holds a message that may start or end a session."""

    def __init__(self, nonce: int) -> None:
        self.nonce = nonce


def _is_session_message(event: FrameEvent) -> bool:
    return (
        isinstance(event, Frame) and len(event.payload) >= HEADER_SIZE and event.payload[2] in _SESSION_KINDS
    )


class MinRpcRig(Rig):
    """Attributes:
    model: What the device holds, as far as its replies have shown.
    handles: Of the standard globals that the device has, and of "library".
    """

    channel: FramedChannel
    refusal = EXCEPTION
    session_start = Expectation("handshake", SERVED, "a StartReply", lambda reply: False)
    hazard = "it names an address or a handle that the device did not give out"

    def __init__(self, link: Link, timeout: float, unsafe: bool, may_call: Collection[str]) -> None:
        super().__init__(PROTOCOL, link, timeout, unsafe)
        self.model = Model(may_call)
        self.handles: dict[str, int] = {}
        self._may_call = may_call

    def open_channel(self) -> FramedChannel:
        return FramedChannel(self.link)

    @property
    def _requester(self) -> Requester:
        return self.channel

    def require_frames(self) -> None:
        """Raises `Skip` on a link that carries bare packets."""

    @property
    def framed(self) -> FramedChannel:
        self.require_frames()
        return self.channel

    def begin(self) -> None:
        self.model, self.handles = Model(self._may_call), {}
        if self.link.traits.disposable:
            self.channel.nonce = 0  # every CRC depends on it, and a failure should repeat to the byte
        super().begin()

    def _start_session(self, timeout: float) -> None:
        self._requester.start(timeout)

    def discover(self) -> None:
        for name in packets.MAX_PACKET_SIZE, packets.MODULE_GET_FUNCTION, packets.SYSTEM_LIB:
            if handle := handle_of(self.ask(requests.lookup(name))):
                self.handles[name] = handle
        if packets.SYSTEM_LIB not in self.handles:
            if not (handle := handle_of(self.ask(requests.lookup(packets.FFI_SYSTEM_LIB)))):
                self.fail(f"a handle for {packets.SYSTEM_LIB}", "the device has no such function")
            self.handles[packets.SYSTEM_LIB] = handle
        self.handles["library"] = handle_of(self.ask(Call(self.handles[packets.SYSTEM_LIB]))) or 0
        if packets.MAX_PACKET_SIZE in self.handles:
            reply = self.ask(Call(self.handles[packets.MAX_PACKET_SIZE]))
            limit = reply.value if isinstance(reply, Result) else None
            if type(limit) is not int or limit + BUFFER_OVERHEAD < SMALLEST_BUFFER:
                self.fail(
                    f"a largest packet of {SMALLEST_BUFFER - BUFFER_OVERHEAD} bytes or more", str(limit)
                )
            self.model.max_packet, self.capacity.advertised = limit, limit + BUFFER_OVERHEAD
        self.model.pin_handles()

    def bookmark(self) -> tuple[Model, int, int]:
        return self.model.copy(), self.channel.session, self.channel.nonce

    def rewind(self, bookmark: tuple[Model, int, int]) -> None:
        super().rewind(bookmark)
        model, self.channel.session, self.channel.nonce = bookmark
        self.model = model.copy()

    def recover(self) -> bool:
        left_behind = list(self.model.memory.blocks)  # by a check that failed
        if super().recover():
            return True
        for address in left_behind:
            with suppress(DeviceError):
                self._requester.request(requests.free(address), self.timeout)
        return False

    def pieces(self, span: range) -> list[range]:
        """A span of a block, cut for copies that fit the buffer."""
        step = self.capacity.promised - UPLOAD_OVERHEAD - 16  # clear of the edge, which has checks of its own
        return [span[start : start + step] for start in range(0, len(span), step)]

    def verify(self) -> None:
        """Read back every known byte of every block, which the model compares."""
        for block in list(self.model.memory.blocks.values()):
            for span in block.known_spans():
                for piece in self.pieces(span):
                    self.ask(requests.download(block.address, len(piece), piece.start))

    def release(self) -> None:
        for address in reversed(list(self.model.memory.blocks)):
            self.ask(requests.free(address))

    def handshake(self, nonce: int | None = None, after: bytes = b"") -> None:
        """Start a new session with one StartInit, which must get its reply even `after` those bytes."""
        channel = self.framed
        channel.nonce = nonce or session.next_nonce(channel.nonce)
        message = session.start_init(channel.nonce)
        exchange = Exchange(channel.session, after + encode_frame(message.encode()))
        self._expected, exchange.topic = self.session_start, self.session_start.topic
        deadline = self._transmit(exchange, split=0)
        reply = cast(Message, decode_message(self._receive(exchange, deadline, self.session_start)))
        if not reply.answers(channel.nonce) or reply.body != session.VERSION:
            self.fail(f"a StartReply for nonce {channel.nonce:#04x}", describe_message(reply))
        channel.session = reply.session

    def ask(self, request: Packet, *damages: Damage, split: int = 0) -> Packet | None:
        """Like `send`, for a packet."""
        reply: Packet | None = self.send(CLASSIC.encode(request), *damages, split=split)
        return reply

    def wrap(self, body: bytes) -> bytes:
        return session.encode_normal(self.framed.session, body)

    def frame(self, body: bytes, damages: Sequence[Damage] = ()) -> bytes:
        if not damages:
            return encode_frame(self.wrap(body))
        return encode_damaged(Message(self.framed.session, Kind.NORMAL, body), damages)

    def ping(self, unlike: Sequence[bytes] | None = None) -> bytes:
        calls = unlike is None or any(packet_code(each[HEADER_SIZE:]) == Code.CallFunc for each in unlike)
        return CLASSIC.encode(requests.lookup(ABSENT) if calls else Call(self.handles[packets.SYSTEM_LIB]))

    def expect(self, payload: bytes) -> Expectation:
        message = decode_message(payload)
        if message is None:
            return silence("short message", DAMAGE)
        if message.kind != session.NORMAL:
            return silence("log message" if message.kind == Kind.LOG else "unknown message", DAMAGE)
        if message.session != self.channel.session:
            return silence("wrong session", DAMAGE)
        return self.model.expect_bytes(message.body)

    def read_reply(self, payload: bytes, exchange: Exchange) -> Packet:
        message = cast(Message, decode_message(payload))  # the channel lets no shorter one through
        if message.kind != session.NORMAL or message.session != exchange.session:
            raise ValueError(f"{describe_message(message)}, outside the session")
        try:
            return CLASSIC.decode(message.body)
        except MalformedPacket:
            raise ValueError(describe_message(message)) from None

    def _expectations(self, events: Sequence[FrameEvent]) -> list[Expectation]:
        others = [event for event in events if not _is_session_message(event)]
        expected = super()._expectations(others)
        if len(others) == len(events):
            return expected
        if any(each.clause != DAMAGE for each in expected):
            raise Forbidden("it mixes requests with session messages")
        raise _SessionChange(next(e.payload[0] for e in events if isinstance(e, Frame) and e.payload))

    def _probe(self, exchange: Exchange, split: int) -> Any:
        try:
            return super()._probe(exchange, split)
        except _SessionChange as change:
            # The handshake takes the nonce after the stray one, whose reply then cannot pass for its own.
            self.channel.nonce = change.nonce
        # The contract says nothing of a stray session message, but that a handshake works after it.
        exchange.topic, exchange.follow_up = self.session_start.topic, b""
        self._transmit(exchange, split=0)
        self._start(self.timeout, _SESSION_CHANGE)
        return None

    def _topic(self, exchange: Exchange) -> str:
        padded = self._expected.clause in (1, 5) and any(d.harm == DamageKind.PAD for d in exchange.damages)
        return self._expected.topic + (" with padding" if padded else "")

    def _reply_size(self, exchange: Exchange) -> int:
        request = (exchange.payload or b"")[HEADER_SIZE:]
        if packet_code(request) != Code.CopyFromRemote:
            return 0
        largest = max((block.size for block in self.model.memory.blocks.values()), default=0)
        return 2 * min(int.from_bytes(request[-8:], "little"), largest)

    def describe_sent(self, payload: bytes, exchange: Exchange) -> str:
        message = decode_message(payload)
        text = describe_message(message, lambda handle: named(handle, self.model.name_of(handle)))
        if message and message.kind == Kind.NORMAL and message.session != exchange.session:
            text += f", in session {message.session:#06x} and not {exchange.session:#06x}"
        return text

    def _violation(self, expected: str, found: triage.Triage) -> NoReturn:
        if found.symptom is Symptom.DIED:
            self.model.memory.blocks.clear()
        super()._violation(expected, found)


class BareRig(MinRpcRig):
    """For TVM's TCP connections. They have no frames to damage, so only `ask` works."""

    def __init__(self, link: Link, timeout: float, unsafe: bool, may_call: Collection[str]) -> None:
        super().__init__(link, timeout, unsafe, may_call)
        self._bare = BareRequester(link)

    @property
    def _requester(self) -> Requester:
        return self._bare

    def require_frames(self) -> None:
        raise Skip("this link has no frames")

    def send_wire(self, wire: bytes, split: int = 0) -> None:
        self.require_frames()

    def ask(self, request: Packet, *damages: Damage, split: int = 0) -> Packet:
        if damages:
            self.require_frames()
        expected = self._expected = self.model.expect(request)
        if expected.unsafe and not self.unsafe:
            raise Unsafe(self.hazard)
        # A report shows the packets as frames, like any other link's.
        message = Message(session.NO_SESSION, Kind.NORMAL, CLASSIC.encode(request))
        exchange = Exchange(message.session, encode_frame(message.encode()), message.encode())
        self.transcript.exchanges.append(exchange)
        try:
            reply = self._bare.request(cast(Request, request), self.timeout)
        except DeviceError as error:
            self._violation(expected.text, triage.of_error(error))
        answer = message._replace(body=CLASSIC.encode(reply))
        exchange.replies.append(answer.encode())
        if wrong := expected.apply(reply) if expected.accepts(reply) else describe_message(answer):
            self.fail(expected.text, wrong)
        return reply
