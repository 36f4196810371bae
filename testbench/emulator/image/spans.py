"""Finding what lies at an address."""

import bisect
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Generic, TypeVar

T = TypeVar("T")


class SpanIndex(Generic[T]):
    """Items by their ranges of addresses, which may overlap."""

    def __init__(self, items: Iterable[tuple[range, T]]) -> None:
        self._items = sorted(items, key=lambda item: -item[0].start)[::-1]
        self._starts = [span.start for span, _ in self._items]
        self._reach = list(accumulate((span.stop for span, _ in self._items), max))

    def holding(self, address: int) -> Iterator[T]:
        """Those that start nearest come first, and of those that start together, the one given first."""
        index = bisect.bisect_right(self._starts, address) - 1
        while index >= 0 and address < self._reach[index]:
            span, item = self._items[index]
            if address < span.stop:
                yield item
            index -= 1

    def at(self, address: int) -> T | None:
        return next(self.holding(address), None)
