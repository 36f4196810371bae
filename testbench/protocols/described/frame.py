"""Reads `[frame]`, `framing` and `checksum`, and makes the framing of each direction."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from testbench.errors import UsageError
from testbench.protocols.base.message import Role
from testbench.protocols.described.layout import Layout
from testbench.wire import options
from testbench.wire.framing import Framing
from testbench.wire.framings.layout_options import ChecksumExtras, MessageEnds
from testbench.wire.framings.layout_table import KEYS as LAYOUT_KEYS
from testbench.wire.framings.layout_table import FrameTable
from testbench.wire.framings.stock import build_framing
from testbench.wire.options import ByteOrder

MESSAGE_KEYS = "checksum_extra", "reply_checksum_extra"

_SIDES = "requests", "replies"
_FRAME_KEYS = *LAYOUT_KEYS, "framing", "checksum"
_UNFRAMED_KEYS = "idle_gap", "filler"
_LEAST_LIMIT, _LIMIT_FACTOR = 4096, 32  # a message with no frame is followed further than any check's
_USUAL_GAP = 0.02  # seconds; a USB adapter holds bytes back for up to 16 ms


class Framed(NamedTuple):
    """One message, as far as its frame depends on it."""

    key: str  # such as "requests.ping"
    role: Role
    layout: Layout
    entry: Mapping[str, Any]  # its table

    @property
    def words_key(self) -> str:
        return f"{self.key}.{'send' if self.role is Role.REQUEST else 'reply'}"


def read_framings(
    table: Mapping[str, Any], order: ByteOrder, messages: Sequence[Framed]
) -> tuple[Framing, Framing]:
    """Return the framings of requests and of all that a device sends.

    Raises:
        UsageError: It starts with the key that is wrong.
    """
    frame = options.table("frame", table.get("frame", {}), (*_FRAME_KEYS, *_SIDES))
    levels = {"": {key: table[key] for key in ("framing", "checksum") if key in table}}
    levels["frame."] = {key: value for key, value in frame.items() if key not in _SIDES}
    if "framing" in table and "layout" in frame:
        raise UsageError("frame.layout: it takes the place of framing; remove one of the two")
    framings = []
    for side in _SIDES:
        own = options.table(f"frame.{side}", frame.get(side, {}), _FRAME_KEYS)
        values, keys = _merged(levels | {f"frame.{side}.": own})
        sent = [each for each in messages if (each.role is Role.REQUEST) == (side == "requests")]
        if not values.keys() & {"framing", "layout"} and frame.keys() & set(_SIDES):
            raise UsageError(f"frame.{side}: it has no layout and no framing; give one there, or for both")
        framings.append(_framing(values, keys, order, sent, side, table.get("max_payload")))
    is_shared = not frame and table["framing"] != "none"
    return framings[0], framings[0 if is_shared else 1]


def _merged(levels: Mapping[str, Mapping[str, Any]]) -> tuple[dict[str, Any], dict[str, str]]:
    """The values that hold in one direction, and the whole key of each."""
    values: dict[str, Any] = {}
    keys: dict[str, str] = {}
    for prefix, level in levels.items():
        if "framing" in level and "layout" in level:
            raise UsageError(f"{prefix}layout: it takes the place of framing; remove one of the two")
        if "layout" in level:
            values.pop("framing", None)
        if "framing" in level:
            kept = ("checksum", *_UNFRAMED_KEYS) if level["framing"] == "none" else ("checksum",)
            values = {key: value for key, value in values.items() if key in kept}
        values |= level
        keys |= {key: prefix + key for key in level}
    return values, keys


def _framing(
    values: dict[str, Any],
    keys: dict[str, str],
    order: ByteOrder,
    messages: Sequence[Framed],
    side: str,
    max_payload: object,
) -> Framing:
    if "framing" not in values and "layout" not in values:
        if others := [key for key in values if key != "checksum"]:
            raise UsageError(f"frame.layout: missing, though there is {keys[others[0]]}")
        raise UsageError('framing: missing; add a line such as framing = "cobs", or a [frame] with a layout')
    is_unframed = values.get("framing") in ("none", {"kind": "none"})
    if "framing" in values:
        allowed = ("framing", "checksum", *(_UNFRAMED_KEYS if is_unframed else ()))
        if surplus := [key for key in values if key not in allowed]:
            raise UsageError(f"{keys[surplus[0]]}: it needs a layout, in the place of {keys['framing']}")
    extras = _extras(messages)
    try:
        if "framing" in values and not is_unframed:
            framing = build_framing(values["framing"], values.get("checksum"), order)
            if extras:
                raise UsageError(f"{extras[0]}: it needs a [frame] with a layout")
            return framing
        if is_unframed:
            del values["framing"]
            values["layout"] = "body" if values.get("checksum", "none") == "none" else "body checksum"
        largest = max_payload if isinstance(max_payload, int) else 0
        measures = [(each.layout.start, each.layout.measure) for each in messages]
        ends = MessageEnds(measures, max(_LEAST_LIMIT, _LIMIT_FACTOR * largest), side == "replies")
        table = FrameTable(values, order, largest, keys, extras[1] if extras else None, ends)
        starts = [row[0].literal for row in table.rows()]
        is_named = any(each.layout.start.startswith(starts[0]) for each in messages)
        built = replace(table, omits_first_start=all(starts) and not is_named).framing()
    except UsageError as error:  # each names its key as if it stood at the top
        first = re.match(r"\w*", str(error))
        assert first
        raise UsageError(keys.get(first[0], first[0]) + str(error)[first.end() :]) from None
    for message in messages:
        layout = built.layout_for(message.layout.start)
        if layout is None:
            known = " or ".join(start.hex(" ") for start in built.starts)
            raise UsageError(
                f"{message.words_key}: with a list of layouts, a message starts as one does: {known}"
            )
        if layout.max_payload is None and message.layout.is_open_ended:
            raise UsageError(
                f"{message.words_key}: nothing shows where it ends, since its frame has no length;"
                " give its last field a size or a count"
            )
    if side == "replies" and built.max_payload is None:
        # An acknowledgement may also be how a longer reply starts. Only a silence then tells the two apart.
        short = (each.layout.start for each in messages if not each.layout.fields)
        built.is_ambiguous = any(ends.size(payload, final=False) is None for payload in short)
        built.idle_gap = built.idle_gap or _USUAL_GAP
    return built


def _extras(messages: Sequence[Framed]) -> tuple[str, ChecksumExtras] | None:
    """What the messages add to their checksums, if any does, with the key of the first."""
    found, first = [], ""
    for message in messages:
        name = "reply_checksum_extra" if message.role is Role.REPLY else "checksum_extra"
        key = f"{message.key}.{name}"
        found.append((message.layout.marker, options.hex_bytes(key, message.entry.get(name, ""))))
        first = first or (key if name in message.entry else "")
    return (first, ChecksumExtras(found)) if first else None
