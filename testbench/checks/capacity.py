"""Clause 2: a payload of exactly the buffer's size is served, and a larger one is dropped whole."""

from collections.abc import Callable

from testbench.checks import blocks
from testbench.checks.check import Checks, Risk
from testbench.checks.failure import Breach, Skip
from testbench.checks.limits import LARGEST_BUFFER
from testbench.checks.model import ABSENT
from testbench.checks.requests import free, lookup, pattern, upload
from testbench.checks.rig import Rig
from testbench.protocol.classic import CLASSIC
from testbench.protocol.damage import Damage, Harm
from testbench.protocol.frames import START, encode_frame, escape
from testbench.protocol.packets import Packet, Raised
from testbench.protocol.session import HEADER_SIZE, Kind, Message

CHECKS = Checks(clause=2)

_SEARCH_SECONDS = 40  # of wire time that the search for an unadvertised size may take
_SEARCH_BYTES = 4 << 20  # and of traffic, for links that do not know their speed


def _advertised(rig: Rig) -> int:
    rig.require_frames()
    if rig.capacity.advertised is None:
        raise Skip("the device does not advertise the size of its buffer")
    return min(rig.capacity.advertised, LARGEST_BUFFER)


def request_of_size(rig: Rig, size: int, fill: Callable[[int], bytes] = pattern) -> Packet:
    """A request with a payload of `size` bytes: an upload if the heap has room, or else a long name."""
    data_size = size - blocks.UPLOAD_OVERHEAD
    try:
        return upload(blocks.filled(rig, data_size), fill(data_size))
    except Skip:
        spare = size - HEADER_SIZE - len(CLASSIC.encode(lookup(ABSENT)))
        return lookup(ABSENT + fill(spare).replace(b"\0", b"0").decode("utf-8", "surrogateescape"))


def _serve(rig: Rig, request: Packet, size: int) -> bool:
    """Send a request of `size` bytes, and learn from what becomes of it."""
    reply = rig.ask(request)
    served = reply is not None and not isinstance(reply, Raised)
    if served:
        rig.capacity.served = max(rig.capacity.served, size)
    else:
        rig.capacity.dropped = min(rig.capacity.dropped or size, size)
    return served


@CHECKS.add(Risk.VALID, buffers=1)
def below_limit(rig: Rig) -> None:
    """A payload one byte smaller than the advertised buffer is served."""
    size = _advertised(rig) - 1
    _serve(rig, request_of_size(rig, size), size)


@CHECKS.add(Risk.VALID, buffers=2)
def at_limit(rig: Rig) -> None:
    """A payload of exactly the advertised buffer's size is served, and every byte of it is kept."""
    size = _advertised(rig)
    _serve(rig, request_of_size(rig, size), size)
    blocks.audit(rig, whole=True)


@CHECKS.add(Risk.VALID, buffers=2)
def at_limit_escaped(rig: Rig) -> None:
    """A full payload is served when it is all `ff`, and so nearly twice as long on the wire."""
    rig.ask(request_of_size(rig, _advertised(rig), lambda size: b"\xff" * size))


@CHECKS.add(Risk.OVERFLOW, buffers=1)
def at_limit_after_handshake(rig: Rig) -> None:
    """A full payload is served as the first request of a session."""
    request = request_of_size(rig, _advertised(rig))
    rig.handshake()
    rig.ask(request)


def _takes(rig: Rig, size: int) -> bool:
    blocks.release(rig)
    try:
        return _serve(rig, request_of_size(rig, size), size)
    except Breach:
        if not rig.link.traits.resettable:
            raise
    # What an overflow does to the device is for the checks below to report.
    rig.capacity.dropped = size
    rig.recover()
    return False


def _next_guess(served: int, dropped: int | None, advertised: int) -> int:
    """Try the likely sizes first: what is advertised, then powers of two, each with the byte after it."""
    if served < advertised and (dropped is None or advertised < dropped):
        return advertised
    if served == advertised or served.bit_count() == 1:
        return served + 1
    if dropped == advertised:
        return dropped - 1
    power = 1 << served.bit_length()
    return power if dropped is None or power < dropped else (served + dropped) // 2


def _measure(rig: Rig) -> None:
    advertised, capacity = _advertised(rig), rig.capacity
    byte_time = rig.link.traits.byte_time
    allowance = max(_SEARCH_SECONDS / byte_time if byte_time else _SEARCH_BYTES, 2 * advertised + 1)
    capacity.served = max(capacity.served, blocks.UPLOAD_OVERHEAD + 2)  # the conversation so far needed more
    while capacity.exact is None:
        size = _next_guess(capacity.served, capacity.dropped, advertised)
        allowance -= size
        if allowance < 0 or size > LARGEST_BUFFER:
            break
        _takes(rig, size)
    blocks.release(rig)


@CHECKS.add(Risk.OVERFLOW, buffers=1)
def buffer_size(rig: Rig) -> str:
    """The real buffer, found by trying, is no smaller than the advertised one."""
    _measure(rig)
    capacity, advertised = rig.capacity, _advertised(rig)
    size = str(capacity)
    if capacity.dropped is not None and capacity.dropped <= advertised:
        rig.ask(request_of_size(rig, capacity.dropped))  # once more, for the report to show
        rig.fail(f"a buffer of {advertised:,} bytes", f"it is {size}")
    return size


def _too_large(rig: Rig) -> int:
    """The smallest payload that is known not to fit."""
    if rig.capacity.dropped is None:
        _measure(rig)
    if rig.capacity.dropped is None:
        raise Skip(f"no payload up to {rig.capacity.served:,} bytes was too large")
    return rig.capacity.dropped


@CHECKS.add(Risk.OVERFLOW, buffers=1)
def over_limit(rig: Rig) -> None:
    """A payload one byte too large is dropped, no memory changes, and the next request is served."""
    size = _too_large(rig)
    blocks.filled(rig, 32)
    rig.ask(request_of_size(rig, size))


@CHECKS.add(Risk.OVERFLOW, buffers=2)
def double_limit(rig: Rig) -> None:
    """A payload of twice the buffer's size is dropped, and no memory changes."""
    size = 2 * (_too_large(rig) - 1)
    blocks.filled(rig, 32)
    rig.ask(request_of_size(rig, size))


@CHECKS.add(Risk.OVERFLOW, buffers=1)
def nested_frame(rig: Rig) -> None:
    """A frame inside the payload of one that is too large does not run."""
    size = _too_large(rig)
    for attempt in range(1, 255):
        request = Message(rig.framed.session, Kind.NORMAL, CLASSIC.encode(lookup(ABSENT)))
        inner = encode_frame(request.encode())
        if inner.count(0xFF) == 1:  # any other `ff` would not survive being escaped again
            break
        rig.handshake(attempt)
    rig.send(inner + pattern(size) + inner)


@CHECKS.add(Risk.OVERFLOW)
def huge_length(rig: Rig) -> None:
    """A length field of up to 2^32 - 1 stalls nothing, and is not taken for its low bits."""
    address = blocks.filled(rig, 16)
    for length in 2**31 - 1, 2**32 - 1:
        rig.send_wire(START + escape(length.to_bytes(4, "little")) + b"abc")
    for excess in 2**31, 2**24, 2**16:
        if excess > rig.capacity.promised:
            rig.ask(upload(address, b"wrapped"), Damage(Harm.LENGTH, value=excess))
    size = HEADER_SIZE + len(CLASSIC.encode(free(address)))
    for length in range(2**32 - 4, 2**32):  # adding the CRC's size, or the header's, wraps these
        rig.ask(free(address), Damage(Harm.LENGTH, value=length - size))
