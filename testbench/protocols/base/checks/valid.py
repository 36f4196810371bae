"""Clause 1: a valid request gets its own right reply, whatever its bytes."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from testbench.checks.check import Checks, Risk
from testbench.checks.expectation import Forbidden
from testbench.checks.failure import Skip
from testbench.protocols.base.checks.probes import (
    Probes,
    is_reply,
    require_accepted,
    serve,
    serve_size,
    with_any_filler,
)
from testbench.protocols.base.fields import Field
from testbench.protocols.base.message import Message
from testbench.protocols.base.rig import MessageRig
from testbench.protocols.base.types.numbers import Number
from testbench.wire.protocol import SERVED

CHECKS = Checks[MessageRig](clause=SERVED)

_BURST = 8
_CHECKSUM_TRIES = 4096  # values of a field. Each has one chance in 256 to put a byte in its place


@CHECKS.add(Risk.VALID, traffic=100)
def ping(rig: MessageRig) -> None:
    """Each ping gets one reply."""
    for _ in range(3):
        rig.ask(rig.samples.ping())


@CHECKS.add(Risk.VALID, traffic=600)
def each_request(rig: MessageRig) -> str | None:
    """Each request that is not destructive is answered as described."""
    probes = Probes()
    for name in rig.samples.harmless:
        with suppress(Forbidden):  # one may be accepted only after a later one, such as a login
            rig.ask(rig.samples.request(name))
    for name in rig.samples.harmless:
        with probes.one():
            answer = rig.ask(request := rig.samples.request(name))
            if answer and not is_reply(answer) and not rig.is_accepted(name):
                raise Skip(f"the device answers {request} with {answer}")
    return probes.remark()


def _fitting(rig: MessageRig, name: str, field: Field, values: list[Any]) -> Iterator[Message]:
    """A request for each of those values that the device must take."""
    for value in filter(field.accepts, values):
        request = rig.samples.request(name, **{field.name: value})
        if rig.samples.is_valid(request):
            yield request


def _sized_edges(rig: MessageRig, field: Field) -> list[Any]:
    if not field.is_data:
        return []
    lengths = {field.low, field.low + 1, min(field.high, rig.protocol.max_payload // field.sized.unit)}
    return [field.holding(rig.samples.pattern(length)) for length in sorted(lengths)]


@CHECKS.add(Risk.VALID, traffic=1000)
def field_edges(rig: MessageRig) -> str | None:
    """Each field is taken at both ends of its range, and where a sign or a byte turns over."""
    probes = Probes("no request has a field")
    for name, field in rig.samples.fields:
        for request in _fitting(rig, name, field, [*_sized_edges(rig, field), *field.edges()]):
            with probes.one():
                require_accepted(rig, request, field)
    return probes.remark()


@CHECKS.add(Risk.VALID, traffic=1000)
def special_bytes(rig: MessageRig) -> str | None:
    """A delimiter or an escape is taken as data, in each place of each field."""
    probes = Probes("no field can hold a delimiter or an escape")
    for name, field in rig.samples.fields:
        for byte in rig.protocol.framing.special_bytes:
            for request in _fitting(rig, name, field, field.kind.with_byte(byte)):
                with probes.one():
                    serve(rig, request, field)
    return probes.remark()


def _variants(rig: MessageRig) -> Iterator[tuple[Message, Field]]:
    """Many short valid requests that are answered, each with the field that varies."""
    answered = [
        (name, field) for name, field in rig.samples.fields if rig.protocol.requests[name].reply is not None
    ]
    for name, field in sorted(answered, key=lambda each: not each[1].is_data):
        values: list[Any]
        if field.is_data:
            size = min(max(field.low, 4), field.high)
            values = [
                field.holding((b"%04d" % number)[::-1].ljust(size, b"a")[:size])
                for number in range(_CHECKSUM_TRIES)
            ]
            values += [bytes([byte]).ljust(size, b"a") for byte in range(256)]  # digits reach few sums
        elif isinstance(field.kind, Number):
            values = [field.plain() + number for number in range(_CHECKSUM_TRIES)]
        else:
            values = field.edges()
        yield from ((request, field) for request in _fitting(rig, name, field, values))


@CHECKS.add(Risk.VALID, traffic=300)
def special_checksum(rig: MessageRig) -> str | None:
    """A delimiter or an escape is taken as a part of the checksum, in each of its places."""
    framing, probes = rig.protocol.framing, Probes("no request was found with such a checksum")
    wanted = {(at, byte) for at in range(framing.checksum_size) for byte in framing.special_bytes}
    for request, field in islice(_variants(rig), 4 * _CHECKSUM_TRIES):
        if found := wanted.intersection(enumerate(framing.checksum_of(rig.protocol.encode(request)))):
            wanted -= found
            with probes.one():
                serve(rig, request, field)
            if not wanted:
                break
    return probes.remark()


@CHECKS.add(Risk.VALID, traffic=6000)
def encoding_edges(rig: MessageRig) -> str | None:
    """Payloads are served at the sizes where their encoding changes, such as a COBS run of 254 bytes."""
    framing, largest = rig.protocol.framing, rig.protocol.max_payload
    probes = Probes(f"the first such size is {min(framing.edge_sizes):,}, which is more than max_payload")
    for edge in framing.edge_sizes:
        # A zero among the fields before the data moves the start of a run, so a few more sizes are sent.
        for size in range(edge, min(edge + 4, largest) + 1):
            with probes.one():
                with_any_filler(rig, partial(serve_size, rig, size))
    return probes.remark()


@CHECKS.add(Risk.UNUSUAL, traffic=200)
def split_frame(rig: MessageRig) -> None:
    """A frame is served though it is written a byte or a few at a time."""
    for split in 1, 2, 5:
        rig.ask(rig.typical(), split=split)


@CHECKS.add(Risk.UNUSUAL, traffic=400)
def burst(rig: MessageRig) -> str:
    """Of requests sent at once, `pipeline` are served; none is answered wrongly, twice or out of turn."""
    protocol = rig.protocol

    def send(number: int) -> int:
        payloads = [protocol.encode(rig.typical(shift)) for shift in range(number)]
        rig.send_wire(b"".join(map(protocol.framing.encode, payloads)))
        return len(rig.answers)

    if protocol.pipeline > 1:
        send(protocol.pipeline)
    if not protocol.framing.checksum_size:
        if protocol.pipeline > 1:
            return f"{protocol.pipeline} requests at once"
        raise Skip(
            "with no checksum, a busy device could run half a request; `pipeline` says that it never is"
        )
    number = max(_BURST, 2 * protocol.pipeline)
    return f"{send(number)} of {number} requests were answered"
