"""Finds messages by their fixed bytes, in a time that does not grow with their number."""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class MarkerIndex(Generic[T]):
    """Args:
    entries: How each message starts, with None for the bytes that vary, and what to find for it.
    """

    def __init__(self, entries: Iterable[tuple[Sequence[int | None], T]]) -> None:
        # Most protocols have their ids in one place, and so need one table.
        tables: dict[tuple[int, ...], dict[Any, list[int]]] = {}
        self._values: list[T] = []
        self._unmarked: list[int] = []
        for number, (marker, value) in enumerate(entries):
            self._values.append(value)
            if places := tuple(at for at, byte in enumerate(marker) if byte is not None):
                tables.setdefault(places, {}).setdefault(itemgetter(*places)(marker), []).append(number)
            else:
                self._unmarked.append(number)
        self._tables = [(places[-1], itemgetter(*places), table) for places, table in tables.items()]

    def find(self, payload: bytes) -> list[T]:
        """Return the values of the entries whose fixed bytes `payload` has, in their order."""
        found = self._unmarked.copy()
        for last, key, table in self._tables:
            if last < len(payload):
                found += table.get(key(payload), ())
        return [self._values[found[0]]] if len(found) == 1 else [self._values[each] for each in sorted(found)]
