"""Checksums inside a body, such as that of a record or an image. The framing mends only the frame's own.

Nothing is known of their algorithm. The firmware computes the right value, and a trace shows it.
"""

from collections import Counter
from collections.abc import Iterator

from testbench.emulator.instruments import CONSTANT, RANGE, Comparison, Goal
from testbench.fuzz.guided.places import numbers
from testbench.fuzz.guided.snapshot_chain import SnapshotChain

_TESTS = 2  # of one comparison
_COVERED = 3  # bytes that must each change a value, for it to count as their checksum


class Checksums:
    def __init__(self) -> None:
        self._sites: set[tuple[int, int]] = set()
        self._tests: Counter[tuple[int, int]] = Counter()

    def __bool__(self) -> bool:
        return bool(self._sites)

    def test(
        self, snapshots: SnapshotChain, at: int, last: int, body: bytes, span: range, goal: Goal, kind: int
    ) -> None:
        """The bytes at `span` have passed a comparison. It is a checksum's if other bytes decide it."""
        site = goal.pc, goal.caller
        if kind & (CONSTANT | RANGE) or not span or site in self._sites or self._tests[site] >= _TESTS:
            return
        self._tests[site] += 1

        def is_covered(offset: int) -> bool:
            changed = body[:offset] + bytes([body[offset] ^ 1]) + body[offset + 1 :]
            traced = snapshots.trace(at, last, changed)
            sides = [(each.left, each.right) for each in traced if (each.pc, each.caller) == site]
            return any(goal.value in pair for pair in sides) and (goal.value, goal.value) not in sides

        for first, step in (span.stop, 1), (span.start - 1, -1), (len(body) - 1, -1):
            offsets = range(first, first + _COVERED * step, step)
            if all(0 <= each < len(body) and each not in span and is_covered(each) for each in offsets):
                self._sites.add(site)
                return

    def _of_checksums(self, traced: list[Comparison]) -> Iterator[Comparison]:
        return (each for each in traced if (each.pc, each.caller) in self._sites)

    def are_passed(self, traced: list[Comparison]) -> bool:
        """Whether the traced body has a right checksum, which a change would spoil."""
        return bool(self._sites) and any(each.left == each.right for each in self._of_checksums(traced))

    def mended(self, snapshots: SnapshotChain, at: int, last: int, body: bytes) -> bytes:
        """One that covers another is checked first, and is spoilt again when the inner one is mended."""
        for _ in range(2 * len(self._sites) - 1):
            sides = [(each.left, each.right) for each in self._of_checksums(snapshots.trace(at, last, body))]
            choices = (
                place.write(wanted)
                for left, right in reversed(sides)
                if left != right
                for have, wanted in ((left, right), (right, left))
                for place in numbers(body, have, wanted)
            )
            if (better := next(choices, None)) is None:
                break
            body = better
        return body
