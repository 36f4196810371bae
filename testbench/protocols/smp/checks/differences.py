"""Clause 6: input on which sound devices differ. Any answer is reported, but the next request is owed."""

from collections.abc import Callable
from functools import partial

from testbench.checks.check import Checks, Risk
from testbench.protocols.smp import console
from testbench.protocols.smp.checks.outcome import outcome, report
from testbench.protocols.smp.console import Harm
from testbench.protocols.smp.messages import Header
from testbench.protocols.smp.names import UNASSIGNED_COMMAND
from testbench.protocols.smp.protocol import DIFFERENCES
from testbench.protocols.smp.rig import INPUT_TIMEOUT, ONE_LINE, SmpRig
from testbench.wire.damage import Damage

OF_MESSAGES = Checks[SmpRig](clause=DIFFERENCES)
OF_LINES = Checks[SmpRig](clause=DIFFERENCES)

_BURST = 20
_ECHO = b"\xa1\x61d\x61x"  # too short to hold a header, whatever length is stated for it


def _echo_with(rig: SmpRig, **header: int) -> Callable[[], object]:
    return partial(rig.send, rig.header("echo")._replace(**header).pack(_ECHO))


def _damaged(rig: SmpRig, size: int, *damages: Damage) -> Callable[[], object]:
    return partial(rig.send, rig.sized(size), *damages)


@OF_MESSAGES.add(Risk.UNUSUAL, traffic=300)
def other_ops(rig: SmpRig) -> str:
    """A message with a reply's op, or with an op that has no meaning, does no harm."""
    return report(rig, {f"op {op}": _echo_with(rig, op=op) for op in rig.protocol.framing.odd_ops})


@OF_MESSAGES.add(Risk.UNUSUAL, traffic=300)
def reserved_bits(rig: SmpRig) -> str:
    """A version that does not exist yet, or reserved bits and flags, do no harm."""
    return report(
        rig, {"version bits 2": _echo_with(rig, version=2), "flags": _echo_with(rig, reserved=7, flags=0xFF)}
    )


def _burst(rig: SmpRig, size: int) -> str:
    with rig.unpaced():
        rig.send_wire(b"".join(rig.frame(rig.sized(size)) for _ in range(_BURST)))
    return f"{len(rig.answers)} of {_BURST} were answered"


@OF_MESSAGES.add(Risk.DAMAGE, traffic=1500)
def burst(rig: SmpRig) -> str:
    """20 requests in one write do no harm, though some may be lost."""
    if not rig.protocol.framing.resynchronizes:
        return rig.surviving(partial(_burst, rig, 20))
    return _burst(rig, 20)


@OF_LINES.add(Risk.OVERFLOW, buffers=50)
def no_free_buffer(rig: SmpRig) -> str:
    """Requests with long replies, sent faster than they are answered, do no harm."""
    return _burst(rig, min(rig.capacity.promised, 300))


@OF_LINES.add(Risk.UNUSUAL, traffic=500)
def crlf(rig: SmpRig) -> str:
    """Lines that end in CR LF do no harm."""
    sizes = {"a short line": 20, "a full line": ONE_LINE}
    return report(rig, {label: _damaged(rig, size, Damage(Harm.CRLF)) for label, size in sizes.items()})


@OF_LINES.add(Risk.UNUSUAL, traffic=300)
def unusual_base64(rig: SmpRig) -> str:
    """Base64 with no padding, or with a line break inside a group of four, does no harm."""
    damages = {"no padding": Damage(Harm.UNPADDED), "a break in a group": Damage(Harm.BREAK, 18)}
    return report(rig, {label: _damaged(rig, 21, damage) for label, damage in damages.items()})


@OF_LINES.add(Risk.UNUSUAL, traffic=200)
def pause_between_lines(rig: SmpRig) -> str:
    """A pause of 4 s between the lines of a packet does no harm."""
    first, second = console.lines_of(console.packet_of(rig.sized()), 15)
    with rig.pausing(len(first), INPUT_TIMEOUT), rig.excusing():
        rig.send_wire(first + second)
    return outcome(rig)


@OF_LINES.add(Risk.OVERFLOW, traffic=1500)
def long_line(rig: SmpRig) -> str:
    """A line of 131 or of about 1,000 bytes does no harm."""
    one_line = Damage(Harm.LINE_SIZE, value=1000)
    return report(rig, {"131 bytes": _damaged(rig, 92, one_line), "999 bytes": _damaged(rig, 743, one_line)})


@OF_LINES.add(Risk.MALFORMED, traffic=400)
def header_length(rig: SmpRig) -> str:
    """A header whose length is not that of the payload does no harm."""
    errors = {"+1": 1, "0xFFFF": 0xFFFF - len(_ECHO), "-1": -1, "0": -len(_ECHO)}
    bodies = {label: rig.header("echo").pack(_ECHO, error) for label, error in errors.items()}
    return report(rig, {f"length {label}": partial(rig.send, body) for label, body in bodies.items()})


@OF_LINES.add(Risk.MALFORMED, traffic=400)
def two_messages(rig: SmpRig) -> str:
    """Two messages in one packet do no harm, whether they are padded to 4 bytes or the first fails."""

    def pair(first: bytes, padding: int = 0) -> Callable[[], object]:
        # It is nearly all zeros, so a receiver that looks for it a byte early finds a harmless echo.
        return partial(rig.send, first + bytes(padding) + Header.of("parameters").pack(b""))

    failing = rig.header("parameters")._replace(command=UNASSIGNED_COMMAND).pack(b"\xa1\x61d\x60")
    return report(
        rig,
        {
            "adjacent": pair(rig.header("echo").pack(_ECHO)),
            "padded": pair(rig.header("echo").pack(b"\xa1\x61d\x63xyz"), 1),
            "the first fails": pair(failing),
        },
    )
