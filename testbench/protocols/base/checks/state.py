"""Clause 6: requests in any order do no harm, and what was set is read back."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from testbench.checks.check import Checks, Risk
from testbench.checks.expectation import Forbidden
from testbench.checks.failure import Skip
from testbench.protocols.base.checks.probes import Probes
from testbench.protocols.base.fields import free_fields
from testbench.protocols.base.message import Message, Role
from testbench.protocols.base.protocol import STATE
from testbench.protocols.base.session import ReadBack
from testbench.protocols.base.stateful import StatefulRig
from testbench.wire.damage import Damage, DamageKind

CHECKS = Checks[StatefulRig](clause=STATE)

_VARIANTS = 3  # of a request that comes too late
_DAMAGES = Damage(DamageKind.CRC, value=1), Damage(DamageKind.CUT, at=-2)


def _with_given_handles(rig: StatefulRig, name: str) -> Iterator[Message]:
    """Several values in the other fields, since the plain ones may ask for nothing, as a size of 0 does."""
    uses = rig.protocol.state.uses.get(name, {}).items()
    seen: list[dict[str, Any]] = []
    for each in rig.samples.variants(name):
        values = {field: value for field, value in each.fields.items() if field != rig.protocol.sequence}
        if values not in seen and all(each.fields.get(field) == use.plain for field, use in uses):
            seen.append(values)
            yield each


@CHECKS.add(Risk.MALFORMED, traffic=3000)
def out_of_order(rig: StatefulRig) -> str | None:
    """A request does no harm with no setup, too early, twice, or with a handle that is wrong or stale."""
    rules, samples, probes = rig.protocol.state, rig.samples, Probes()

    def send(request: Message) -> None:
        with probes.one(), rig.unprepared():
            rig.ask(request)

    rig.start_without_setup()
    for name in reversed(samples.harmless):
        if not rules.is_setup(name):
            send(samples.request(name))
    ordered = [name for name in samples.harmless if rules.before(name)]
    for name in ordered:
        rig.recover()
        send(samples.request(name))
        rig.prepare(name)
        for field in rig.protocol.requests[name].send:
            for value in field.edges() if field.name in rules.uses.get(name, {}) else ():
                send(samples.request(name, **{field.name: value}))
        # It may be the one that closes a handle or ends an upload, after which the others come too late.
        for later in name, name, *ordered:
            for request in list(islice(_with_given_handles(rig, later), _VARIANTS)):
                send(rig.session.fill(request))
    return probes.remark()


def _settings(rig: StatefulRig, rule: ReadBack) -> Iterator[Message]:
    """Valid requests with each value at its edges, and then with each key at its own."""
    samples, used = rig.samples, rig.protocol.state.uses.get(rule.setter, {})
    fields = {each.name: each for each in free_fields(rig.protocol.requests[rule.setter].send)}
    yield samples.request(rule.setter)
    for name in (*rule.fields, *(key for key in rule.keys if key in fields and key not in used)):
        field, values = fields[name], fields[name].edges()
        if field.is_data:
            sizes = {min(field.low + 1, field.high), min(field.high, rig.protocol.max_payload // 2)}
            values = [*values, *(field.holding(samples.pattern(size)) for size in sorted(sizes))]
        yield from filter(samples.is_valid, (samples.request(rule.setter, **{name: each}) for each in values))


def _set_and_read(rig: StatefulRig, request: Message) -> None:
    """Raises `Skip` unless the request is accepted, and what it has set is read."""
    answer = rig.ask(request)
    if answer and answer.role is Role.ERROR:
        raise Skip(f"the device answers {request} with {answer}")
    if not rig.read_back():
        raise Skip(f"what {request.name} has set could not be read")


@CHECKS.add(Risk.VALID, traffic=2000)
def read_back(rig: StatefulRig) -> str | None:
    """What is set is read back the same, at both ends of its range and where a sign or a byte turns over."""
    probes = Probes()
    for rule in rig.protocol.state.read_backs:
        rig.session.forget()  # or each reading would cover all the settings so far
        for request in _settings(rig, rule):
            with probes.one():
                _set_and_read(rig, request)
    uncompared = rig.protocol.state.uncompared(rule.setter for rule in rig.protocol.state.read_backs)
    return "; ".join(filter(None, [probes.remark(), uncompared])) or None


def _unlike_plain(rig: StatefulRig, rule: ReadBack) -> Message:
    """Set as many values as possible to other than their plain ones. Raises `Skip` if none is accepted."""
    plain, values = rig.samples.request(rule.setter), dict[str, Any]()
    for request in _settings(rig, rule):
        for name in rule.fields:
            if name not in values and request.fields.get(name) != plain.fields.get(name):
                with suppress(Skip):
                    _set_and_read(
                        rig, rig.samples.request(rule.setter, **values, **{name: request.fields[name]})
                    )
                    values[name] = request.fields[name]
    return rig.samples.request(rule.setter, **values)


@CHECKS.add(Risk.WILD, traffic=2000)
def refusal_changes_nothing(rig: StatefulRig) -> str | None:
    """A request that is refused, cut short or damaged leaves what was set as it is."""
    protocol, samples, probes = rig.protocol, rig.samples, Probes()
    for rule in protocol.state.read_backs:
        rig.session.forget()
        with probes.one():
            # Each wrong request has plain values beside its fault, so one that runs in part shows.
            base, plain = _unlike_plain(rig, rule), protocol.encode(samples.request(rule.setter))
            wrong: list[tuple[bytes, tuple[Damage, ...]]]
            wrong = [(protocol.encode(each), ()) for each in samples.invalid(rule.setter)]
            wrong += [(body, ()) for body in (plain[:-1], plain + samples.pattern(1))]
            wrong += [(plain, (each,)) for each in _DAMAGES if each.harm in protocol.framing.damage_kinds]
            judged = 0
            for body, damages in wrong:
                with suppress(Forbidden):
                    rig.forget_history()
                    _set_and_read(rig, samples.request(rule.setter, **base.fields))
                    rig.send(body, *damages)
                    judged += rig.read_back()
            if not judged:
                raise Skip(f"no wrong {rule.setter} could be sent that the device then refused")
    return probes.remark()
