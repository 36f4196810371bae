"""A bounded heap at 32-bit addresses, which checks every access."""

from bisect import bisect_right, insort

BASE = 0x2000_0000  # where RAM starts on a Cortex-M
MAX_HEAP = 0x4000_0000
DEFAULT_HEAP = 16 << 20  # room for a model; pages that are never touched cost the host nothing
MAX_ALIGNMENT = 4096
_MIN_ALIGNMENT = 8


class Refused(Exception):
    """A request that the device answers with an Exception of this text."""


class Heap:
    def __init__(self, size: int = DEFAULT_HEAP) -> None:
        self.size = size
        self.used = 0
        self.high_water = 0
        self._blocks: dict[int, bytearray] = {}
        self._starts: list[int] = []
        self._gaps: list[tuple[int, int]] = [(BASE, BASE + size)]  # in order, and never touching

    @property
    def blocks(self) -> dict[int, int]:
        """The size of each live block, by its address."""
        return {address: len(block) for address, block in self._blocks.items()}

    def allocate(self, size: int, alignment: int = _MIN_ALIGNMENT) -> int:
        if size < 0:
            raise Refused(f"cannot allocate {size} bytes")
        if not 0 <= alignment <= MAX_ALIGNMENT or alignment & (alignment - 1):
            raise Refused(f"an alignment of {alignment} is not a power of two up to {MAX_ALIGNMENT}")
        alignment = max(alignment, _MIN_ALIGNMENT)
        for index, (low, high) in enumerate(self._gaps):
            address = -(-low // alignment) * alignment
            end = address + _span(size)
            if end <= high:
                self._gaps[index : index + 1] = [
                    gap for gap in ((low, address), (end, high)) if gap[0] < gap[1]
                ]
                self._blocks[address] = bytearray(size)
                insort(self._starts, address)
                self.used += size
                self.high_water = max(self.high_water, self.used)
                return address
        raise Refused(f"out of memory: {size:,} bytes asked for, {self.used:,} of {self.size:,} in use")

    def free(self, address: int) -> None:
        if address not in self._blocks:
            raise Refused(f"{address:#x} is not a live block")
        size = len(self._blocks.pop(address))
        del self._starts[bisect_right(self._starts, address) - 1]
        self.used -= size
        low, high = address, address + _span(size)
        first = last = bisect_right(self._gaps, (low, high))
        if first and self._gaps[first - 1][1] == low:
            first -= 1
            low = self._gaps[first][0]
        if last < len(self._gaps) and self._gaps[last][0] == high:
            high = self._gaps[last][1]
            last += 1
        self._gaps[first:last] = [(low, high)]

    def view(self, address: int, offset: int, size: int) -> memoryview:
        """The bytes from `address + offset`, if they lie inside the live block that `address` points into."""
        index = bisect_right(self._starts, address) - 1
        if index >= 0:
            block = self._blocks[self._starts[index]]
            start = address - self._starts[index] + offset
            if size >= 0 and start + size <= len(block):
                return memoryview(block)[start : start + size]
        raise Refused(f"{size:,} bytes at {address:#x}+{offset} are not inside a live block")


def _span(size: int) -> int:
    """An empty block takes room too, so that its address is its own."""
    return -(-max(size, 1) // _MIN_ALIGNMENT) * _MIN_ALIGNMENT
