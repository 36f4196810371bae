"""Clause 2: a payload of exactly the buffer's size is served, and a larger one is dropped whole.

A reply does not show that a payload arrived: firmware may keep what fits, make up the rest, and answer. So a
payload is an upload, and counts as served once all of it has been read back. Where the heap has no room for
that, a long name stands in. It can show that a size is dropped or does harm, but never that it is served.
"""

import random
from dataclasses import replace

from testbench.checks.check import Checks, Risk
from testbench.checks.failure import ContractViolation, Skip
from testbench.checks.limits import LARGEST_BUFFER
from testbench.checks.patterns import pattern
from testbench.protocols.minrpc.checks import blocks
from testbench.protocols.minrpc.checks.model import ABSENT
from testbench.protocols.minrpc.checks.requests import free, lookup, upload
from testbench.protocols.minrpc.checks.rig import UPLOAD_OVERHEAD, MinRpcRig
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.frames import START, encode_frame, escape
from testbench.protocols.minrpc.wire.packets import CopyTo, Packet, Raised
from testbench.protocols.minrpc.wire.session import HEADER_SIZE, Kind, Message
from testbench.wire.damage import Damage, DamageKind

CHECKS = Checks[MinRpcRig](clause=2)

_SEARCH_SECONDS = 60  # of wire time that the search for an unadvertised size may take
_SEARCH_BYTES = 8 << 20  # and of traffic, for links that do not know their speed
_SMALLEST_PROBE = UPLOAD_OVERHEAD + 3  # the conversation so far needed more
_NEIGHBOUR = 16  # bytes in the block on each side of an upload's own
_STALE = b"\xfb"  # what the ends of that block hold beforehand
_DATA_BYTES = bytes(1 + value % 250 for value in range(256))  # never 00, ff or the stale byte


def _advertised(rig: MinRpcRig) -> int:
    rig.require_frames()
    if rig.capacity.advertised is None:
        raise Skip("the device does not advertise the size of its buffer")
    return min(rig.capacity.advertised, LARGEST_BUFFER)


def _unguessable(size: int) -> bytes:
    """Data whose last byte is not zero, stale or the one before it, and which is new for each size."""
    data = bytearray(random.Random(size).randbytes(size).translate(_DATA_BYTES))
    if size > 1 and data[-1] == data[-2]:
        data[-1] = _DATA_BYTES[data[-1]]
    return bytes(data)


def _add_neighbour(rig: MinRpcRig) -> None:
    if address := blocks.try_allocate(rig, _NEIGHBOUR):
        blocks.write(rig, address, _STALE * _NEIGHBOUR)


def _request_of_size(rig: MinRpcRig, size: int, escapes: bool = False) -> Packet:
    """A request with a payload of `size` bytes: an upload if the heap has room, or else a long name.

    It leaves blocks with known contents, in which `blocks.audit` sees a payload that has spilled.
    """
    data_size = size - UPLOAD_OVERHEAD
    _add_neighbour(rig)
    address = blocks.try_allocate(rig, data_size)
    _add_neighbour(rig)
    length = data_size if address else size - HEADER_SIZE - len(CLASSIC.encode(lookup(ABSENT)))
    data = b"\xff" * length if escapes else _unguessable(length)
    if not address:
        return lookup(ABSENT + data.decode("utf-8", "surrogateescape"))
    for span in range(data_size)[: blocks.EDGE], range(data_size)[-blocks.EDGE :]:
        blocks.write(rig, address, _STALE * len(span), span.start)
    return upload(address, data)


def _verify(rig: MinRpcRig, request: Packet, reply: Packet | None, size: int) -> None:
    """Read back what a request of `size` bytes did, and only then learn from its reply."""
    capacity = rig.capacity
    answered = reply is not None and not isinstance(reply, Raised)
    try:
        rig.verify()
    except ContractViolation as violation:
        if size > capacity.promised:
            capacity.dropped = min(capacity.dropped or size, size)
        effect = "arrives whole" if answered else "is dropped"
        expected = f"that a payload of {size:,} bytes {effect}, and changes nothing else"
        raise ContractViolation(replace(violation.failure, expected=expected)) from None
    rig.release()
    if not answered:
        capacity.dropped = min(capacity.dropped or size, size)
        return
    capacity.answered = max(capacity.answered, size)
    if isinstance(request, CopyTo):
        capacity.served = max(capacity.served, size)


def _not_read_back(size: int) -> Skip:
    return Skip(f"{size:,} bytes got a reply, but the heap has no room to show that they all arrived")


def _serve(rig: MinRpcRig, size: int, escapes: bool = False, handshake: bool = False) -> None:
    """For a size that the device must take."""
    request = _request_of_size(rig, size, escapes)
    if handshake:
        rig.handshake()
    _verify(rig, request, rig.ask(request), size)
    if not isinstance(request, CopyTo):
        raise _not_read_back(size)


@CHECKS.add(Risk.VALID, buffers=2)
def below_limit(rig: MinRpcRig) -> None:
    """A payload one byte smaller than the advertised buffer is served."""
    _serve(rig, _advertised(rig) - 1)


@CHECKS.add(Risk.VALID, buffers=2)
def at_limit(rig: MinRpcRig) -> None:
    """A payload of exactly the advertised buffer's size is served, and every byte of it is kept."""
    _serve(rig, _advertised(rig))


@CHECKS.add(Risk.VALID, buffers=4)
def at_limit_escaped(rig: MinRpcRig) -> None:
    """A full payload is served when it is all `ff`, and so nearly twice as long on the wire."""
    _serve(rig, _advertised(rig), escapes=True)


@CHECKS.add(Risk.OVERFLOW, buffers=2)
def at_limit_after_handshake(rig: MinRpcRig) -> None:
    """A full payload is served as the first request of a session."""
    _serve(rig, _advertised(rig), handshake=True)


def _try_size(rig: MinRpcRig, size: int) -> None:
    """For a size that the device may or may not take."""
    request = _request_of_size(rig, size)
    try:
        reply = rig.ask(request)
    except ContractViolation as violation:
        if not rig.link.traits.resettable:
            raise
        # The search goes on, and `over_limit` reports what the overflow did.
        rig.capacity.dropped, rig.capacity.overflow = size, rig.capacity.overflow or violation.failure
        rig.recover()
    else:
        _verify(rig, request, reply, size)


def _measure(rig: MinRpcRig) -> None:
    advertised, capacity = _advertised(rig), rig.capacity
    byte_time = rig.link.traits.byte_time
    allowance = max(_SEARCH_SECONDS / byte_time if byte_time else _SEARCH_BYTES, 3 * advertised + 1)

    def try_size(size: int) -> bool | None:
        nonlocal allowance
        if size > allowance:
            return None
        _try_size(rig, size)
        allowance -= size * (2 if capacity.served == size else 1)
        return capacity.dropped != size

    capacity.measure(try_size, advertised, range(_SMALLEST_PROBE, LARGEST_BUFFER + 1))


@CHECKS.add(Risk.OVERFLOW, buffers=1)
def buffer_size(rig: MinRpcRig) -> str:
    """The real buffer, found by trying, is no smaller than the advertised one."""
    _measure(rig)
    capacity, advertised = rig.capacity, _advertised(rig)
    size = str(capacity)
    if capacity.dropped is not None and capacity.dropped <= advertised:
        rig.ask(_request_of_size(rig, capacity.dropped))  # once more, for the report to show
        rig.fail(f"a buffer of {advertised:,} bytes", f"it is {size}")
    if capacity.answered > capacity.served:
        raise _not_read_back(capacity.answered)
    return size + ("; a larger payload did harm, which over-limit shows" if capacity.overflow else "")


def _too_large(rig: MinRpcRig) -> int:
    """The smallest payload that is known not to fit."""
    if rig.capacity.dropped is None:
        _measure(rig)
    if rig.capacity.dropped is None:
        raise Skip(f"no payload up to {rig.capacity.answered:,} bytes was refused")
    return rig.capacity.dropped


def _overflow(rig: MinRpcRig, size: int) -> None:
    """Send a payload that does not fit, and then one as large whose first part is a whole request.

    Firmware that runs what fits finds the first malformed, and may say so. But it serves the second.
    """
    rig.ask(_request_of_size(rig, size))
    rig.verify()
    rig.release()
    fitting = rig.capacity.promised
    rig.send(CLASSIC.encode(_request_of_size(rig, fitting)) + _unguessable(size - fitting))


@CHECKS.add(Risk.OVERFLOW, buffers=2, traffic=3000)
def over_limit(rig: MinRpcRig) -> None:
    """A payload one byte too large is dropped, no memory changes, and the next request is served."""
    _overflow(rig, _too_large(rig))
    if rig.capacity.overflow:  # at another size, or only at times
        raise ContractViolation(rig.capacity.overflow)


@CHECKS.add(Risk.OVERFLOW, buffers=4, traffic=3000)
def double_limit(rig: MinRpcRig) -> None:
    """A payload of twice the buffer's size is dropped, and no memory changes."""
    _overflow(rig, 2 * (_too_large(rig) - 1))


@CHECKS.add(Risk.OVERFLOW, buffers=1)
def nested_frame(rig: MinRpcRig) -> None:
    """A frame inside the payload of one that is too large does not run."""
    size = _too_large(rig)
    _add_neighbour(rig)
    for attempt in range(1, 255):
        request = Message(rig.framed.session, Kind.NORMAL, CLASSIC.encode(lookup(ABSENT)))
        inner = encode_frame(request.encode())
        if inner.count(0xFF) == 1:  # any other `ff` would not survive being escaped again
            break
        rig.handshake(attempt)
    rig.send(inner + pattern(size) + inner)


@CHECKS.add(Risk.OVERFLOW)
def huge_length(rig: MinRpcRig) -> None:
    """A length field of up to 2^32 - 1 stalls nothing, and is not taken for its low bits."""
    address = blocks.filled(rig, 16)
    for length in 2**31 - 1, 2**32 - 1:
        rig.send_wire(START + escape(length.to_bytes(4, "little")) + b"abc")
    for excess in 2**31, 2**24, 2**16:
        if excess > rig.capacity.promised:
            rig.ask(upload(address, b"wrapped"), Damage(DamageKind.LENGTH, value=excess))
    size = HEADER_SIZE + len(CLASSIC.encode(free(address)))
    for length in range(2**32 - 4, 2**32):  # adding the CRC's size, or the header's, wraps these
        rig.ask(free(address), Damage(DamageKind.LENGTH, value=length - size))
