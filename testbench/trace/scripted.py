"""A capture as a device. The host must do what it did then, and gets what the device sent next."""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

from testbench.errors import LinkError
from testbench.links.base import Link, Traits
from testbench.text import short_hex
from testbench.trace.capture import Mark, open_capture
from testbench.wire.frames import Direction
from testbench.wire.protocol import WireProtocol

_SHOWN = 16  # bytes


class Cue(Enum):
    """What a host does beside sending a request."""

    OPEN = "the opening of the link"
    HANDSHAKE = "a handshake"
    RESET = "a reset"
    END = "nothing more"


@dataclass(eq=False)
class Step:
    action: Cue | bytes  # bytes are a request
    answers: list[Any] = field(default_factory=list)  # bytes, unless a subclass's `rewrite` makes them so


class ScriptedLink(Link):
    """A subclass finds requests in what is written, and gives each to `serve`. The first step is OPEN."""

    def __init__(self, path: Path, steps: Iterable[Step], protocol: WireProtocol | None) -> None:
        self.steps = deque([*steps, Step(Cue.END)])
        resettable = any(step.action is Cue.RESET for step in self.steps)
        self.traits = Traits(f"replay:{path}", resettable=resettable, protocol=protocol)
        self.output: deque[bytes] = deque()
        self._requests = 0
        self.play(self.steps[0], Cue.OPEN)

    @abstractmethod
    def describe(self, request: bytes) -> str: ...

    def matches(self, recorded: bytes, request: bytes) -> bool:
        return recorded == request

    def rewrite(self, step: Step, action: Cue | bytes) -> list[bytes]:
        """The step's answers as they are sent now that `action` has come in the place of its own."""
        return step.answers

    def due(self, action: Cue | bytes) -> Step:
        """The step against which an action is held."""
        return self.steps[0]

    def serve(self, action: Cue | bytes) -> None:
        """Raises `LinkError` if the host did something else in the capture."""
        step = self.due(action)
        if isinstance(action, bytes):
            self._requests += 1
        if isinstance(step.action, bytes) and isinstance(action, bytes):
            is_recorded = self.matches(step.action, action)
        else:
            is_recorded = step.action is action
        if not is_recorded:
            raise LinkError("\n  ".join(self.departure(step.action, action)))
        if action is Cue.RESET:
            self.output.clear()
        self.play(step, action)

    def play(self, step: Step, action: Cue | bytes) -> None:
        self.steps.remove(step)
        self.output += self.rewrite(step, action)

    def departure(self, recorded: Cue | bytes, now: Cue | bytes) -> list[str]:
        was, has = (each.value if isinstance(each, Cue) else self.describe(each) for each in (recorded, now))
        problem = f"{self.departing} departs from {self.traits.name}; record it again if that is meant"
        return [problem, f"recorded: {was}", f"now:      {has}"]

    @property
    def departing(self) -> str:
        return f"request {self._requests}"

    def read(self, timeout: float) -> bytes:
        self._require_open()
        data = b"".join(self.output)
        self.output.clear()
        return data

    def reset(self) -> None:
        self.serve(Cue.RESET)

    def close(self) -> None:
        self._closed = True


class ByteReplayLink(ScriptedLink):
    """For a host that knows no protocol. Each read gives what it gave then, however writes are split."""

    def __init__(self, path: Path, given: WireProtocol | None = None) -> None:
        protocol, chunks = open_capture(path, given)
        steps = [Step(Cue.OPEN)]
        for chunk in chunks:
            if chunk.mark is Mark.RESET:
                steps.append(Step(Cue.RESET))
            elif chunk.data and chunk.direction is Direction.TO_DEVICE:
                steps.append(Step(chunk.data))
            elif chunk.data:
                steps[-1].answers.append(chunk.data)
        super().__init__(path, steps, protocol)

    @property
    def departing(self) -> str:
        return "the test"

    def describe(self, request: bytes) -> str:
        return short_hex(request[:_SHOWN])

    def read(self, timeout: float) -> bytes:
        self._require_open()
        return self.output.popleft() if self.output else b""

    def write(self, data: bytes, timeout: float) -> int:
        """A departure is shown from its first byte."""
        self._require_open()
        step = self.steps[0]
        due = step.action if isinstance(step.action, bytes) else b""
        size = min(len(due), len(data))
        same = next((at for at in range(size) if due[at] != data[at]), size)
        if same < size:
            raise LinkError("\n  ".join(self.departure(due[same:], data[same:])))
        if size < len(due):
            step.action = due[size:]
        elif data:
            self.serve(data[:size] or data)
        return size
