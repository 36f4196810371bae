"""Cuts a burst of raw bytes down to those that did something new.

Chance puts a frame among other bytes. Only without those does it have a start, at which a length can be
looked for, and an end, at which a checksum can.
"""

from collections.abc import Callable

from testbench.fuzz.grammar import Grammar
from testbench.fuzz.guided.snapshot_chain import SnapshotChain

_Outcome = tuple[int, int, int]  # an instruction, its caller, and which side of its comparison was larger


def _most(limit: int, holds: Callable[[int], bool]) -> int:
    """The largest number below `limit` for which it holds, if it does for all smaller ones and for 0."""
    low, high = 0, limit
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


class Trimmer:
    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self._seen: set[_Outcome] = set()

    def trimmed(self, snapshots: SnapshotChain) -> bytes:
        """The last body, without the bytes at either end that its new outcomes of comparisons do not need."""
        last, body = len(snapshots.bodies) - 1, snapshots.bodies[-1]

        def outcomes(part: bytes) -> set[_Outcome]:
            traced = snapshots.trace(last, last, part)
            return {(c.pc, c.caller, (c.left > c.right) - (c.left < c.right)) for c in traced}

        whole = outcomes(body)
        needed = whole - self._seen or whole
        self._seen |= whole
        body = body[: len(body) - _most(len(body), lambda cut: needed <= outcomes(body[:-cut]))]
        body = body[_most(len(body), lambda cut: needed <= outcomes(body[cut:])) :]
        return next((each for each in self._grammar.clearer(body) if needed <= outcomes(each)), body)
