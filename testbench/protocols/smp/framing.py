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

    @abstractmethod
    def lines(self, data: bytes) -> tuple[list[bytes], bytes]:
        """The pieces that a device's driver passes on, and the rest that it holds back."""

    @abstractmethod
    def is_taken(self, line: bytes, line_size: int) -> bool:
        """Whether a device with line buffers of that size decodes this piece."""

    @abstractmethod
    def may_time_out(self, held: bytes) -> bool:
        """Whether a device's input timeout runs while its driver holds these bytes back."""
