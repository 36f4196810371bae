"""Checks whose cases Hypothesis generates and shrinks."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from hypothesis import strategies as st

from testbench.checks.check import Checks, Effort, Risk
from testbench.checks.search import PropertySearch
from testbench.errors import UsageError
from testbench.protocols.base.checks.probes import Probes, serve_size
from testbench.protocols.base.message import Message
from testbench.protocols.base.protocol import MALFORMED, MessageProtocol
from testbench.protocols.base.rig import MessageRig
from testbench.protocols.base.types.base import Draws
from testbench.protocols.base.values import drawn
from testbench.wire.damage import LINE_DAMAGE, Damage, DamageKind
from testbench.wire.protocol import BUFFER, DAMAGE, SERVED

CHECKS = Checks[MessageRig](clause=SERVED)

_T = TypeVar("_T")
_DATA = 48  # bytes of a field, beyond its least


def _data(
    protocol: MessageProtocol, least: int, most: int, is_text: bool = False
) -> st.SearchStrategy[bytes]:
    """Rich in the bytes that the framing gives a meaning, and free of those that may not be sent."""
    unfit = protocol.framing.forbidden_bytes + protocol.guard.avoided
    usable = bytes(range(0x21, 0x7F) if is_text else range(256)).translate(None, unfit)
    special = [byte for byte in protocol.framing.special_bytes + b"\0\xff" if byte in usable]
    one = st.sampled_from(usable) | st.sampled_from(special or usable)
    return st.lists(one, min_size=least, max_size=most).map(bytes)


class HypothesisDraws(Draws):
    """Hypothesis makes each choice, and so can shrink it."""

    def __init__(self, protocol: MessageProtocol, draw: st.DrawFn) -> None:
        self._protocol, self._draw = protocol, draw

    def whole(self, low: int, high: int) -> int:
        return self._draw(st.integers(low, high))

    def fraction(self, low: float, high: float) -> float:
        return self._draw(st.floats(low, high))

    def length(self, low: int, high: int) -> int:
        return self.whole(low, min(high, low + _DATA))

    def data(self, size: int, is_text: bool = False) -> bytes:
        own = min(size, _DATA)
        return self._draw(_data(self._protocol, own, own, is_text)).ljust(size, b"a")

    def choice(self, options: Sequence[_T]) -> _T:
        return options[self.whole(0, len(options) - 1)]

    def chance(self, probability: float) -> bool:
        return self._draw(st.booleans())


def valid_requests(rig: MessageRig, names: Sequence[str] = ()) -> st.SearchStrategy[Message]:
    """Of those `names`, or else of any that is not destructive."""
    protocol, samples = rig.protocol, rig.samples

    @st.composite
    def request(draw: st.DrawFn) -> Message:
        name = draw(st.sampled_from(names or samples.harmless))
        values = drawn(
            protocol.requests[name].send, HypothesisDraws(protocol, draw), protocol.max_payload // 2
        )
        values |= {field: use.plain for field, use in protocol.state.uses.get(name, {}).items()}
        try:
            protocol.encode(result := samples.request(name, **values))
        except UsageError:  # a computed field cannot hold what these values make it
            return samples.request(name)
        return result

    return request()


def for_all(
    rig: MessageRig, effort: Effort, example: Callable[..., object], *strategies: st.SearchStrategy[Any]
) -> None:
    """Raises `Skip` if no example could be sent."""
    probes = Probes()

    def counted(*values: Any) -> None:
        with probes.one():
            example(*values)

    PropertySearch(rig, effort).for_all(counted, *strategies)
    probes.remark()


@CHECKS.add_property(clause=SERVED, risk=Risk.UNUSUAL, traffic=200)
def any_request(rig: MessageRig, effort: Effort) -> None:
    """In any run of valid requests, however they are split into writes, each gets its own right reply."""

    def example(requests: list[Message], split: int) -> None:
        for request in requests:
            if rig.protocol.carries(rig.protocol.encode(request)):
                rig.ask(request, split=split)
        rig.ask(rig.samples.ping())

    for_all(rig, effort, example, st.lists(valid_requests(rig), min_size=1, max_size=3), st.integers(0, 20))


@CHECKS.add_property(clause=BUFFER, risk=Risk.OVERFLOW, traffic=600)
def any_size(rig: MessageRig, effort: Effort) -> None:
    """Any data is served whole at any size up to `max_payload`, and not in part at any larger size."""
    largest = rig.protocol.max_payload
    is_text = all(field.sized.is_text for _, field in rig.samples.carriers)

    def example(size: int, unit: bytes) -> None:
        def fill(length: int) -> bytes:
            return (unit * (length // len(unit) + 1))[:length]

        if size <= largest:
            serve_size(rig, size, fill)
        else:
            rig.send(rig.samples.oversized(size, fill))

    sizes = (
        st.integers(1, largest) | st.integers(max(1, largest - 8), largest + 8) | st.integers(1, 2 * largest)
    )
    for_all(rig, effort, example, sizes, _data(rig.protocol, 1, 12, is_text))


@CHECKS.add_property(clause=DAMAGE, risk=Risk.OVERFLOW, traffic=200)
def any_damage(rig: MessageRig, effort: Effort) -> None:
    """Whatever a line does to a frame, it is served only if it is still whole, and the next is served."""

    def damage(kind: str) -> st.SearchStrategy[Damage]:
        data = _data(rig.protocol, 1, 8) if kind == DamageKind.INSERT else st.just(b"")
        values = st.integers(-8, 300) if kind == DamageKind.LENGTH else st.integers(1, 255)
        return st.builds(Damage, st.just(kind), st.integers(-4, 60), values, data)

    kinds = *rig.protocol.framing.damage_kinds, *LINE_DAMAGE
    damages = st.lists(st.one_of([*map(damage, kinds)]), min_size=1, max_size=3)
    for_all(rig, effort, lambda request, done: rig.ask(request, *done), valid_requests(rig), damages)


@CHECKS.add_property(clause=MALFORMED, risk=Risk.MALFORMED, traffic=200)
def any_message(rig: MessageRig, effort: Effort) -> None:
    """A request with any bytes changed, lost or added is served if still valid, and else does no harm."""

    def example(request: Message, changes: list[tuple[int, int]], lost: int, more: bytes) -> None:
        meant = rig.protocol.encode(request)
        payload = bytearray(meant[: max(1, len(meant) - lost)] + more)
        for at, bits in changes:
            payload[at % len(payload)] ^= bits
        rig.send(bytes(payload))

    changes = st.lists(st.tuples(st.integers(0, 60), st.integers(1, 255)), max_size=2)
    for_all(rig, effort, example, valid_requests(rig), changes, st.integers(0, 4), _data(rig.protocol, 0, 8))
