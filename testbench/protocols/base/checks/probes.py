"""What the checks share: a count of what was really sent, and what counts as proof that it arrived."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain

from testbench.checks.expectation import Destructive, Forbidden, Unsafe
from testbench.checks.failure import Skip
from testbench.protocols.base.fields import Field
from testbench.protocols.base.message import Message, Role
from testbench.protocols.base.rig import MessageRig
from testbench.protocols.base.samples import Fill
from testbench.wire.damage import Damage, DamageKind

_SHIFTS = 8  # of the filler that are tried, since a checksum can spell a destructive request by chance


class Probes:
    """A check passes only if one of its probes did, and says so if others could not be made."""

    def __init__(self, lacking: str = "the description has no request that it could use") -> None:
        self._passed = 0
        self._reasons: list[Forbidden | Skip] = []
        self._lacking = lacking

    @contextmanager
    def one(self) -> Iterator[None]:
        try:
            yield
        except (Forbidden, Skip) as reason:
            self._reasons.append(reason)
        else:
            self._passed += 1

    def remark(self) -> str | None:
        """If no probe passed, it raises `Forbidden` where one was withheld, and else `Skip`."""
        if not self._passed:
            withheld = [reason for reason in self._reasons if isinstance(reason, Forbidden)]
            raise (withheld or self._reasons or [Skip(self._lacking)])[0]
        if not self._reasons:
            return None
        total = self._passed + len(self._reasons)
        return f"only {self._passed} of {total} probes were made, since {self._reasons[0]}"


def is_reply(answer: Message | None) -> bool:
    return answer is not None and answer.role is Role.REPLY


def require_proof(rig: MessageRig, name: str, field: Field) -> None:
    """Raises `Skip` unless a reply to this request shows that all of the field has arrived."""
    if rig.protocol.requests[name].reply is None:
        raise Skip(f"{name} has no reply, so nothing shows that it arrived")
    if not (rig.samples.is_echoed(name, field) or rig.protocol.framing.checksum_size):
        raise Skip(f"with no checksum and no echo of {field.name}, nothing shows that all of it arrived")


def serve(rig: MessageRig, request: Message, field: Field) -> None:
    """Send a valid request, whose reply must show that `field` arrived whole. Raises `Skip` if it cannot."""
    if rig.protocol.has_ping:  # with none, a check claims only that the firmware survives
        require_proof(rig, request.name, field)
    require_accepted(rig, request, field)


def require_accepted(rig: MessageRig, request: Message, field: Field) -> None:
    """Send a valid request, which is to get its reply. Raises `Skip` if it has none, or may be refused."""
    answer = rig.ask(request)
    if is_reply(answer) or not rig.protocol.has_ping:
        return
    if answer is None:
        raise Skip(f"{request.name} has no reply, so nothing shows that it arrived")
    # An error may answer any request. It is a fault only if the field's value is what brings it about, and
    # the description says that the device takes that value: by a range, or by being an echo of any data.
    is_promised = field.bounded or (field.is_data and rig.samples.is_echoed(request.name, field))
    if is_promised and answer.name not in rig.protocol.blameless:
        for other in rig.samples.others(request, field):
            with suppress(Forbidden):
                if is_reply(rig.ask(other)):
                    if is_reply(answer := rig.ask(request)):
                        return
                    rig.fail(f"the reply to {request.name}, as with another {field.name}", str(answer))
    raise Skip(f"the device answers {request} with {answer}")


def with_any_filler(rig: MessageRig, probe: Callable[[Fill], object]) -> None:
    """Make a probe with the first filler that may be sent. Raises `Forbidden` if none may."""
    for shift in range(_SHIFTS):
        try:
            probe(lambda size, shift=shift: rig.samples.pattern(size, shift))  # type: ignore[misc]
        except Forbidden:
            if shift == _SHIFTS - 1:
                raise
        else:
            return


def send_damaged(rig: MessageRig, damage: Damage) -> None:
    """Damage the first short request that is served, and that then hides nothing destructive.

    The request is sent whole just before, so that a stale buffer would be served again. One that is refused
    will not do, since an error is also a right answer to damage.

    Raises:
        Forbidden: Every request was withheld.
    """
    samples, has_ping = rig.samples, rig.protocol.has_ping
    names = samples.answered if has_ping else samples.harmless
    requests = chain(map(rig.typical, range(_SHIFTS)), map(samples.request, names))
    reason: Exception = Skip("no request that the device serves has a frame that can be damaged so")
    for request in requests:
        try:
            body = rig.protocol.encode(request)
            if rig.frame(body, [damage]) == rig.frame(body):  # its frame lacks the part that is damaged
                continue
            if request.name not in rig.observed.never_accepted and (
                is_reply(rig.ask(request)) or not has_ping
            ):
                rig.ask(request, damage)
                return
        except (Destructive, Unsafe) as withheld:
            reason = withheld
    raise reason


def serve_size(rig: MessageRig, size: int, fill: Fill) -> None:
    """Show that a payload of `size` bytes is served whole. Raises `Skip` if no request can."""
    reason = Skip(f"no request of the description can be {size:,} bytes long with such data")
    for request, field in rig.samples.of_size(size, fill):
        try:
            serve(rig, request, field)
        except Skip as skip:
            reason = skip
            continue
        if not rig.samples.is_echoed(request.name, field):  # the checksum is proof only if it is looked at
            rig.ask(request, Damage(DamageKind.CRC, value=1))
        rig.capacity.served = rig.capacity.answered = max(rig.capacity.served, size)
        return
    raise reason
