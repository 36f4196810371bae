"""Clause 3: a damaged frame is not served, and the next request is. The rig adds that next request."""

from collections.abc import Iterable

from testbench.checks.check import Checks, Risk
from testbench.protocols.base.checks.probes import Probes, send_damaged
from testbench.protocols.base.rig import MessageRig
from testbench.wire.damage import Damage, DamageKind
from testbench.wire.protocol import DAMAGE

CHECKS = Checks[MessageRig](clause=DAMAGE)

_MOST_CUTS = 32


def _frame_size(rig: MessageRig) -> int:
    return len(rig.frame(rig.protocol.encode(rig.typical())))


def _each(rig: MessageRig, damages: Iterable[Damage]) -> str | None:
    probes = Probes()
    for damage in damages:
        with probes.one():
            send_damaged(rig, damage)
    return probes.remark()


@CHECKS.add(Risk.UNUSUAL, traffic=300)
def empty_frame(rig: MessageRig) -> str | None:
    """A frame with nothing in it does nothing, and does not run the request before it again."""
    framing, probes = rig.protocol.framing, Probes("this framing has no empty frame")
    for wire in filter(
        None, dict.fromkeys([framing.empty_frame, 3 * framing.empty_frame, framing.encode(b"")])
    ):
        with probes.one():
            rig.ask(rig.typical())
            rig.send_wire(wire)
    return probes.remark()


@CHECKS.add(Risk.DAMAGE, traffic=400)
def noise(rig: MessageRig) -> str | None:
    """Stray bytes on the line, such as a glitch or a modem's command, do not cost the next request."""
    framing, probes = rig.protocol.framing, Probes()
    specials = [bytes([byte]) for byte in framing.special_bytes]
    harmless = rig.ping()[:1]  # the others could be unlisted requests to a faulty receiver
    for junk in dict.fromkeys([harmless, b"\0", b"\xff", b"\xff" * 9, b"AT\r\n", *specials]):
        with probes.one():
            rig.send_wire(junk)
    return probes.remark()


@CHECKS.add(Risk.DAMAGE, traffic=600)
def bad_crc(rig: MessageRig) -> str | None:
    """A frame with a wrong checksum is not served, whichever byte is wrong."""
    framing = rig.protocol.framing
    size = framing.checksum_size
    damages = [Damage(DamageKind.CRC, value=bit << 8 * at) for at in range(size) for bit in (0x01, 0x80)]
    if DamageKind.HEADER_CRC in framing.damage_kinds:
        damages += [Damage(DamageKind.HEADER_CRC, value=bit) for bit in (0x01, 0x80)]
    return _each(rig, [*damages, Damage(DamageKind.FLIP, _frame_size(rig) // 2, 0x01)])


@CHECKS.add(Risk.DAMAGE, traffic=1500)
def cut_frame(rig: MessageRig) -> str | None:
    """A frame that is cut in any field is given up, at the next delimiter or after the stated silence."""
    places = range(1, _frame_size(rig))
    ends = dict.fromkeys([*places[: _MOST_CUTS // 2], *places[-_MOST_CUTS // 2 :]])
    return _each(rig, (Damage(DamageKind.CUT, at) for at in ends))


@CHECKS.add(Risk.DAMAGE, traffic=600)
def wrong_frame_length(rig: MessageRig) -> str | None:
    """A frame whose length, or whose COBS code, is a little off does not cost the next request."""
    return _each(rig, (Damage(DamageKind.LENGTH, value=error) for error in (1, -1, 5, -5, 100)))


@CHECKS.add(Risk.DAMAGE, traffic=600)
def invalid_escape(rig: MessageRig) -> str | None:
    """An escape before a byte with no meaning, before another, or at a frame's end does no harm."""
    escape = rig.protocol.framing.special_bytes[:1]
    places = (0, 0x41), (1, 0x41), (-1, 0x41), (-1, escape[0])
    damages = [Damage(DamageKind.ESCAPE, at, value) for at, value in places]
    return _each(rig, [*damages, Damage(DamageKind.INSERT, -1, data=escape)])
