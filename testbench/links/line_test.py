"""Finds out whether the line changes bytes, as terminals do. It knows no protocol.

A wrong checksum cannot tell a translation from a glitch, and silence tells even less. So a translation is
named only when a known frame came back in exactly its translated form, or when a frame that is sound only
after the translation was answered.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from testbench.text import short_hex

CR, LF, XON, XOFF = b"\r", b"\n", b"\x11", b"\x13"

_SHOWN = 96  # bytes of a frame
_SEVEN_BITS = bytes(byte & 0x7F for byte in range(256))
_RAW_MODE = "Send frames past any putchar, stdio or terminal that translates newlines (stty raw)"
# IAC with WILL, or twice with any of WILL, WONT, DO and DONT; each is followed by a low option number.
_TELNET = re.compile(rb"(?:\xff[\xfb-\xfe][\x00-\x31]){2,}|\xff\xfb[\x00-\x31]")


@dataclass(frozen=True)
class Translation:
    """What a line does to bytes. For one, it makes `after` of `before`."""

    does: str
    advice: str
    before: bytes
    after: bytes
    apply: Callable[[bytes], bytes]


def _newlines(does: str, before: bytes, after: bytes) -> Translation:
    return Translation(does, _RAW_MODE, before, after, lambda data: data.replace(before, after))


_TESTABLE = (
    _newlines("turns LF (0a) into CR LF (0d 0a)", LF, CR + LF),
    _newlines("turns LF (0a) into CR (0d)", LF, CR),
    _newlines("turns CR (0d) into LF (0a)", CR, LF),
    _newlines("turns CR (0d) into CR LF (0d 0a)", CR, CR + LF),
    _newlines("drops CR (0d)", CR, b""),
    Translation(
        "swallows XON (11) and XOFF (13)",
        "Turn software flow control off at both ends, and in any adapter between them",
        XON,
        b"",
        lambda data: data.translate(None, XON + XOFF),
    ),
)
# It spoils nearly every frame, so no test frame would get through. It shows in the first reply.
_TOP_BIT = Translation(
    "strips the top bit of each byte",
    "Set 8 data bits and no parity at both ends",
    b"\x80",
    b"\x00",
    lambda data: data.translate(_SEVEN_BITS),
)


@dataclass(frozen=True)
class LineFault:
    """A translation, with a frame that proves it."""

    translation: Translation
    to_device: bool
    frame: bytes  # as its sender wrote it

    def __str__(self) -> str:
        way = "to" if self.to_device else "from"
        return f"the line {self.translation.does} on the way {way} the device. {self.translation.advice}"

    def frames(self, sent: bytes = b"", damaged: bytes = b"") -> tuple[str, ...]:
        """Lines that show it, in the exchange that failed as far as that can."""
        apply = self.translation.apply
        frame = sent if self.to_device and apply(sent) != sent else self.frame
        lines = [f"the damaged reply: {short_hex(damaged, _SHOWN)}"] if damaged else []
        return (
            *lines,
            f"this frame: {short_hex(frame, _SHOWN)}",
            f"arrives as: {short_hex(apply(frame), _SHOWN)}",
        )


def telnet_greeting(received: bytes) -> bytes:
    """The negotiation with which a telnet server opens, if `received` starts with one."""
    return found[0] if (found := _TELNET.match(received)) else b""


def translated(received: bytes, frames: Collection[bytes]) -> LineFault | None:
    """The translation that made a part of `received` from one of the `frames` that the device may send."""
    for translation in (*_TESTABLE, _TOP_BIT) if received else ():
        for frame in frames:
            if frame not in received and translation.apply(frame) in received:
                return LineFault(translation, False, frame)
    return None


class Pinger(Protocol):
    """What a protocol must offer for its line to be tested."""

    def ping(self, marker: bytes) -> tuple[bytes, Collection[bytes]]:
        """A harmless request that holds `marker`, and every sound reply to it.

        A marker is up to two bytes, and the replies repeat the first. Beside it, the request holds no CR, LF,
        XON or XOFF.
        """

    def exchange(self, request: bytes, complete: Callable[[bytes], bool]) -> bytes:
        """Send `request`, and return all that comes until it is `complete` or a short time is up."""


class LineTester:
    """Tests a line after an exchange has failed. It remembers the results, so each test is made once."""

    def __init__(self, pinger: Pinger) -> None:
        self._pinger = pinger
        self._results: dict[bytes, LineFault | None] = {}

    def explain(self, sent: bytes, damaged: bool) -> LineFault | None:
        """A fault of the line that can explain why `sent` got no reply, or a `damaged` one."""
        suspects = [each.before for each in _TESTABLE if damaged or each.apply(sent) != sent]
        alive = False
        for byte in dict.fromkeys(suspects):
            if byte not in self._results:
                # An XOFF that was obeyed has stopped the device's output, and only an XON restarts it.
                alive = alive or self._answered(b"", lambda request: request + (XON if XOFF in sent else b""))
                if not alive:
                    return None
                self._test(byte)
            if (fault := self._results.get(byte)) and (damaged or fault.to_device):
                return fault
        return None

    def _test(self, byte: bytes) -> None:
        request, replies = self._pinger.ping(byte)
        received = self._exchange(request, replies)
        if any(reply in received for reply in replies):
            self._results[byte] = None
        elif fault := translated(received, replies):
            # A translation of another byte struck the checksum, and has its own test.
            if fault.translation.before == byte and self._recurs(fault.translation):
                self._results[byte] = fault
        else:
            # Only now that a sound frame was lost are unsound ones sent, since some firmware aborts at them.
            for translation in _TESTABLE:
                if translation.before == byte and self._repairs(translation):
                    self._results[byte] = LineFault(translation, True, request)
                    return

    def _recurs(self, translation: Translation) -> bool:
        """Whether it strikes two more replies. A line that loses bytes at random can mimic it once."""
        request, replies = self._pinger.ping(translation.before)
        changed = [translation.apply(reply) for reply in replies]
        answers = (self._exchange(request, replies) for _ in range(2))
        return all(any(reply in received for reply in changed) for received in answers)

    def _repairs(self, translation: Translation) -> bool:
        """Whether the device answers a frame that only this translation makes sound."""

        def spoil(request: bytes) -> bytes:
            at = request.index(translation.after) if translation.after else len(request) // 2
            return request[:at] + translation.before + request[at + len(translation.after) :]

        # Twice, since one answer could be a late one to the frame before.
        return all(self._answered(translation.after, spoil) for _ in range(2))

    def _answered(self, marker: bytes, rewrite: Callable[[bytes], bytes]) -> bool:
        request, replies = self._pinger.ping(marker)
        return _holds_any(self._exchange(rewrite(request), replies), replies)

    def _exchange(self, request: bytes, replies: Collection[bytes]) -> bytes:
        return self._pinger.exchange(request, lambda received: _holds_any(received, replies))


def _holds_any(received: bytes, frames: Collection[bytes]) -> bool:
    return bool(received and (any(frame in received for frame in frames) or translated(received, frames)))
