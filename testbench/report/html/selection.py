"""Which events of a capture the user has asked to see on its page."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from testbench.trace.events import Event, ReplyEvent, RequestEvent
from testbench.wire.frames import Noise
from testbench.wire.protocol import WireProtocol

MOST = 2000  # events that a selection shows
_WAITING = 256  # requests that matched, whose replies are looked out for
_HEX = re.compile(r"[0-9a-f]{2}( [0-9a-f]{2})+", re.IGNORECASE)  # as a page shows bytes


@dataclass(frozen=True)
class Selection:
    """With neither part, the page shows both ends of the capture."""

    numbers: range | None = None
    text: str | None = None

    def __bool__(self) -> bool:
        return self.numbers is not None or self.text is not None

    def __str__(self) -> str:
        parts = [f"from event {self.numbers.start:,} to {self.numbers.stop - 1:,}"] if self.numbers else []
        if self.text is not None:
            parts.append(f'that hold "{self.text}", with their replies')
        return " ".join(parts)


class Selector:
    """Applies a selection to a capture's events, in order."""

    def __init__(self, selection: Selection, protocol: WireProtocol) -> None:
        self._numbers, self._text, self._protocol = selection.numbers, selection.text, protocol
        text = selection.text or ""
        self._patterns = [text.encode(errors="surrogateescape")]
        if _HEX.fullmatch(text):
            self._patterns.append(bytes.fromhex(text))
        self._requests: deque[Event] = deque(maxlen=_WAITING)

    def takes(self, number: int, event: Event, wire: bytes, bare: bool) -> bool:
        """`wire` is the event's bytes, which are `bare` if they have no framing."""
        matches = self._text is None or self._holds(self._text, event, wire, bare)
        if isinstance(event, RequestEvent) and matches:
            self._requests.append(event)
        elif isinstance(event, ReplyEvent) and not matches:
            matches = any(request is event.request for request in self._requests)
        return matches and (self._numbers is None or number in self._numbers)

    def _holds(self, text: str, event: Event, wire: bytes, bare: bool) -> bool:
        """A summary cuts long values short, and the wire has escapes or base64, so the payload is read."""
        if text in event.summary() or any(
            text in each for each in _numbers_in(event.details().get("fields"))
        ):
            return True
        receiver = self._protocol.decoder(event.direction, len(wire))
        found = [] if bare else receiver.feed(wire) + receiver.flush()
        payloads = [each.payload for each in found if not isinstance(each, Noise)]
        return any(pattern in data for data in payloads or [wire] for pattern in self._patterns)


def _numbers_in(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _numbers_in(each)
    elif isinstance(value, int | float):
        yield str(value)
