"""COBS: `00` ends a frame. A code byte n is followed by n-1 data bytes, and then stands for a zero."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import chain
from operator import itemgetter

from testbench.wire import options
from testbench.wire.checksums import ChecksumOption
from testbench.wire.damage import Damage, DamageKind
from testbench.wire.frames import Drop
from testbench.wire.framings.delimited import DelimitedFraming, Flaw, Layout

_RUN = 254  # data bytes after the code `ff`, which stands for no zero
_CODES = [bytes([size + 1]) for size in range(_RUN + 1)]
_BLOCKS = re.compile(rb"([^\0]{254})|([^\0]*)\0")

# Data with many zeros has a block every byte or two. A regular expression walks those, not a Python loop.
_SHORT = 16
_SHORT_BLOCK = re.compile(b"|".join(rb"\x%02x" % n + b"." * (n - 1) for n in range(1, _SHORT)), re.DOTALL)
_SHORT_BLOCKS = re.compile(rb"(?:%b){0,1024}" % _SHORT_BLOCK.pattern, re.DOTALL)
_ZEROS = re.compile(rb"\x01{16,}")
_EMPTY_BLOCK = re.compile(rb"\x01(?=.)[^\x01]?", re.DOTALL)  # with the next code, unless that is one too
_without_code = itemgetter(slice(1, None))


class Cobs(DelimitedFraming):
    """Consistent overhead byte stuffing.

    Args:
        checksum: As `checksums.checksum` takes it. It is added before the encoding.
        byte_order: Of the checksum.
        leading_zero: Whether a frame also starts with `00`.

    Raises:
        UsageError: It names the option that is wrong.
    """

    special_bytes = b"\0"

    def __init__(
        self, *, checksum: ChecksumOption = None, byte_order: str = "big", leading_zero: bool = False
    ) -> None:
        super().__init__(checksum, byte_order, DamageKind.LENGTH)
        self._delimit(b"\0", options.flag("framing.leading_zero", leading_zero))
        runs = _RUN - 1, _RUN, _RUN + 1, 2 * _RUN
        self.edge_sizes = sorted({run - less for run in runs for less in (0, self.checksum_size)})

    def fills(self, size: int) -> dict[str, bytes]:
        patterns = {"no zero": b"\x11", "a zero in every other byte": b"\x11\0"}
        for run in _RUN - 1, _RUN, _RUN + 1:
            if size > run + 1:  # the first zero starts the run, whatever comes before the fill
                patterns[f"runs of {run} bytes between zeros"] = b"\0" + b"\x11" * run
        return super().fills(size) | {name: (unit * size)[:size] for name, unit in patterns.items()}

    def implied(self, data: bytes) -> bytes:
        return _EMPTY_BLOCK.sub(b"\0", data)

    def longest(self, size: int) -> int:
        return size + size // _RUN + 1

    def pack(self, plain: bytes, damages: Sequence[Damage]) -> bytes:
        blocks = list(map(b"".join, _BLOCKS.findall(plain + b"\0")))
        if len(blocks) > 1 and len(blocks[-2]) == _RUN and not blocks[-1]:
            blocks.pop()  # a full block can end the frame by itself
        codes = list(map(_CODES.__getitem__, map(len, blocks)))
        for damage in damages:
            if damage.harm == DamageKind.LENGTH:  # a wrong code, but never the delimiter
                at = damage.at % len(codes)
                codes[at] = _CODES[(codes[at][0] - 1 + damage.value) % len(_CODES)]
        return b"".join(chain.from_iterable(zip(codes, blocks, strict=True)))

    def unpack(self, segment: bytes) -> tuple[bytes, Flaw | None]:
        pieces: list[bytes] = []
        at, end, zero = 0, len(segment), b""
        while at < end:
            code = segment[at]
            stop = at + code
            if stop > end:
                detail = f"is cut: its code byte {code:02x} points {stop - end:,} past the delimiter"
                plain = b"".join([*pieces, zero, segment[at + 1 :]])
                return plain, Flaw(range(at, at + 1), Drop.CUT, detail)
            if code >= _SHORT or stop == end or segment[stop] >= _SHORT:
                data = segment[at + 1 : stop]
            elif zeros := _ZEROS.match(segment, at):
                stop = zeros.end()
                data = bytes(stop - at - 1)
            else:
                blocks = _SHORT_BLOCKS.match(segment, at)
                assert blocks
                stop = blocks.end()
                data = b"\0".join(map(_without_code, _SHORT_BLOCK.findall(segment, at, stop)))
            pieces += zero, data
            at, zero = stop, b"" if code > _RUN else b"\0"
        return b"".join(pieces), None

    def layout(self, segment: bytes) -> Layout:
        # A zero is shown at the code byte that takes its place. The code after a full block takes none.
        codes: list[range] = []
        extra: list[int] = []  # how many decoded bytes come before each such code
        at = 0
        while at < len(segment):
            full, at = segment[at] > _RUN, at + segment[at]
            if at < len(segment):
                codes.append(range(at, at + 1))
                if full:
                    extra.append(at - 1 - len(extra))
        return Layout(lambda index: 1 + index + bisect_right(extra, index), codes, "code")
