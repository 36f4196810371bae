"""Clause 4: a sound frame that holds no valid request does not stop the device.

Any answer will do, unless the description says that the device `refuses` such a request.
"""

from testbench.checks.check import Checks, Risk
from testbench.protocols.base.checks.probes import Probes
from testbench.protocols.base.protocol import MALFORMED
from testbench.protocols.base.rig import MessageRig

CHECKS = Checks[MessageRig](clause=MALFORMED)

_MOST_CUTS = 16


@CHECKS.add(Risk.MALFORMED, buffers=4, traffic=600)
def wrong_size(rig: MessageRig) -> str | None:
    """Each request does no harm when it ends early, or goes on after its last field."""
    protocol, probes = rig.protocol, Probes()
    for name in rig.samples.harmless:
        payload = protocol.encode(rig.samples.request(name))
        room = protocol.max_payload - len(payload)
        changed = [payload[:size] for size in range(1, len(payload))][-_MOST_CUTS:]
        changed += [payload + rig.samples.pattern(size) for size in sorted({1, room}) if 0 < size <= room]
        for each in filter(protocol.carries, changed):
            with probes.one():
                rig.send(each)
    return probes.remark()


@CHECKS.add(Risk.WILD, traffic=600)
def out_of_range(rig: MessageRig) -> str | None:
    """A value outside its range, or a length that is not its data's, does no harm."""
    protocol, probes = rig.protocol, Probes("no field has a range or a length")
    for name in rig.samples.harmless:
        for request in rig.samples.invalid(name):
            with probes.one():
                rig.send(protocol.encode(request))
    return probes.remark()


@CHECKS.add(Risk.WILD, traffic=600)
def unknown_request(rig: MessageRig) -> str | None:
    """A request that the description does not list does no harm."""
    protocol, probes = rig.protocol, Probes()
    ping = protocol.encode(rig.samples.ping())
    starts = [protocol.encode(rig.samples.request(name)) for name in rig.samples.harmless]
    for at in range(min(len(ping), 3)):  # the type may follow an address
        # Just past the last known type is where a table of handlers ends.
        last = max(start[at] for start in starts if len(start) > at)
        for byte in dict.fromkeys([(last + 1) % 256, 0x00, 0x80, 0xFF]):
            payload = ping[:at] + bytes([byte]) + ping[at + 1 :]
            if (
                protocol.carries(payload)
                and rig.expect(payload).unknown
                and not protocol.guard.resembled(payload)
            ):
                with probes.one():
                    rig.send(payload)
    return probes.remark()
