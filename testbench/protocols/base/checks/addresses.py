"""Clause 5: on a bus, the device answers only what has its own address. Others get not even an error."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from testbench.checks.check import Checks, Risk
from testbench.errors import UsageError
from testbench.protocols.base.checks.probes import Probes
from testbench.protocols.base.protocol import ADDRESSED
from testbench.protocols.base.rig import MessageRig

CHECKS = Checks[MessageRig](clause=ADDRESSED)


def _payloads(rig: MessageRig, field: str, station: int) -> Iterator[bytes]:
    """Requests that would be served, and others that would be refused: errors take a path of their own."""
    protocol, samples = rig.protocol, rig.samples
    for name in samples.harmless:
        for request in *samples.variants(name), *samples.invalid(name):
            with suppress(UsageError):
                yield protocol.encode(replace(request, fields={**request.fields, field: station}))
    ping = protocol.encode(protocol.request("ping", **{field: station}))
    yield ping[:-1]
    for at in range(min(len(ping), 3)):  # unknown requests, whose type is near the address
        yield ping[:at] + bytes([ping[at] ^ 0x64]) + ping[at + 1 :]


def _call(rig: MessageRig, stations: Sequence[int]) -> str | None:
    """The first station gets every request, and the others a ping."""
    protocol, probes = rig.protocol, Probes("the address has no room for another station")
    assert protocol.address
    field = protocol.address.field
    payloads = [protocol.encode(protocol.request("ping", **{field: station})) for station in stations]
    payloads += _payloads(rig, field, stations[0]) if stations else []
    for payload in dict.fromkeys(payloads):
        expected = rig.expect(payload)
        is_sound = protocol.carries(payload) and len(payload) <= protocol.max_payload
        if is_sound and expected.clause == ADDRESSED and not expected.unknown:
            with probes.one():
                rig.send(payload)
    return probes.remark()


@CHECKS.add(Risk.MALFORMED, traffic=3000)
def other_stations(rig: MessageRig) -> str | None:
    """A request for another station is never answered, whether it is valid or not."""
    assert rig.protocol.address
    return _call(rig, rig.protocol.address.absent)


@CHECKS.add(Risk.MALFORMED, traffic=3000)
def broadcast(rig: MessageRig) -> str | None:
    """A broadcast is never answered, whether it is valid or not."""
    assert rig.protocol.address
    assert rig.protocol.address.broadcast is not None
    return _call(rig, [rig.protocol.address.broadcast])
