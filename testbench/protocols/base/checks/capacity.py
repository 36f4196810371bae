"""Clause 2: a payload of up to `max_payload` is served, and a larger one is served whole or not at all."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from testbench.checks.check import Checks, Risk
from testbench.checks.expectation import Forbidden
from testbench.checks.failure import ContractViolation, Skip
from testbench.protocols.base.checks.probes import (
    Probes,
    is_reply,
    require_proof,
    send_damaged,
    serve_size,
    with_any_filler,
)
from testbench.protocols.base.rig import MessageRig
from testbench.protocols.base.samples import Fill
from testbench.wire.damage import Damage, DamageKind
from testbench.wire.frames import Direction
from testbench.wire.protocol import BUFFER

CHECKS = Checks[MessageRig](clause=BUFFER)

_SEARCH_FACTOR = 16  # the real buffer is sought up to so many times the stated one
_SEARCH_LEAST = 2048


@CHECKS.add(Risk.VALID, buffers=2)
def below_limit(rig: MessageRig) -> None:
    """A payload one byte smaller than `max_payload` is served whole."""
    with_any_filler(rig, partial(serve_size, rig, rig.protocol.max_payload - 1))


@CHECKS.add(Risk.VALID, buffers=2)
def at_limit(rig: MessageRig) -> None:
    """A payload of exactly `max_payload` is served whole."""
    with_any_filler(rig, partial(serve_size, rig, rig.protocol.max_payload))


@CHECKS.add(Risk.VALID, buffers=16)
def at_limit_escaped(rig: MessageRig) -> str | None:
    """A full payload is served with the worst data for its framing, such as nothing but escapes."""
    size, probes = rig.protocol.max_payload, Probes()
    for data in rig.protocol.framing.fills(size).values():
        with probes.one():
            serve_size(rig, size, lambda length, data=data: data[:length])  # type: ignore[misc]
    return probes.remark()


def _try_size(rig: MessageRig, size: int, fill: Fill) -> None:
    """Learn whether a payload of this size is served. Raises `Skip` if no request could show it."""
    capacity, reason = rig.capacity, Skip(f"no request of the description can be {size:,} bytes long")
    for request, field in rig.samples.of_size(size, fill):
        try:
            require_proof(rig, request.name, field)
        except Skip as skip:
            reason = skip
            continue
        try:
            is_served = is_reply(rig.ask(request))
        except ContractViolation as violation:
            if size <= rig.protocol.max_payload or not rig.is_recoverable(violation):
                raise
            # The search goes on, and `over_limit` reports what the overflow did.
            capacity.overflow = capacity.overflow or violation.failure
            rig.recover()
            is_served = False
        if is_served:
            capacity.served = capacity.answered = max(capacity.served, size)
        else:
            capacity.dropped = min(capacity.dropped or size, size)
        return
    raise reason


def _measure(rig: MessageRig) -> None:
    capacity, stated = rig.capacity, rig.protocol.max_payload
    if capacity.served < stated:
        with_any_filler(rig, partial(serve_size, rig, stated))

    def try_size(size: int) -> bool:
        with_any_filler(rig, partial(_try_size, rig, size))
        return capacity.served == size

    largest = min(max(_SEARCH_FACTOR * stated, _SEARCH_LEAST), rig.protocol.largest_payload)
    capacity.measure(try_size, stated, range(1, largest + 1))


def _find_smaller(rig: MessageRig) -> None:
    """The stated size is not served, so find the one that is."""
    capacity, stated = rig.capacity, rig.protocol.max_payload

    def try_size(size: int) -> bool:
        try:
            if not rig.in_sync:
                rig.recover()
            with_any_filler(rig, partial(serve_size, rig, size))
        except ContractViolation:
            return False
        return True

    possible = (size for size in range(1, stated) if any(rig.samples.of_size(size, rig.samples.pattern)))
    smallest, known = next(possible, stated), capacity.dropped
    capacity.dropped = stated
    try:
        capacity.measure(try_size, stated, range(smallest, stated))
    except (Skip, Forbidden):
        capacity.dropped = known


@CHECKS.add(Risk.OVERFLOW, buffers=8)
def buffer_size(rig: MessageRig) -> str:
    """The real buffer, found by trying, is no smaller than `max_payload`."""
    try:
        _measure(rig)
    except ContractViolation as violation:
        if rig.capacity.served >= rig.protocol.max_payload or not rig.is_recoverable(violation):
            raise
        _find_smaller(rig)
        happened = f"{violation.failure.happened}; the buffer is {rig.capacity}"
        rig.in_sync = False
        raise ContractViolation(replace(violation.failure, happened=happened)) from None
    return str(rig.capacity)


def _limit(rig: MessageRig) -> int:
    """The largest payload that is served, where that can be found, and else the stated one."""
    if rig.capacity.dropped is None:
        try:
            _measure(rig)
        except (Skip, Forbidden):
            pass
        except ContractViolation as violation:  # of the stated size, which `at_limit` reports
            if rig.capacity.served >= rig.protocol.max_payload or not rig.is_recoverable(violation):
                raise
            _find_smaller(rig)
            rig.recover()
        rig.forget_history()
    return rig.capacity.promised


def _send_oversized(rig: MessageRig, size: int, fill: Fill) -> None:
    rig.send(rig.samples.oversized(size, fill))


@CHECKS.add(Risk.OVERFLOW, buffers=8)
def over_limit(rig: MessageRig) -> str | None:
    """A payload a few bytes too large is not served in part, and the next request is served."""
    limit, probes = _limit(rig), Probes()
    for excess in 1, 2, 3, 4, 8:  # the first few may land in the room for the checksum
        with probes.one():
            with_any_filler(rig, partial(_send_oversized, rig, limit + excess))
    if rig.capacity.overflow:  # at a size that only the search has tried
        raise ContractViolation(rig.capacity.overflow)
    return probes.remark()


@CHECKS.add(Risk.OVERFLOW, buffers=8)
def double_limit(rig: MessageRig) -> str | None:
    """A payload of twice the buffer's size, or of more, is not served in part and does no harm."""
    limit, probes = _limit(rig), Probes()
    for size in 2 * limit, 2 * limit + 256:  # past any index of one byte
        with probes.one():
            with_any_filler(rig, partial(_send_oversized, rig, size))
    return probes.remark()


def _hide_ping(rig: MessageRig, send: Callable[[bytes], object], is_due: bool = False) -> None:
    """`send` puts a ping's frame where only a receiver that hunts for a start may serve it.

    `is_due` says that this one must.
    """
    protocol, ping = rig.protocol, rig.samples.ping()
    size = 2 * rig.capacity.promised
    has_echo = any(
        rig.samples.is_echoed(r.name, f) for r, f in rig.samples.of_size(size, rig.samples.pattern)
    )
    if not (protocol.framing.checksum_size or has_echo):
        raise Skip("with no checksum and no echo, nothing shows which part of a long frame was served")
    send(protocol.framing.encode(protocol.encode(ping)))
    replies = [payload for payload in rig.answers if is_reply(protocol.answer(ping, payload))]
    if replies and (protocol.framing.resync == "skip" or not protocol.framing.may_hunt):
        rig.fail("no reply to the ping in the data", protocol.describe(replies[0], Direction.TO_HOST))
    if is_due and not replies:
        rig.fail('the reply to the ping in the data, since resync is "hunt"', "no such reply")


@CHECKS.add(Risk.OVERFLOW, buffers=4)
def nested_frame(rig: MessageRig) -> str | None:
    """A frame inside one that is too large is not served, unless the framing has no delimiter."""
    limit, protocol = _limit(rig), rig.protocol

    def send(fill: Fill, inner: bytes) -> None:
        inner = protocol.framing.guard + inner
        size = limit + 4 * len(inner) + 64

        def nested(length: int) -> bytes:
            return (inner + fill(length))[: max(0, length - len(inner))] + inner

        # With a wrong checksum, no answer to the outer frame can be taken for one to the inner.
        damages = [Damage(DamageKind.CRC, value=1)] if protocol.framing.checksum_size else []
        if not damages and not any(rig.samples.of_size(size, nested)):
            raise Skip("no request can hold the bytes of a frame")
        rig.send(rig.samples.oversized(size, nested), *damages)

    # The length is impossible only if the buffer is known to be smaller.
    is_due = protocol.framing.resync == "hunt" and rig.capacity.exact is not None
    with_any_filler(rig, lambda fill: _hide_ping(rig, partial(send, fill), is_due))
    return rig.observed.resync


@CHECKS.add(Risk.OVERFLOW, buffers=14)
def oversized_tail(rig: MessageRig) -> str | None:
    """What is left of a frame when the buffer is full is no new frame, unless there is no delimiter."""
    limit, framing, probes = _limit(rig), rig.protocol.framing, Probes()

    def send(at: int, fill: Fill, inner: bytes) -> None:
        outer = rig.frame(rig.samples.oversized(at + len(inner), fill))
        rig.send_wire(outer[:at] + inner.removeprefix(framing.guard))

    # Where the buffer ends on the wire depends on whether it holds the checksum and the framing's own bytes.
    full = len(rig.frame(rig.samples.pattern(limit)))
    for at in range(limit, full + 4):
        with probes.one():
            with_any_filler(rig, lambda fill, at=at: _hide_ping(rig, partial(send, at, fill)))  # type: ignore[misc]
    return "; ".join(filter(None, [rig.observed.resync, probes.remark()]))


@CHECKS.add(Risk.OVERFLOW, traffic=300)
def huge_length(rig: MessageRig) -> str | None:
    """A length field up to the largest that it can hold stalls nothing, and is not taken for its low bits."""
    largest, probes = rig.protocol.framing.max_payload or 0, Probes()
    size = len(rig.protocol.encode(rig.typical()))
    errors = [step for step in (2**7, 2**8, 2**15, 2**16, 2**24, 2**31) if size + step <= largest]
    errors += [largest - size - less for less in range(4)]  # adding a checksum's size wraps these
    for error in errors:
        with probes.one():
            send_damaged(rig, Damage(DamageKind.LENGTH, value=error))
    return probes.remark()
