"""What a device may send for a frame.

A description says little about bytes that are no valid request, and sound devices differ on them. So a device
is held to no more than this: it serves what is valid, never serves a frame that its checksum or its
length shows to be damaged, and may send an error for anything. A description can ask for more, with
`refuses` and `[address]`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from testbench.checks.expectation import Expectation, Refusal, anything, silence
from testbench.protocols.base.fields import Field, outside
from testbench.protocols.base.message import Command, Message, Role
from testbench.protocols.base.protocol import ADDRESSED, MALFORMED, MessageProtocol
from testbench.protocols.base.rules import Address
from testbench.wire.frames import Direction, Drop, Dropped, Frame
from testbench.wire.protocol import DAMAGE, SERVED


def is_error(protocol: MessageProtocol, payload: bytes) -> bool:
    """Whatever its id: a device that could not read a frame has none to go by."""
    message = protocol.read(payload, Direction.TO_HOST)
    return message is not None and message.role is Role.ERROR


def error_or_silence(protocol: MessageProtocol, topic: str, clause: int) -> Expectation:
    """A receiver may take one damaged frame for several, so any number of errors may come."""
    accepts = partial(is_error, protocol)
    return Expectation(topic, clause, "an error or no reply", accepts, optional=True, allows_more=accepts)


def or_silence(protocol: MessageProtocol, expected: Expectation) -> Expectation:
    if expected.optional:
        return expected
    refusal = Refusal("an error", partial(is_error, protocol))
    return replace(expected.or_refusal(refusal, optional=True), allows_more=refusal.matches)


def reply_to(protocol: MessageProtocol, request: Message, may_refuse: bool = True) -> Expectation:
    def accepts(payload: bytes) -> bool:
        answer = protocol.answer(request, payload)
        return answer is not None and (may_refuse or answer.role is Role.REPLY)

    def apply(payload: bytes) -> str | None:
        answer = protocol.answer(request, payload)
        return protocol.mismatch(request, answer) if answer and answer.role is Role.REPLY else None

    return Expectation(request.name, SERVED, f"the reply to {request.name}", accepts, apply)


def of_payload(protocol: MessageProtocol, payload: bytes) -> Expectation:
    """For a sound frame that fits the buffer."""
    if not payload:
        return error_or_silence(protocol, "empty message", DAMAGE)
    request = protocol.read(payload, Direction.TO_DEVICE)
    if protocol.address and (expected := _of_address(protocol, protocol.address, request, payload)):
        return expected
    if request is None or (command := protocol.requests.get(request.name)) is None:
        name = protocol.guard.resembled(payload)
        if name in protocol.refuses and _has_counted_data(protocol.requests[name]):
            return _not_served(protocol, name)
        return anything(f"malformed {name}" if name else "unknown request", MALFORMED)
    wrong = outside(command.send, request.fields)
    if wrong and request.name in protocol.refuses and not _is_odd_text(wrong, request):
        return error_or_silence(protocol, f"{request.name} out of range", MALFORMED)
    if wrong or not _is_usual(protocol, request, payload):
        return anything(f"{request.name} out of range", MALFORMED)
    if command.reply is None:
        return error_or_silence(protocol, request.name, SERVED)
    return reply_to(protocol, request, may_refuse=not protocol.has_ping or request.name != protocol.ping_name)


def _of_address(
    protocol: MessageProtocol, address: Address, request: Message | None, payload: bytes
) -> Expectation | None:
    """None for a payload that is for our device."""
    if protocol.is_broadcast(payload):
        return silence("a broadcast", ADDRESSED)
    if not protocol.is_for_another(payload):
        return None
    station = request.fields.get(address.field) if request else None
    may_be_present = station in address.others or (station is None and address.others)
    return (anything if may_be_present else silence)("another station", ADDRESSED)


def _has_counted_data(command: Command) -> bool:
    return any(field.count for field in command.send)


def _is_odd_text(field: Field, request: Message) -> bool:
    """We send only printable ASCII as valid text, but no range says that a device must refuse the rest."""
    value = request.fields.get(field.name)
    return isinstance(value, str) and not (value.isascii() and value.isprintable())


def _not_served(protocol: MessageProtocol, name: str) -> Expectation:
    """For bytes that start as that request does. They may be another, with a reply that we do not know."""

    def accepts(reply: bytes) -> bool:
        message = protocol.read(reply, Direction.TO_HOST)
        return message is None or message.role is not Role.REPLY or message.name != name

    text = "an error or no reply"
    return Expectation(f"malformed {name}", MALFORMED, text, accepts, optional=True, allows_more=accepts)


def _is_usual(protocol: MessageProtocol, request: Message, payload: bytes) -> bool:
    """A device need not take every spelling that our parser does, such as `+007`."""
    try:
        return protocol.encode(request) == payload and protocol.carries(payload)
    except ValueError:
        return False


def of_dropped(protocol: MessageProtocol, event: Dropped) -> Expectation:
    framing, size = protocol.framing, protocol.framing.checksum_size
    # A lenient receiver may rightly serve a frame that lacks nothing that the checksum covers.
    reason = Drop.CUT if event.reason is Drop.TOO_LARGE else event.reason  # ours has room for any whole frame
    if reason is not Drop.CUT:  # receivers differ on what a wrong escape stands for
        is_intact = reason is not Drop.BAD_CRC
    elif event.length is not None:  # cut after the payload
        is_intact = event.received >= event.length
    else:  # only a COBS code is too large
        body = event.payload[:-size]
        is_intact = bool(body) and event.payload == body + framing.checksum_of(body)
    # With no checksum, only a length or a COBS code shows that bytes are missing.
    is_evident = size or event.reason is Drop.CUT
    is_unknown = not is_evident or is_intact or not protocol.carries(event.payload)
    return anything(reason.value, DAMAGE) if is_unknown else error_or_silence(protocol, reason.value, DAMAGE)


def hidden_requests(protocol: MessageProtocol, wire: bytes, frame: Frame | Dropped) -> list[Expectation]:
    """For the sound frames that start within `frame`, which a receiver may find once it gives that up."""
    framing = protocol.framing
    # With no start bytes, some run of any long frame has the right checksum by chance.
    needs_likeness = framing.checksum_size and not framing.special_bytes
    payloads = dict.fromkeys(
        inner.payload
        for inner in framing.frames_within(wire[frame.offset :])
        if inner.offset < frame.size and (inner.offset, inner.size) != (0, frame.size)
    )
    return [
        _exactly(of_payload(protocol, payload))
        for payload in payloads
        if not needs_likeness or protocol.guard.resembled(payload)
    ]


def allow_for_hunting(
    protocol: MessageProtocol, wire: bytes, frame: Frame | Dropped, expected: Expectation
) -> Expectation:
    """A receiver that gives `frame` up may look for the next start in it, and serve what it finds there."""
    hidden = cache(partial(hidden_requests, protocol, wire, frame))  # few probes get a reply that needs them

    def is_found(reply: bytes) -> bool:
        return any(each.accepts(reply) for each in hidden())

    return replace(
        expected,
        accepts=lambda reply: expected.accepts(reply) or is_found(reply),
        apply=lambda reply: None if is_found(reply) else expected.apply(reply),
        allows_more=lambda reply: expected.allows_more(reply) or is_found(reply),
    )


def allow_for_busy(
    protocol: MessageProtocol, wire: bytes, frames: Sequence[Frame | Dropped], expected: Sequence[Expectation]
) -> list[Expectation]:
    """A device that is busy with one frame may miss the next, and on a half-duplex line the next destroys its
    reply. So replies are due only if `wire` is nothing but valid requests, as many as it takes at once.
    """
    is_due = len(frames) <= protocol.pipeline and not any(each.optional for each in expected)
    if is_due and wire == b"".join(protocol.framing.encode(frame.payload) for frame in frames):
        return list(expected)
    lenient = [or_silence(protocol, each) for each in expected]
    if len(lenient) < 2:
        return lenient
    if protocol.framing_for(Direction.TO_HOST).is_ambiguous:  # its replies can run together
        return [anything(each.topic, each.clause) for each in lenient]
    if not protocol.framing.checksum_size:  # what it makes of half a frame is anyone's guess
        return [lenient[0], *(anything(each.topic, each.clause) for each in lenient[1:])]
    return [*map(_exactly, lenient)]


def _exactly(expected: Expectation) -> Expectation:
    """Among several requests of one kind, only a reply's values tell which it answers."""
    return replace(expected, accepts=lambda reply: expected.accepts(reply) and not expected.apply(reply))
