"""The checks that suit a protocol."""

from dataclasses import replace

from testbench.checks.check import Check
from testbench.protocols.base.checks import (
    addresses,
    any_sequence,
    capacity,
    damage,
    malformed,
    power_cut,
    properties,
    state,
    valid,
)
from testbench.protocols.base.protocol import MessageProtocol
from testbench.wire.damage import DamageKind
from testbench.wire.frames import Direction

_MODULES = valid, capacity, damage, malformed, addresses, properties
CHECKS = [check for module in _MODULES for check in module.CHECKS]
STATE_CHECKS = [*state.CHECKS, *any_sequence.CHECKS, *power_cut.CHECKS]

# With no ping, only an emulator can judge: by a crash, a hang or a restart. These checks can do with that.
_SURVIVED = {
    "each-request": "each request that is not destructive",
    "field-edges": "each field at both ends of its range, and where a sign or a byte turns over",
    "special-bytes": "a delimiter or an escape in each place of each field",
    "empty-frame": "a frame with nothing in it",
    "noise": "stray bytes on the line",
    "bad-crc": "a frame with a wrong checksum",
    "cut-frame": "a frame that is cut in any field",
    "wrong-frame-length": "a frame whose length is a little off",
    "invalid-escape": "an escape that has no meaning",
    "over-limit": "a payload a few bytes too large",
    "double-limit": "a payload of twice the buffer's size, or of more",
    "huge-length": "a length field up to the largest that it can hold",
    "wrong-size": "a request that ends early, or goes on after its last field",
    "out-of-range": "a value outside its range, or a length that is not its data's",
    "unknown-request": "a request that the description does not list",
    "out-of-order": "a request with no setup, too early, twice, or with a wrong handle",
    "any-sequence": "any run of requests, in order or not",
    "any-request": "any run of valid requests",
    "any-damage": "whatever a line does to a frame",
    "any-message": "a request with any bytes changed, lost or added",
}


def checks_for(protocol: MessageProtocol) -> list[Check]:
    """All but those of a thing that the protocol does not have, the gentlest first."""
    framing = protocol.framing
    has_length = DamageKind.LENGTH in framing.damage_kinds
    suits = {
        "special-bytes": framing.special_bytes,
        "special-checksum": framing.special_bytes and framing.checksum_size,
        "encoding-edges": framing.edge_sizes,
        "split-frame": not protocol.ends_by_silence,
        "burst": not protocol.ends_by_silence and not protocol.framing_for(Direction.TO_HOST).is_ambiguous,
        "nested-frame": not framing.forbidden_bytes and not framing.restarts_at_start,
        # A receiver is right to start anew at a byte that is reserved for that, as NMEA's `$` is.
        "oversized-tail": not framing.restarts_at_start,
        "huge-length": has_length and framing.max_payload,
        "wrong-frame-length": has_length,
        "bad-crc": {DamageKind.CRC, DamageKind.HEADER_CRC} & set(framing.damage_kinds),
        "invalid-escape": DamageKind.ESCAPE in framing.damage_kinds,
        "other-stations": protocol.address,
        "broadcast": protocol.address and protocol.address.broadcast is not None,
        "out-of-order": protocol.state.has_order,
        "read-back": protocol.state.read_backs,
        "refusal-changes-nothing": protocol.state.read_backs,
        "any-sequence": protocol.state,
        "power-cut": protocol.state.saves,
    }
    checks = [check for check in (*CHECKS, *STATE_CHECKS) if suits.get(check.name, True)]
    if not protocol.has_ping:
        checks = [
            replace(check, summary=f"The firmware survives {_SURVIVED[check.name]}.")
            for check in checks
            if check.name in _SURVIVED
        ]
    return sorted(checks, key=lambda check: check.risk)
