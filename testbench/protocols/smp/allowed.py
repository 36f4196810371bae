"""The allow-list: which bytes may be sent, judged as a sound or a faulty receiver would read them.

The faulty ones are those that have been seen. They ignore the op, the CRC or a length, take the rest of a
payload for another request, complete a short packet from an old buffer, or pass text on to a shell.
"""

import binascii
import re
from collections.abc import Collection, Iterator, Sequence

from testbench.errors import UsageError
from testbench.protocols.base.safety_filter import SAFE, Filter, Hazard, SafetyVerdict
from testbench.protocols.smp.console import START
from testbench.protocols.smp.messages import HEADER_SIZE, Header, nests_deeper
from testbench.protocols.smp.names import (
    BY_NUMBERS,
    GROUP_NAMES,
    REQUESTS,
    UNASSIGNED_COMMAND,
    UNASSIGNED_GROUPS,
    Group,
    Op,
)
from testbench.wire.frames import FrameEvent
from testbench.wire.options import suggestion

SAFE_DEPTH = 4  # levels of CBOR, as ordinary requests have

_DESTRUCTIVE: set[tuple[int, int]] = {(r.group, r.command) for r in REQUESTS.values() if r.destructive}
_RESET = Header.of("os-reset")
DESTRUCTIVE_GROUPS = sorted({GROUP_NAMES[group] for group, _ in _DESTRUCTIVE})
_PIECE = re.compile(rb"(\x06\x09|\x04\x14)((?:(?!\x06\x09|\x04\x14)[^\n])*)")
_WHOLE_LINES = re.compile(rb"(?:(?:\x06\x09|\x04\x14)[^\n]*\n)*")
_NOT_BASE64 = re.compile(rb"[^A-Za-z0-9+/]")


_REPLAY = SafetyVerdict(Hazard.UNLISTED, "a faulty device would complete it from an earlier request")


def named_groups(names: Collection[str]) -> set[str]:
    """Raises `UsageError` if one is not the name of a group with destructive commands."""
    for name in names:
        if name not in DESTRUCTIVE_GROUPS:
            raise UsageError(
                f"--call takes groups here, and not {name!r}; {suggestion(name, DESTRUCTIVE_GROUPS)}"
            )
    return set(names)


def _lenient(characters: bytes) -> bytes:
    kept = _NOT_BASE64.sub(b"", characters)
    return binascii.a2b_base64(kept[: len(kept) - (len(kept) % 4 == 1)] + b"==")


def packets_in(wire: bytes) -> Iterator[tuple[bool, bytes]]:
    """What a lenient receiver could decode from each marker on, and whether that marker starts a packet."""
    pieces = _PIECE.findall(wire)
    rest = characters = b""
    for marker, line in reversed(pieces):
        rest, characters = _lenient(line) + rest, line + characters
        yield marker == START, rest
        if marker == START:
            if (joined := _lenient(characters)) != rest:  # one that decodes only when it has all the lines
                yield True, joined
            rest = characters = b""


class AllowList(Filter):
    """For a console.

    Args:
        named: The groups whose destructive commands may be sent.

    Attributes:
        groups: Those that the device says it has, if it can say.

    Raises:
        UsageError: A name is not that of a group with destructive commands.
    """

    def __init__(self, named: Collection[str] = ()) -> None:
        self._named = named_groups(named)
        self.groups: Collection[int] | None = None

    def of_header(self, header: Header) -> SafetyVerdict:
        numbers = header.group, header.command
        request = BY_NUMBERS.get((*numbers, header.op))
        # Settings can hold secrets, which must not end up in a report.
        if request and not request.destructive and request.group is not Group.SETTINGS:
            return SAFE
        if numbers == (Group.OS, 0) or (*numbers, header.op) == (Group.OS, UNASSIGNED_COMMAND, Op.READ):
            return SAFE  # an echo is harmless with any op
        is_absent = self.groups is not None and header.group not in self.groups
        if is_absent and header.group in UNASSIGNED_GROUPS:
            return SAFE
        why = f"a receiver could read it as {header.name}"
        is_vendors = (
            not is_absent and header.group not in GROUP_NAMES and header.group not in UNASSIGNED_GROUPS
        )
        is_named = GROUP_NAMES.get(header.group) in self._named and numbers != (_RESET.group, _RESET.command)
        if is_vendors or (numbers in _DESTRUCTIVE and not is_named and (not request or request.destructive)):
            return SafetyVerdict(Hazard.DESTRUCTIVE, f"{why}, which may change the device")
        return SafetyVerdict(Hazard.UNLISTED, f"{why}, which is not on the allow-list")

    def of_payload(self, payload: bytes, meant: bytes = b"") -> SafetyVerdict:
        """For the content of one packet. Some receivers look for a next message at a multiple of 4 bytes."""
        verdict, starts, seen = SAFE, [0], {len(payload)}
        while starts:
            if (at := starts.pop()) in seen:
                continue
            seen.add(at)
            if len(payload) - at < HEADER_SIZE:
                verdict = max(verdict, _REPLAY)
                continue
            header = Header.read(payload, at)
            end = at + HEADER_SIZE + header.length
            verdict = max(verdict, self.of_header(header), _REPLAY if end > len(payload) else SAFE)
            if nests_deeper(payload[at + HEADER_SIZE : end], SAFE_DEPTH):
                verdict = max(verdict, SafetyVerdict(Hazard.UNLISTED, "its nesting could overflow the stack"))
            starts += [start for start in (end, end + -header.length % 4) if start < len(payload)]
        return verdict if payload else _REPLAY

    def of_wire(self, wire: bytes, events: Sequence[FrameEvent], meant: bytes = b"") -> SafetyVerdict:
        verdict = SAFE
        if not _WHOLE_LINES.fullmatch(wire):
            verdict = SafetyVerdict(Hazard.UNLISTED, "bytes outside a packet would be typed into a shell")
        for is_start, packet in packets_in(wire):
            length, content = int.from_bytes(packet[:2]), packet[2:]
            if len(packet) < 2 or not (is_start or length <= len(content)):
                continue  # no receiver has a length to go by
            if length <= len(content):
                verdict = max(verdict, self.of_payload(content[: max(0, length - 2)]))
            # A packet that never ends is run by few, and then only as far as its bytes go.
            if is_start and length != len(content) and len(content) >= HEADER_SIZE:
                verdict = max(verdict, self.of_header(Header.read(content)))
        return verdict


class RawAllowList(AllowList):
    """For a raw UART."""

    def of_wire(self, wire: bytes, events: Sequence[FrameEvent], meant: bytes = b"") -> SafetyVerdict:
        return self.of_stream(wire, is_whole=wire == meant)

    def of_stream(self, wire: bytes, is_whole: bool) -> SafetyVerdict:
        """`is_whole` says that the bytes are whole messages, and that each fits the device's buffer."""
        verdict = self.of_payload(wire)
        if is_whole:
            return verdict
        verdict = max(
            verdict, SafetyVerdict(Hazard.UNLISTED, "the device could take any later bytes for a request")
        )
        for at in range(1, len(wire) - HEADER_SIZE + 1):
            header = Header.read(wire, at)
            if header.op in (Op.READ, Op.WRITE) and at + HEADER_SIZE + header.length <= len(wire):
                verdict = max(verdict, self.of_header(header))
        return verdict
