"""What is known of a device's receive buffer."""

from collections.abc import Callable
from dataclasses import dataclass

from testbench.checks.failure import Failure

LARGEST_BUFFER = 1 << 24  # that is probed; a device that advertises more is held to this much
SMALLEST_BUFFER = 128  # that a conversation fits in


@dataclass
class Capacity:
    """All in payload bytes."""

    advertised: int | None = None
    served: int = 0  # the largest payload that was read back whole
    answered: int = 0  # the largest that got its reply, which does not show that all of it arrived
    dropped: int | None = None  # the smallest that was not served
    overflow: Failure | None = None  # the first harm that a payload did while the limit was searched for
    overhead: int = 0  # bytes of the advertised size that the framing takes

    @property
    def promised(self) -> int:
        """Every payload up to this must get its reply."""
        size = max(min(self.advertised or SMALLEST_BUFFER, LARGEST_BUFFER), self.answered)
        return size if self.dropped is None else min(size, self.dropped - 1)

    @property
    def exact(self) -> int | None:
        return self.served if self.dropped == self.served + 1 else None

    def measure(self, try_size: Callable[[int], bool | None], stated: int, sizes: range) -> None:
        """Search `sizes` for the largest payload that is answered.

        `try_size` returns whether a payload of that size was, or None to end the search. The likely sizes
        come first: the `stated` one and then powers of two, each with the byte after it.
        """
        while (taken := max(self.answered, sizes.start - 1)) + 1 not in (self.dropped, sizes.stop):
            size = max(sizes.start, min(self._next_size(taken, stated), sizes.stop - 1))
            if size <= taken or (is_answered := try_size(size)) is None:
                return
            if is_answered:
                self.answered = max(self.answered, size)
            else:
                self.dropped = size

    def _next_size(self, taken: int, stated: int) -> int:
        dropped = self.dropped
        if taken < stated and (dropped is None or stated < dropped):
            return stated
        if taken == stated or taken.bit_count() == 1:
            return taken + 1
        if dropped == stated:
            return dropped - 1
        power = 1 << taken.bit_length()
        return power if dropped is None or power < dropped else (taken + dropped) // 2

    def __str__(self) -> str:
        if self.advertised is None:
            return "not advertised"
        if self.exact == self.advertised:
            return f"{self.exact:,} bytes, as advertised"
        if self.exact:
            return f"{self.exact:,} bytes, though {self.advertised:,} are advertised"
        bounds = [f"at least {self.served:,}"] if self.served else []
        bounds += [f"less than {self.dropped:,}"] if self.dropped else []
        measured = f"{' and '.join(bounds)} bytes" if bounds else "not measured"
        if self.answered > self.served:
            measured += f" ({self.answered:,} bytes got a reply, but were not read back)"
        return f"{measured}; {self.advertised:,} are advertised"
