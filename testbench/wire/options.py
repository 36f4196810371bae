"""Checks of a description's keys, which are also the options of framings. Each error starts with the key."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal

from testbench.errors import UsageError

ByteOrder = Literal["big", "little"]


def wrong(option: str, wanted: str, value: object) -> UsageError:
    return UsageError(f"{option}: expected {wanted}, not {value!r}")


def suggestion(name: str, known: Collection[str]) -> str:
    """The known names that are close to `name`, or else all of them."""
    close = difflib.get_close_matches(name, known)
    return f"did you mean {' or '.join(close)}?" if close else f"there are {', '.join(known)}"


def known_keys(keys: Iterable[str], known: Collection[str], prefix: str) -> None:
    for key in keys:
        if key not in known:
            raise UsageError(f"{prefix}{key}: no such key; {suggestion(key, known)}")


def table(option: str, value: object, known: Collection[str] | None = None) -> Mapping[str, Any]:
    """With `known`, it may have only those keys."""
    if not isinstance(value, Mapping):
        raise wrong(option, f"a table, as under [{option}]", value)
    if known is not None:
        known_keys(value, known, f"{option}.")
    return value


def flag(option: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise wrong(option, "true or false", value)
    return value


def integer(option: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise wrong(option, f"a whole number from {least} to {most}", value)
    return value


def seconds(option: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 10:
        raise wrong(option, "seconds, from 0 to 10", value)
    return float(value)


def order(option: str, value: object) -> ByteOrder:
    if value not in ("big", "little"):
        raise wrong(option, '"big" or "little"', value)
    return "big" if value == "big" else "little"


def hex_bytes(option: str, value: object) -> bytes:
    if isinstance(value, bytes):
        return value
    try:
        return bytes.fromhex(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise wrong(option, 'bytes in hex, such as "aa 55"', value) from None


def text_bytes(option: str, value: object) -> bytes:
    if not isinstance(value, str | bytes):
        raise wrong(option, "text", value)
    return value.encode() if isinstance(value, str) else value


def parts(option: str, value: object, known: Collection[str]) -> frozenset[str]:
    """Some of a frame's parts, by name. The payload is always one of them."""
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or "payload" not in names or any(n not in known for n in names):
        others = ", ".join(f'"{name}"' for name in known if name != "payload")
        raise wrong(option, f'a list of "payload" and any of {others}', value)
    return frozenset(names)
