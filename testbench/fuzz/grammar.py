"""What the fuzzer asks of a protocol. It searches, damages frames and shrinks; the protocol knows bodies."""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from testbench.checks.expectation import Forbidden
from testbench.checks.rig import Rig
from testbench.errors import UsageError
from testbench.fuzz.case import Action, Case, Fill
from testbench.wire.damage import DamageKind

if TYPE_CHECKING:
    from testbench.fuzz.case_runner import CaseRunner

MAX_ACTIONS = 12  # of a case
_MOST_PARTS = 32  # into which shrinking cuts a sequence
EDGES = sorted(
    {
        sign * 2**bits + step
        for bits in (7, 8, 15, 16, 31, 32, 63)
        for step in (-1, 0, 1, 16)
        for sign in (1, -1)
    }
    | {2**64 - back for back in (1, 2, 4, 8, 16)}
    | {-1, 0, 1, 2}
)


def as_bytes(value: str | bytes) -> bytes:
    return value.encode("utf-8", "surrogateescape") if isinstance(value, str) else value


def shorter(items: Any) -> Iterator[Any]:
    """Some starts of a sequence, the shortest first."""
    for size in sorted({0, len(items) // 2, len(items) * 3 // 4, len(items) - 1} - {-1, len(items)}):
        yield items[:size]


def without_a_part(items: Any) -> Iterator[Any]:
    """What matters in a sequence may be anywhere, as in a list of options. The largest parts go first."""
    size = len(items) // 2
    while size and len(items) <= size * _MOST_PARTS:
        yield from (items[:at] + items[at + size :] for at in range(0, len(items), size))
        size //= 2


class Lacking(Forbidden):
    """A request needs memory or a function that this device does not have."""


@dataclass
class Seeds:
    """What recorded traffic gives the search to start from."""

    cases: list[Case] = field(default_factory=list)
    uncalled: set[str] = field(default_factory=set)  # functions that it calls, and `--call` does not name
    signatures: list[str] = field(default_factory=list)  # of accepted calls, as `--call` spells them


class String(NamedTuple):
    """A part of a body that can have any length."""

    text: bytes
    rebuild: Callable[[bytes], bytes]  # the whole body with other bytes there, and its lengths mended


class Generator(ABC):
    """Makes cases and changes bodies. Every choice comes from its `rng`, so a seed repeats a run."""

    def __init__(self, rng: random.Random, checksum_size: int) -> None:
        self._rng = rng
        self._checksum_bits = 8 * checksum_size

    @abstractmethod
    def case(self) -> Case:
        """A short conversation of valid requests."""

    @abstractmethod
    def large_case(self) -> Case:
        """One about the size of the receive buffer. It costs as much as hundreds of the others."""

    @abstractmethod
    def data(self, size: int) -> bytes:
        """Bytes, rich in those that the framing gives a meaning."""

    @abstractmethod
    def with_other_value(self, body: bytes) -> bytes:
        """The body with one field changed, and the lengths inside it mended."""

    @abstractmethod
    def with_other_bytes(self, body: bytes) -> bytes:
        """The body changed with no regard to its fields."""

    def described_sequences(self) -> list[Case]:
        """Each request that is said to need earlier ones, after them. Their data is easy to find again."""
        return []

    def size(self, most_bits: int) -> int:
        """Spread evenly over the orders of magnitude, and often next to a power of two."""
        rng = self._rng
        bits = rng.randint(0, most_bits)
        return max(1, 2**bits + rng.choice([-1, 0, 1]) if rng.random() < 0.4 else rng.randint(1, 2**bits))

    def damage(self, kind: str, at: int, size: int) -> tuple[int, int]:
        """`at` and `value` for damage of this kind to a body of `size` bytes. `at` is a proposal."""
        rng = self._rng
        match kind:
            case DamageKind.LENGTH:
                return 0, rng.choice([-1, 1, rng.randint(-size, size), rng.choice(EDGES) - size - 3])
            case DamageKind.CRC | DamageKind.HEADER_CRC:
                return 0, 1 << rng.randrange(self._checksum_bits or 8)
            case DamageKind.ESCAPE:
                return at, rng.randrange(256)
            case DamageKind.POKE | DamageKind.FLIP:
                return at, 1 << rng.randrange(8)
        return at, 0


class RequestSender:
    """Turns the actions of a case into requests to one device.

    A protocol whose requests need what earlier replies gave, such as a handle, subclasses this.
    """

    def __init__(self, grammar: Grammar, rig: Rig) -> None:
        self._grammar = grammar
        self.rig = rig
        self.calls: Counter[tuple[str, bool]] = Counter()  # by function, and by whether it accepted them
        self.last_call: tuple[str, bool] | None = None

    def count_call(self, name: str, is_accepted: bool) -> None:
        self.last_call = name, is_accepted
        self.calls[self.last_call] += 1

    def prepare(self, restarted: bool) -> None:
        """Before each case. The device has been `restarted`, or goes on from the case before."""

    def require(self, name: str) -> None:
        """Raises `UsageError` unless the device has this name from `--call`."""

    def doubt(self) -> str:
        """Why the cases so far may have tested nothing, though none failed. Empty if they have."""
        return ""

    def resolve(self, body: bytes) -> bytes:
        """The body for this device. Raises `Lacking` if the device did not give what it needs."""
        return body

    def body(self, action: Action) -> bytes:
        body = self.resolve(action.packet or b"")
        if action.stretch is None:
            return body
        rig = self.rig
        size = rig.capacity.promised + action.stretch
        return self._grammar.stretched(body, size, action.fill, rig.frame(self._grammar.plainest))

    def perform(self, action: Action) -> Any:
        """Returns the reply, if one came. Raises `Forbidden` if nothing was sent."""
        if action.packet is None:
            return self.rig.send(self.rig.ping())
        return self.rig.send(self.body(action), *action.damages, split=action.split)

    def conclude(self) -> None:
        """Look for what a case may have broken without showing it, such as the next request."""
        rig = self.rig
        exchanges = rig.transcript.exchanges
        rig.verify()
        last = exchanges[-1] if exchanges else None
        rig.release()
        released = bool(exchanges) and exchanges[-1] is not last
        if not (released or (last and last.follow_up)):
            rig.send(rig.ping())


class Grammar(ABC):
    """Attributes:
    damage_kinds: Every kind that the protocol's rig can do.
    plainest: The body of the simplest request, which shrinking tries in place of any other.
    setting: Topics that set the stage for a bug or show its effect, far more often than they cause it.
    session_start: What an action with no body does, in words.
    has_known_constants: Whether the generator knows all that firmware compares, outside the user's functions.
    is_raw: Whether a body is any bytes, with no framing around it, no ping after it and no reply to judge.
    callee: What `--call` names. Only a function can have a signature.
    """

    damage_kinds: Sequence[str]
    plainest: bytes
    setting: Collection[str] = ()
    session_start = "a ping"
    has_known_constants = False
    is_raw = False
    callee = "function"

    @abstractmethod
    def generator(self, rng: random.Random, may_call: Sequence[str]) -> Generator: ...

    @abstractmethod
    def describe(self, body: bytes) -> str: ...

    @abstractmethod
    def simpler(self, body: bytes) -> Iterator[bytes]:
        """Bodies to try in its place while shrinking, the boldest first."""

    @abstractmethod
    def stretched(self, body: bytes, payload_size: int, fill: Fill, frame: bytes) -> bytes:
        """The body grown to make a payload of that size. `frame` is the request that `Fill.FRAMES` hides."""

    def strings(self, body: bytes) -> list[String]:
        """The parts that the solver may lengthen or cut, to pass a `strcmp` or a check of a size."""
        return [String(body, bytes)]

    def searchable(self, body: bytes) -> bytes:
        """The body with each value as the firmware will have it, in the same place. `mended` undoes this."""
        return body

    def mended(self, body: bytes, changed: bytes) -> bytes:
        """`changed`, which is `body` with a value written into it, with what no framing mends put right."""
        return changed

    def guesses(self, body: bytes) -> Iterator[bytes]:
        """Bodies that may get further than a new one, where no comparison would show the way."""
        return iter(())

    def clearer(self, body: bytes) -> Iterator[bytes]:
        """Readings of an ambiguous body. The one that behaves most like it is taken in its place."""
        return iter(())

    def sender(self, rig: Rig) -> RequestSender:
        return RequestSender(self, rig)

    def pair(self, runner: CaseRunner, other: CaseRunner) -> CaseRunner:
        """For `--against`: a runner that holds each case with both, and compares their answers."""
        raise UsageError(f"--against is not offered for the protocol {runner.rig.protocol.name}")

    def mentions(self, body: bytes, name: str) -> bool:
        """Whether a body needs this name from `--call`."""
        return False

    def seeds(self, exchanges: Iterable[tuple[bytes, list[bytes]]], may_call: Sequence[str]) -> Seeds:
        """Cases from a capture: each request, and each run of them, since one may set the stage for another.

        `exchanges` holds the payload of each request, with those of its replies.
        """
        actions = [Action(payload) for payload, _ in exchanges]
        runs = [tuple(actions[at : at + MAX_ACTIONS]) for at in range(0, len(actions), MAX_ACTIONS // 2)]
        return Seeds([*((action,) for action in actions), *runs])

    def spell(self, body: bytes) -> str:
        """A body as a finding stores it."""
        return body.hex()

    def read(self, spelled: str) -> bytes:
        """The reverse of `spell`. Raises `ValueError`."""
        return bytes.fromhex(spelled)

    def says(self, action: Action) -> str:
        if action.packet is None:
            return self.session_start
        text = self.describe(action.packet)
        if action.stretch is not None:
            text += f", grown to the buffer's size {action.stretch:+} with {action.fill} bytes"
        text += "".join(f", {damage.harm} damage" for damage in action.damages)
        return text + (f" -> {action.binds}" if action.binds else "")
