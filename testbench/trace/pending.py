"""The requests that wait for a reply, as a listener sees them. Each protocol has its own rule for pairing."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from testbench.trace.events import Event, Sink, ViolationKind, note_on, violation_by


@dataclass(slots=True, eq=False)
class Waiting:
    event: Any  # the request's; None for bytes that could not be read, which may get an error
    owed: bool = True  # False where a sound device may say nothing, or the loss is reported already
    cost: int = 1  # of keeping it, in the unit of the queue's limit


W = TypeVar("W", bound=Waiting)


class PendingRequests(Generic[W]):
    """Attributes:
    queue: The oldest first. Only `add`, `take` and `put_back` may change it.
    missed: Whether a reply may be for a request that was not heard, as after a gap.
    """

    def __init__(self, emit: Sink, limit: int, missed: bool) -> None:
        self._emit, self._limit = emit, limit
        self._cost = 0
        self.queue: deque[W] = deque()
        self.missed = missed

    def add(self, waiting: W) -> list[W]:
        """Returns the oldest ones, which it has taken out to keep to its limit."""
        self.queue.append(waiting)
        self._cost += waiting.cost
        dropped = []
        while self._cost > self._limit:
            dropped.append(self.take())
        return dropped

    def take(self) -> W:
        waiting = self.queue.popleft()
        self._cost -= waiting.cost
        return waiting

    def put_back(self, kept: list[W]) -> None:
        """Before all the others, in this order."""
        self.queue.extendleft(reversed(kept))
        self._cost += sum(waiting.cost for waiting in kept)

    def _take_all(self) -> Iterator[W]:
        while self.queue:
            yield self.take()

    def abandon(self, why: str) -> None:
        """No reply can come any more."""
        for waiting in self._take_all():
            self.unanswered(waiting, why)

    def gap(self) -> None:
        """Traffic may be missing here, with any reply or request in it."""
        for waiting in self._take_all():
            self.excuse(waiting, "the log does not show whether it was answered")
        self.missed = True

    def excuse(self, waiting: W, why: str) -> None:
        if waiting.owed and waiting.event:
            self._emit(note_on(waiting.event, why))

    def unanswered(self, waiting: W, why: str) -> None:
        if waiting.owed and waiting.event:
            self._emit(violation_by(waiting.event, ViolationKind.UNANSWERED, why))
        waiting.owed = False

    def unasked(self, reply: Event) -> None:
        if self.missed:
            self._emit(note_on(reply, "its request is not in this part of the log"))
        else:
            self._emit(violation_by(reply, ViolationKind.UNEXPECTED_REPLY, "no request was waiting for it"))
