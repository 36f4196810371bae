"""Guard bytes around the tensors of a call. They are plain uploads and downloads, so any target has them."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace

from testbench.checks.failure import ContractViolation, Symptom
from testbench.protocols.minrpc.checks import blocks, requests
from testbench.protocols.minrpc.checks.memory import Block
from testbench.protocols.minrpc.checks.rig import MinRpcRig
from testbench.protocols.minrpc.wire.packets import Call
from testbench.protocols.minrpc.wire.values import TensorRef
from testbench.text import count

CANARY_SIZE = 32  # bytes on each side of a tensor, as far as its block has them

_SHORT_GAP = 256  # between two canaries, which is cheaper to copy than to leave out


@dataclass(frozen=True)
class _Argument:
    position: int  # from 1
    tensor: TensorRef
    block: Block
    span: range  # in the block

    def distance(self, offset: int) -> int:
        return offset - self.span.stop if offset >= self.span.stop else self.span.start - offset

    def describe(self, offset: int) -> str:
        shape = ",".join(map(str, self.tensor.shape))
        return (
            f"byte {offset - self.span.start:,} of argument {self.position}, "
            f"{self.tensor.dtype}[{shape}], which has {count(len(self.span), 'byte')}"
        )


class Canaries:
    """Making one fills the canaries. They are random, since a fixed byte survives a clamp or a ReLU."""

    def __init__(self, rig: MinRpcRig, function: str, call: Call, seed: bytes) -> None:
        self._rig, self._function = rig, function
        self._arguments = [
            _Argument(position, arg, found[0], range(found[1], found[1] + arg.nbytes))
            for position, arg in enumerate(call.args, 1)
            if isinstance(arg, TensorRef)
            and (found := rig.model.memory.locate(arg.address, arg.offset, arg.nbytes))
        ]
        self._painted: list[tuple[Block, range, bytes]] = []
        rng = random.Random(seed)
        for block, span in self._spans():
            data, known = (int.from_bytes(each, "little") for each in block.contents(span.start, len(span)))
            paint = (data & known | rng.getrandbits(8 * len(span)) & ~known).to_bytes(len(span), "little")
            if known.bit_count() < 8 * len(span):
                blocks.write(rig, block.address, paint, span.start)
            self._painted.append((block, span, paint))

    def _spans(self) -> Iterator[tuple[Block, range]]:
        for block in {each.block.address: each.block for each in self._arguments}.values():
            tensors = [each.span for each in self._arguments if each.block is block]
            sides = [(max(0, span.start - CANARY_SIZE), span.start) for span in tensors]
            sides += [(span.stop, min(block.size, span.stop + CANARY_SIZE)) for span in tensors]
            joined: list[range] = []
            for start, stop in sorted(side for side in sides if side[0] < side[1]):
                if joined and start - joined[-1].stop < _SHORT_GAP:
                    start, stop = joined[-1].start, max(stop, joined.pop().stop)
                joined.append(range(start, stop))
            yield from ((block, span) for span in joined)

    def verify(self) -> None:
        """After the call. Raises `ContractViolation`, which blames the function if it changed a guard."""
        for block, span, paint in self._painted:
            try:
                self._read(block, span)
            except ContractViolation as violation:
                failure, seen = violation.failure, block.contents(span.start, len(span))[0]
                near = [each for each in self._arguments if each.block is block]
                changed = [
                    at
                    for at, old, new in zip(span, paint, seen, strict=False)
                    if old != new and not any(at in each.span for each in near)
                ]
                if (
                    failure.symptom is not Symptom.WRONG_REPLY
                    or not changed
                    or not self._holds(block, span, paint)
                ):
                    raise
                struck = min(near, key=lambda each: each.distance(changed[0]))
                happened = f"{self._function} wrote outside its tensors, at {struck.describe(changed[0])}"
                raise ContractViolation(
                    replace(
                        failure,
                        expected="the guard bytes around each tensor, unchanged",
                        happened=happened,
                        culprit=f"tensor overrun in {self._function}",
                    )
                ) from None

    def _read(self, block: Block, span: range) -> None:
        for piece in self._rig.pieces(span):
            self._rig.ask(requests.download(block.address, len(piece), piece.start))

    def _holds(self, block: Block, span: range, paint: bytes) -> bool:
        """Whether the same copies work with no call between them. If not, the function is not to blame."""
        try:
            blocks.write(self._rig, block.address, paint, span.start)
            self._read(block, span)
        except ContractViolation:
            return False
        return True
