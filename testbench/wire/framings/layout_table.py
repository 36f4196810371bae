"""From the keys of a description's `[frame]` to a `LayoutFraming`. Each error starts with its key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

from testbench.errors import UsageError
from testbench.wire import checksums, options
from testbench.wire.checksums import NO_CHECKSUM, Checksum
from testbench.wire.framings.frame_layout import FrameLayout, Kind, Part, named_range, parse_parts
from testbench.wire.framings.layout_options import (
    ChecksumExtras,
    Escape,
    Filler,
    MessageEnds,
    Stuffing,
    one_byte,
)
from testbench.wire.framings.layouts import LayoutFraming
from testbench.wire.options import ByteOrder

KEYS = (
    "layout",
    "length_counts",
    "checksum_covers",
    "header_checksum",
    "checksum_if_empty",
    "escape",
    "stuffing",
    "idle_gap",
    "filler",
    "resync",
)
_MOST_LAYOUTS = 16


@dataclass(frozen=True)
class FrameTable:
    """All that a framing of layouts is made from.

    Attributes:
        values: Those of `KEYS`, and `checksum`.
        order: Of lengths and checksums.
        max_payload: That of the device.
        omits_first_start: Whether the messages of a list's first layout leave its leading bytes out.
        keys: How the description spells each key, such as `frame.replies.layout`.
    """

    values: Mapping[str, Any]
    order: ByteOrder = "big"
    max_payload: int = 0
    keys: Mapping[str, str] = field(default_factory=dict)
    extras: ChecksumExtras | None = None
    ends: MessageEnds | None = None
    omits_first_start: bool = False

    def rows(self) -> list[list[Part]]:
        """Return the parts of each layout."""
        value = self.values["layout"]
        rows = value if isinstance(value, list) else [value]
        if not (0 < len(rows) <= _MOST_LAYOUTS and all(isinstance(row, str) for row in rows)):
            wanted = f'words such as "aa55 length:u8 body checksum", or a list of up to {_MOST_LAYOUTS} such'
            raise options.wrong("layout", wanted, value)
        try:
            return [_in_order(parse_parts(row)) for row in rows]
        except UsageError as error:
            raise UsageError(f"layout: {error}") from None

    def framing(self) -> LayoutFraming:
        """Raises `UsageError` if a value is wrong, or does not suit the others."""
        values, rows = self.values, self.rows()
        checksum, header_checksum = self._checksums(rows)
        is_list = isinstance(values["layout"], list)
        if_empty = options.flag("checksum_if_empty", values.get("checksum_if_empty", True))
        for key, kind in ("length_counts", Kind.LENGTH), ("checksum_covers", Kind.CHECKSUM):
            is_used = any(_has(row, kind) for row in rows)
            if key in values and not is_used and self.keys.get(key, "").count(".") > 1:
                raise UsageError(f"{key}: the layout has no {kind.name.lower()}")
        layouts = [
            FrameLayout(
                row,
                self.order,
                checksum,
                header_checksum,
                self._counted(row),
                self._covered(row),
                is_list and not (self.omits_first_start and row is rows[0]),
                if_empty,
            )
            for row in rows
        ]
        layouts.sort(key=lambda layout: not layout.start)
        if not any(layout.has_body or layout.least_payload for layout in layouts):
            raise UsageError("layout: it holds no part of the message; add body")
        for layout, other in permutations(layouts, 2):
            if other.start.startswith(layout.start) and (layout.start or not other.start):
                raise UsageError("layout: the layouts of a list must differ in their leading bytes")
        if (resync := values.get("resync", "")) not in ("hunt", "skip") and "resync" in values:
            raise options.wrong("resync", '"hunt" or "skip"', resync)
        framing = LayoutFraming(
            layouts,
            checksum,
            idle_gap=options.seconds("idle_gap", values.get("idle_gap", 0)),
            resync=resync,
            escape=self._escape(layouts),
            stuffing=self._stuffing(layouts),
            filler=self._filler(layouts),
            extras=self.extras,
            ends=self.ends,
        )
        framing.table = self
        return framing

    def _checksums(self, rows: Sequence[Sequence[Part]]) -> tuple[Checksum, Checksum]:
        checksum = checksums.checksum(self.values.get("checksum"), self.order)
        of_header = checksum
        if "header_checksum" in self.values:
            try:
                of_header = checksums.checksum(self.values["header_checksum"], self.order)
            except UsageError as error:
                raise UsageError(f"header_{error}") from None
        if checksum.is_decimal or of_header.is_decimal:
            raise UsageError("checksum.text: only a line has its checksum as text")
        in_header, at_end = (
            any(_has(row, kind) for row in rows) for kind in (Kind.HEADER_CHECKSUM, Kind.CHECKSUM)
        )
        is_needed = (at_end and "checksum" not in self.values) or (in_header and not of_header.size)
        if is_needed:
            raise UsageError(
                'checksum: missing, though the layout has one; add a line such as checksum = "crc-16/xmodem"'
            )
        if checksum.size and not (at_end or in_header):
            raise UsageError(
                'layout: it has no place for the checksum; add the word checksum, or checksum = "none"'
            )
        if "header_checksum" in self.values and not in_header:
            raise UsageError("header_checksum: the layout has no part of that name")
        return checksum if at_end else NO_CHECKSUM, of_header

    def _counted(self, row: Sequence[Part]) -> set[str]:
        if not _has(row, Kind.LENGTH):
            return set()
        counted = named_range("length_counts", self.values.get("length_counts", "body"), row)
        if "body" not in counted:
            raise UsageError("length_counts: it must take in the body, whose size nothing else gives")
        if any(part.name in counted and part.kind is Kind.LENGTH and not part.size for part in row):
            raise UsageError("length_counts: a varint cannot count itself")
        return counted

    def _covered(self, row: Sequence[Part]) -> set[str]:
        if not _has(row, Kind.CHECKSUM):
            return set()
        message = [part.name for part in row if part.kind in (Kind.PIECE, Kind.BODY)] or [row[0].name]
        value = self.values.get("checksum_covers", f"{message[0]}..{message[-1]}")
        covered = named_range("checksum_covers", value, row)
        if "checksum" in covered:
            raise UsageError("checksum_covers: a checksum cannot cover itself")
        return covered

    def _escape(self, layouts: Sequence[FrameLayout]) -> Escape | None:
        if "escape" not in self.values:
            return None
        escape, start = Escape("escape", self.values["escape"]), layouts[0].start
        if len(layouts) > 1 or len(start) != 1 or layouts[0].max_payload is None:
            raise UsageError(
                "escape: it needs one layout, with one leading byte and a length or a fixed size"
            )
        if start == escape.byte or start not in escape.special:
            raise UsageError(
                f"escape.bytes: they must include the leading byte, {start.hex()}, which is no escape"
            )
        return escape

    def _stuffing(self, layouts: Sequence[FrameLayout]) -> Stuffing | None:
        if "stuffing" not in self.values:
            return None
        if any(layout.largest_length is None for layout in layouts):
            raise UsageError("stuffing: it needs a layout with a length")
        return Stuffing("stuffing", self.values["stuffing"])

    def _filler(self, layouts: Sequence[FrameLayout]) -> Filler | None:
        if "filler" not in self.values:
            return None
        byte = one_byte("filler", self.values["filler"])
        if any(layout.start.startswith(byte) for layout in layouts):
            raise options.wrong("filler", "a byte that starts no frame", self.values["filler"])
        return Filler(byte, self.max_payload)


def _has(row: Sequence[Part], kind: Kind) -> bool:
    return any(part.kind is kind for part in row)


def _in_order(row: list[Part]) -> list[Part]:
    """A receiver must know a body's size by the time it comes."""
    kinds = [part.kind for part in row]
    order = [kind for kind in kinds if kind in (Kind.LENGTH, Kind.HEADER_CHECKSUM, Kind.BODY)]
    if order and order not in (
        [Kind.BODY],
        [Kind.LENGTH, Kind.BODY],
        [Kind.LENGTH, Kind.HEADER_CHECKSUM, Kind.BODY],
    ):
        raise UsageError("a length needs a body after it, and a header_checksum stands between the two")
    if Kind.HEADER_CHECKSUM in kinds and Kind.CHECKSUM in kinds[: kinds.index(Kind.HEADER_CHECKSUM)]:
        raise UsageError("the checksum comes after the header_checksum")
    if order == [Kind.BODY]:
        body = kinds.index(Kind.BODY)
        before = kinds[1 if row[0].name == "start" else 0 : body]
        if set(before) - {Kind.PIECE} or Kind.PIECE in kinds[body:]:
            raise UsageError("with no length, the message must stand in one piece after the leading bytes")
    return row
