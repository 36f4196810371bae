"""A rig's exchanges, kept raw, since few are ever shown, and put into words when one fails."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from testbench.checks.failure import Step
from testbench.text import describe_noise
from testbench.wire.damage import Damage, DamageKind
from testbench.wire.frames import Direction, Dropped, Frame, FrameEvent
from testbench.wire.protocol import WireProtocol

_KEPT = 200


@dataclass(slots=True)
class Exchange:
    session: int
    probe: bytes  # as sent
    payload: bytes | None = None  # what the probe was made from
    damages: Sequence[Damage] = ()
    follow_up: bytes = b""
    topic: str = ""
    replies: list[bytes] = field(default_factory=list)  # their payloads


Describe = Callable[[bytes, Exchange], str]
Encode = Callable[[bytes], bytes]


class Transcript:
    def __init__(self) -> None:
        self.exchanges: deque[Exchange] = deque(maxlen=_KEPT)

    def traffic(self, protocol: WireProtocol) -> int:
        """The bytes of the probes and of their replies' bodies."""
        header = protocol.header_size
        return sum(len(each.probe) + sum(len(r) - header for r in each.replies) for each in self.exchanges)

    def steps(
        self, protocol: WireProtocol, buffer: int, describe: Describe, reply_wire: Encode, latest: int | None
    ) -> tuple[Step, ...]:
        exchanges = list(self.exchanges)[-(latest or _KEPT) :]
        return tuple(_step(exchange, protocol, buffer, describe, reply_wire) for exchange in exchanges)


def _step(
    exchange: Exchange, protocol: WireProtocol, buffer: int, describe: Describe, reply_wire: Encode
) -> Step:
    framing, sent = protocol.framing, exchange.probe + exchange.follow_up

    def said(event: FrameEvent) -> str:
        if isinstance(event, Dropped):
            meant = "" if exchange.payload is None else f"{describe(exchange.payload, exchange)}, but "
            return f"{meant}{event}"
        if not isinstance(event, Frame):
            return "" if event.sample == framing.guard else describe_noise(event.size, event.sample)
        text = describe(event.payload, exchange)
        if len(event.payload) >= buffer - protocol.header_size:
            text += f", as a payload of {len(event.payload):,} bytes"
        if event.offset < len(exchange.probe) and any(d.harm == DamageKind.PAD for d in exchange.damages):
            text += ", with padding"
        return text

    receiver = framing.decoder(max(buffer, len(sent)))
    events = receiver.feed(exchange.probe) + receiver.idle() + receiver.feed(exchange.follow_up)
    events += receiver.idle() + receiver.flush()
    intact = exchange.probe if exchange.payload is None else framing.encode(exchange.payload)
    return Step(
        exchange.topic,
        sent,
        intact + exchange.follow_up,
        tuple(filter(None, map(said, events))),
        tuple(protocol.describe(reply, Direction.TO_HOST) for reply in exchange.replies),
        b"".join(map(reply_wire, exchange.replies)),
    )
