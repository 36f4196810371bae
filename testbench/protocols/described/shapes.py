"""Reads the messages of a description: `[requests]`, `[errors]` and `[events]`."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from testbench.errors import UsageError
from testbench.protocols.base.fields import Field
from testbench.protocols.base.message import Role
from testbench.protocols.described.frame import MESSAGE_KEYS
from testbench.protocols.described.layout import Layout, Order
from testbench.wire import options

NAME = re.compile(r"[A-Za-z][\w-]{0,63}", re.ASCII)
SECTIONS = {"requests": Role.REQUEST, "errors": Role.ERROR, "events": Role.EVENT}
# What an error can say: that the values are wrong, that there is no such request, or anything else.
INVALID, UNLISTED, UNAVAILABLE = MEANINGS = "invalid", "unlisted", "unavailable"

_MOST_MESSAGES = 512
_MOST_FRAMES = 16  # of one reply
_STATE_KEYS = "after", "uses", "reads_back", "saves"
_KEYS = {
    Role.REQUEST: ("send", "reply", "destructive", "writes", "refuses", *_STATE_KEYS, *MESSAGE_KEYS),
    Role.ERROR: ("reply", "means", "echoes", "checksum_extra"),
    Role.EVENT: ("reply", "checksum_extra"),
}


class Shape(NamedTuple):
    """One message of a description, or one frame of a reply that has several."""

    role: Role
    name: str
    layout: Layout
    key: str  # such as "requests.ping"
    entry: Mapping[str, Any]  # its table, whose values have been checked
    is_part: bool = False  # more frames of the reply follow it


class Syntax(NamedTuple):
    """What the words of a message depend on."""

    order: Order
    bit_order: Order
    read_file: Callable[[str], bytes]


@contextmanager
def under(key: str) -> Iterator[None]:
    """Names the key in an error."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{key}: {error}") from None


def read_shapes(top: Mapping[str, Any], syntax: Syntax, top_keys: tuple[str, ...]) -> list[Shape]:
    """Raises `UsageError`. `top_keys` are those that a message's table has only by mistake."""
    shapes: list[Shape] = []
    for section, role in SECTIONS.items():
        for name, value in options.table(section, top.get(section, {})).items():
            key = f"{section}.{name}"
            if not NAME.fullmatch(name):
                raise UsageError(f"{key}: a name starts with a letter, and has only letters, digits, - and _")
            if len(shapes) >= _MOST_MESSAGES:
                raise UsageError(f"{key}: a description has at most {_MOST_MESSAGES} messages")
            entry = dict(options.table(key, value))
            for stray in entry:
                if stray in top_keys and stray not in _KEYS[role]:  # TOML gives a key to the table above it
                    raise UsageError(f"{key}.{stray}: no such key; move it above the first [table]")
            options.known_keys(entry, _KEYS[role], f"{key}.")
            words = "send" if role is Role.REQUEST else "reply"
            if words not in entry:
                raise UsageError(f'{key}.{words}: missing; add a line such as {words} = "01 value:u8"')
            shape = Shape(role, name, _layout(f"{key}.{words}", entry[words], syntax), key, entry)
            _check_options(shape)
            shapes += [shape, *(_replies(shape, syntax) if role is Role.REQUEST else ())]
    return shapes


def _layout(key: str, words: object, syntax: Syntax, request: Layout | None = None) -> Layout:
    if not isinstance(words, str):
        raise options.wrong(key, 'words in quotes, such as "01 value:u8"', words)
    with under(key):
        return Layout(words, *syntax, request)


def _check_options(shape: Shape) -> None:
    key, entry = shape.key, shape.entry
    for flag in "destructive", "writes", "refuses":
        if options.flag(f"{key}.{flag}", entry.get(flag, False)) and not shape.layout.marker:
            kind = {"destructive": "a destructive request", "writes": "a request that writes"}.get(flag)
            if kind:
                raise UsageError(f"{key}.send: {kind} needs fixed bytes to be known by")
    if entry.get("saves") and not shape.layout.marker:
        raise UsageError(f"{key}.send: a request that saves needs fixed bytes to be known by")
    if entry.get("means", INVALID) not in MEANINGS:
        raise options.wrong(f"{key}.means", f'"{INVALID}", "{UNLISTED}" or "{UNAVAILABLE}"', entry["means"])
    if "echoes" in entry and not whole_field(shape, entry["echoes"]):
        raise options.wrong(
            f"{key}.echoes", "the name of its field that holds a whole number", entry["echoes"]
        )


def whole_field(shape: Shape, name: object) -> Field | None:
    """The message's field of that name, if it holds a whole number."""
    field = next((each for each in shape.layout.fields if each.name == name), None)
    return field if field and field.is_whole else None


def _replies(request: Shape, syntax: Syntax) -> list[Shape]:
    key, frames = f"{request.key}.reply", request.entry.get("reply", False)
    if frames is False:  # which takes away the reply of a description that this one extends
        return []
    if not isinstance(frames, list):
        keyed = {key: frames}
    elif 0 < len(frames) <= _MOST_FRAMES:
        keyed = {f"{key}[{at}]": words for at, words in enumerate(frames)}
    else:
        raise UsageError(f"{key}: a reply has 1 to {_MOST_FRAMES} frames")
    shapes = []
    for number, (frame_key, words) in enumerate(keyed.items(), 1):
        layout = _layout(frame_key, words, syntax, request.layout)
        _require_same_kinds(frame_key, request.layout, layout)
        shapes.append(request._replace(role=Role.REPLY, layout=layout, is_part=number < len(keyed)))
    return shapes


def _require_same_kinds(key: str, request: Layout, reply: Layout) -> None:
    """Or no device could pass, and it would be blamed for the description's mistake."""
    sent = {field.name: field for field in request.fields}
    for field in reply.fields:
        if (other := sent.get(field.name)) and not field.kind.can_hold(other.kind):
            raise UsageError(
                f"{key}: {field.name} must come back equal, but cannot hold all that is sent as"
                f" {field.name}; give both one type, or give one another name"
            )
