"""What short cases have done, so that none is run twice.

The emulator is deterministic, and about one short case in three is an earlier one again: a short request has
few mutations, and the solver comes to one body by many ways.
"""

from collections.abc import Hashable

from testbench.emulator.instruments import Trace

_MOST_BYTES = 32 << 20  # after which all is forgotten
_ENTRY = 300  # about the bytes that an outcome or a trace takes, beside its frame and its log


class Repeats:
    """A *setting* is all that decides a short case beside its own frame, such as the requests around it."""

    def __init__(self) -> None:
        self._outcomes: dict[Hashable, dict[bytes, int]] = {}
        self._traces: dict[tuple[Hashable, bytes], Trace] = {}
        self._size = 0

    def outcomes(self, setting: Hashable) -> dict[bytes, int]:
        """By frame."""
        return self._outcomes.get(setting, {})

    def trace(self, setting: Hashable, frame: bytes) -> Trace | None:
        return self._traces.get((setting, frame))

    def add_outcomes(self, setting: Hashable, outcomes: dict[bytes, int]) -> None:
        self._make_room(sum(_ENTRY + len(frame) for frame in outcomes))
        self._outcomes.setdefault(setting, {}).update(outcomes)

    def add_trace(self, setting: Hashable, frame: bytes, trace: Trace) -> None:
        self._make_room(_ENTRY + len(frame) + len(trace.log))
        self._traces[setting, frame] = trace

    def _make_room(self, size: int) -> None:
        if self._size + size > _MOST_BYTES:
            self._outcomes, self._traces, self._size = {}, {}, 0
        self._size += size
