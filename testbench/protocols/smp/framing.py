"""What SMP's two framings say beside how a message travels."""

from abc import abstractmethod
from collections.abc import Sequence

from testbench.wire.frames import FrameEvent
from testbench.wire.framing import Framing


class SmpFraming(Framing):
    """Attributes:
    line_damage: The kinds of damage to the bytes on the line after which a device finds the next message.
    odd_ops: Ops of no request, after which it does so too.
    """

    line_damage: Sequence[str]
    odd_ops: Sequence[int]

    @abstractmethod
    def keeps_place(self, events: Sequence[FrameEvent], buffer: int) -> bool:
        """Whether a device with so large a `buffer` finds the next message after bytes that hold `events`."""
