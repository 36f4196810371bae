"""A table of a TOML file, whose errors name the file and the key."""

import difflib
from typing import Any

from testbench.errors import UsageError

_WORD = 0xFFFFFFFF


class Table:
    """`prefix` is the path of keys that leads to it, with a dot at its end."""

    def __init__(self, content: object, file: str, prefix: str = "") -> None:
        self.file = file
        self.prefix = prefix
        if not isinstance(content, dict):
            raise UsageError(f"{file}: {prefix.rstrip('.')} must be a table")
        self.content: dict[str, Any] = content

    def __contains__(self, key: str) -> bool:
        return key in self.content

    def error(self, key: str, complaint: str) -> UsageError:
        return UsageError(f"{self.file}: {self.prefix}{key} {complaint}")

    def only(self, *keys: str) -> "Table":
        for key in self.content:
            if key not in keys:
                close = difflib.get_close_matches(key, keys, n=1)
                advice = f"did you mean {close[0]}?" if close else f"there are {', '.join(keys)}"
                raise self.error(key, f"is not a known key; {advice}")
        return self

    def get(self, key: str, default: object = None) -> Any:
        if key not in self.content and default is None:
            raise self.error(key, "is missing")
        return self.content.get(key, default)

    def number(self, key: str, default: int | None = None, least: int = 0, most: int = _WORD) -> int:
        return self._in_range(key, self.get(key, default), least, most)

    def numbers(self, key: str, least: int = 0, most: int = _WORD) -> list[int]:
        values = self.get(key, [])
        if not isinstance(values, list):
            raise self.error(key, "must be a list of numbers")
        return [self._in_range(f"{key}[{index}]", value, least, most) for index, value in enumerate(values)]

    def table(self, key: str, default: object = None) -> "Table":
        return Table(self.get(key, default), self.file, f"{self.prefix}{key}.")

    def tables(self, key: str, *keys: str) -> list["Table"]:
        """A list of tables, each with only those keys."""
        items = self.get(key, [])
        if not isinstance(items, list):
            raise self.error(key, f"must be a list of tables, each with {' and '.join(keys)}")
        return [
            Table(item, self.file, f"{self.prefix}{key}[{index}].").only(*keys)
            for index, item in enumerate(items)
        ]

    def _in_range(self, key: str, value: object, least: int, most: int) -> int:
        if type(value) is not int or not least <= value <= most:
            raise self.error(key, f"must be a whole number from {least} to {most:#x}")
        return value


def merged(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """For `extends`: tables are merged key by key, `false` takes a table away, and any other value wins."""
    result = dict(base)
    for key, value in own.items():
        if isinstance(base.get(key), dict) and isinstance(value, dict):
            result[key] = merged(base[key], value)
        elif isinstance(base.get(key), dict) and value is False:
            del result[key]
        else:
            result[key] = value
    return result
