"""The only frame that needs no knowledge: the bytes between two silences."""

from collections.abc import Callable, Sequence

from testbench.text import quoted, short_hex
from testbench.wire.damage import Damage
from testbench.wire.frames import NOISE_SAMPLE, Dropped, Frame, FrameEvent
from testbench.wire.framing import Decoder, FrameMap, Framing


def is_text(burst: bytes) -> bool:
    return burst.isascii() and burst.translate(None, b"\r\n\t").decode().isprintable()


def describe(burst: bytes) -> str:
    if not burst:
        return "nothing"
    return quoted(burst) if is_text(burst) else short_hex(burst)


class _BurstDecoder(Decoder):
    def __init__(self) -> None:
        self._held, self._offset = bytearray(), 0

    def feed(self, data: bytes) -> list[FrameEvent]:
        self._held += data
        return []

    def flush(self) -> list[FrameEvent]:
        burst, offset = bytes(self._held), self._offset
        self._held.clear()
        self._offset += len(burst)
        return [Frame(offset, len(burst), burst)] if burst else []

    def idle(self) -> list[FrameEvent]:
        return self.flush()

    @property
    def partial(self) -> str:
        return ""

    @property
    def noise(self) -> bytes:
        return bytes(self._held[:NOISE_SAMPLE])

    @property
    def resync(self) -> bytes:
        return b""


class Bursts(Framing):
    idle_gap = 0.0075  # seconds: more than ends a Modbus frame at 9600 baud

    def encode(self, payload: bytes, damages: Sequence[Damage] = ()) -> bytes:
        return payload

    def decoder(self, capacity: int, is_message: Callable[[bytes], bool] | None = None) -> Decoder:
        return _BurstDecoder()

    def map(self, wire: bytes, event: Frame | Dropped) -> FrameMap:
        return FrameMap({}, lambda at: at, {})
