"""What `soak` asks of a minRPC device: calls, verified tensor round trips, and a gauge of its memory."""

from collections.abc import Callable
from functools import partial
from random import Random

import numpy as np

from testbench.errors import NotFound, ProtocolError, RemoteError
from testbench.protocols.minrpc.client.device import Device
from testbench.protocols.minrpc.soak import memory
from testbench.protocols.minrpc.wire.packets import MAX_PACKET_SIZE, Code, Syscall
from testbench.workers.protocol import Alive, Workload

_DEFAULT_SIZE = 1024
_GAUGE_BLOCK = 256  # bytes


class MinRpcWorkload(Workload):
    def __init__(self, device: Device, size: int | None, call: str | None) -> None:
        self._device, self._size, self._call = device, size or _DEFAULT_SIZE, call
        self._top = 0
        self._first_reply: list[object] = []
        self.request()
        memory.addresses(device, self._size, 1)
        # A server's memory is its whole machine's: not ours to use up, and no gauge of the server.
        self._gauged = device.link.traits.framed
        self._merges = self._gauged and memory.merges_blocks(device, _GAUGE_BLOCK)

    def request(self) -> Callable[[], object]:
        """A function is looked up each time, because a reset takes every handle with it."""
        device = self._device
        if self._call:
            try:
                return device.system_lib()[self._call]
            except NotFound:
                return device.function(self._call)
        if device.max_packet is not None:
            return partial(self._verified, device.function(MAX_PACKET_SIZE))
        return partial(
            self._verified, lambda: device.request(Syscall(Code.GetGlobalFunc, ("testbench.absent",)))
        )

    def _verified(self, request: Callable[[], object]) -> None:
        """A reply alone proves nothing, and the standard request has only one answer."""
        reply = request()
        self._first_reply = self._first_reply or [reply]
        if reply != (first := self._first_reply[0]):
            raise ProtocolError(f"the same request was answered with {first}, and now with {reply}")

    def round_trip(self, rng: Random, alive: Alive) -> int:
        sent = np.frombuffer(rng.randbytes(self._size), np.uint8)
        received = np.empty_like(sent)
        step = self._device.piece_size
        with self._device.empty(self._size, "uint8") as tensor:
            # Piece by piece, so that the heart beats on a slow line too.
            pieces = {
                at: tensor.view(sent[at : at + step].shape, offset=at) for at in range(0, self._size, step)
            }
            for at, piece in pieces.items():
                alive()
                piece.copy_from(sent[at : at + step])
            for at, piece in pieces.items():
                alive()
                received[at : at + step] = piece.numpy()
        if (wrong := np.flatnonzero(sent != received)).size:
            at = int(wrong[0])
            raise ProtocolError(
                f"a tensor came back with {wrong.size:,} of {self._size:,} bytes changed;"
                f" byte {at} was {sent[at]:#04x} and is {received[at]:#04x}"
            )
        return 2 * self._size

    def gauge(self, alive: Alive) -> dict[str, int]:
        if not self._gauged:
            return {}
        if self._merges:
            free = memory.largest_block(self._device, alive)
            return {"free_bytes": free} if free < memory.CEILING else {}
        try:
            self._top = max(self._top, memory.heap_top(self._device, _GAUGE_BLOCK))
        except RemoteError as error:
            if self._top:
                raise RemoteError(f"the heap has run out of blocks that it gave before: {error}") from error
            return {}  # too small for even the gauge
        return {"heap_top": self._top}
