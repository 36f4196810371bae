"""Checksums inside a body, such as that of a record or an image. The framing mends only the frame's own.

Nothing is known of their algorithm. The firmware computes the right value, and a trace shows it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from testbench.emulator.instruments import CONSTANT, RANGE, Comparison, Goal
from testbench.fuzz.grammar import Grammar
from testbench.fuzz.guided.places import Place, numbers
from testbench.fuzz.guided.snapshot_chain import SnapshotChain

_TESTS = 2  # of one comparison
_COVERED = 3  # bytes that must each change a value, for it to count as their checksum


class Checksums:
    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        # How far each checksum stood from the start and the end.
        self._sites: dict[tuple[int, int], tuple[int, int]] = {}
        self._tests: Counter[tuple[int, int]] = Counter()

    def forget_tests(self) -> None:
        """A body may have been unfit to show a checksum."""
        self._tests.clear()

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

        # Raw bytes have been trimmed, so the first frame that is sound may be as short as one can be.
        # But a value of one byte may as well be a length, which a single byte decides too.
        covered = 1 if self._grammar.is_raw and len(span) > 1 else _COVERED
        for first, step in (span.stop, 1), (span.start - 1, -1), (len(body) - 1, -1):
            offsets = range(first, first + covered * step, step)
            if all(0 <= each < len(body) and each not in span and is_covered(each) for each in offsets):
                self._sites[site] = span.start, len(body) - span.start
                return

    def _of_checksums(self, traced: Iterable[Comparison]) -> Iterator[Comparison]:
        return (each for each in traced if (each.pc, each.caller) in self._sites)

    def are_passed(self, traced: Iterable[Comparison]) -> bool:
        """Whether the traced body has a right checksum, which a change would spoil."""
        return bool(self._sites) and any(each.left == each.right for each in self._of_checksums(traced))

    def mended(self, snapshots: SnapshotChain, at: int, last: int, body: bytes) -> bytes:
        """One that covers another is checked first, and is spoilt again when the inner one is mended."""
        for _ in range(2 * len(self._sites) - 1):
            compared = [*self._of_checksums(snapshots.trace(at, last, body))][::-1]
            choices = (self._with_right_value(body, each) for each in compared if each.left != each.right)
            if (better := next(filter(None, choices), None)) is None:
                break
            body = self._grammar.mended(body, better)
        return body

    def _with_right_value(self, body: bytes, wrong: Comparison) -> bytes | None:
        """A byte of a checksum may stand in other places too, so the nearest to its usual place counts."""
        from_start, from_end = self._sites[wrong.pc, wrong.caller]

        def distance(choice: tuple[Place, int]) -> int:
            at = choice[0].span.start
            return min(abs(at - from_start), abs(len(body) - at - from_end))

        body = self._grammar.searchable(body)
        sides = (wrong.left, wrong.right), (wrong.right, wrong.left)
        choices = [(place, wanted) for have, wanted in sides for place in numbers(body, have, wanted)]
        if not choices:
            return None
        place, wanted = min(choices, key=distance)
        return place.write(wanted)
