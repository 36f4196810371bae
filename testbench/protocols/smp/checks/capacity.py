"""Clause 2: a message of up to `buf_size - 4` is served, and a larger one does no harm."""

from functools import partial

from testbench.checks.check import Checks, Risk
from testbench.checks.failure import Skip
from testbench.protocols.smp.checks.outcome import adding, is_as_usual, report
from testbench.protocols.smp.console import LARGEST_MESSAGE
from testbench.protocols.smp.rig import SmpRig
from testbench.wire.protocol import BUFFER

CHECKS = Checks[SmpRig](clause=BUFFER)
OF_LINES = Checks[SmpRig](clause=BUFFER)

_LARGEST_SOUGHT = 8192  # beyond the advertised size


def _measure(rig: SmpRig) -> None:
    """Any reply shows that the whole packet arrived, since the CRC is at its end."""
    capacity, stated = rig.capacity, rig.capacity.promised

    def try_size(size: int) -> bool:
        with rig.excusing():
            reply = rig.reply_to(rig.sized(size))
        if reply is None or not is_as_usual(rig, reply.name):
            return False
        capacity.served = size
        return True

    largest = min(stated + _LARGEST_SOUGHT, LARGEST_MESSAGE)
    capacity.measure(try_size, stated, range(len(rig.sized(0)), largest + 1))
    if not capacity.answered:
        raise Skip("no size of request was answered")


@CHECKS.add(Risk.VALID, buffers=6)
def at_limit(rig: SmpRig) -> None:
    """A message that fills the advertised buffer, less the packet's length and CRC, is answered."""
    if not rig.capacity.advertised:
        raise Skip("the device advertises no buffer size")
    size = min(rig.capacity.advertised - rig.protocol.overhead, LARGEST_MESSAGE)
    for each in size - 1, size:
        rig.send(rig.sized(each))


@OF_LINES.add(Risk.OVERFLOW, buffers=8)
def buffer_size(rig: SmpRig) -> str:
    """The usable size, found by trying, is no less than the advertised one without length and CRC."""
    _measure(rig)
    capacity = rig.capacity
    if capacity.served < capacity.promised and capacity.advertised:
        with adding(f"; the usable size is {capacity}"):
            rig.send(rig.sized(capacity.promised))
    return str(capacity)


@OF_LINES.add(Risk.OVERFLOW, buffers=14)
def over_limit(rig: SmpRig) -> str:
    """A message that is too large, by a few bytes or several times, does not cost the next request."""
    if not rig.capacity.advertised:
        _measure(rig)
    buffer = rig.capacity.advertised or rig.capacity.served + rig.protocol.overhead
    sizes = [
        size for size in (buffer - 3, buffer - 2, buffer, buffer + 1, 4 * buffer) if size <= LARGEST_MESSAGE
    ]
    return report(rig, {f"{size:,} bytes": partial(rig.send, rig.sized(size)) for size in sizes})
