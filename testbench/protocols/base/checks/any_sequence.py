"""Clause 6, as a property of any sequence of requests.

Hypothesis generates the sequences and makes their values simple. They are long, since it would otherwise
spend most of its examples on one or two requests. So those that a failure does not need are then taken out.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from itertools import chain

from hypothesis import strategies as st

from testbench.checks.check import Checks, Effort, Risk
from testbench.checks.expectation import Forbidden
from testbench.checks.failure import ContractViolation, Failure
from testbench.errors import UsageError
from testbench.protocols.base.checks.probes import is_reply
from testbench.protocols.base.checks.properties import HypothesisDraws, for_all, valid_requests
from testbench.protocols.base.fields import free_fields
from testbench.protocols.base.message import Message
from testbench.protocols.base.protocol import STATE
from testbench.protocols.base.stateful import StatefulRig
from testbench.protocols.base.types.base import UNFIT, FieldPath
from testbench.protocols.base.values import changed
from testbench.wire.damage import Damage, DamageKind

CHECKS = Checks[StatefulRig](clause=STATE)

_FEWEST_RUNS, _MOST_RUNS, _RUN = 4, 8, 4  # a sequence is runs of one request, each at most so long
_MORE_EXAMPLES = 2
_BAD_CRC = Damage(DamageKind.CRC, value=1)


class _Manner(Enum):
    """How a step is sent: after what it still needs, without that, or after it but with a wrong checksum."""

    IN_ORDER, AS_IT_IS, DAMAGED = range(3)


_Step = tuple[Message, _Manner]


def _sequences(rig: StatefulRig) -> st.SearchStrategy[list[_Step]]:
    """In runs, since a wrong setting shows only after a right one, and a close only after a close."""
    protocol, harmless = rig.protocol, rig.samples.harmless
    with_rules = [name for name in protocol.state.names if name in harmless] or harmless
    manners = [*[_Manner.IN_ORDER] * 5, _Manner.AS_IT_IS]
    manners += [_Manner.DAMAGED] if DamageKind.CRC in protocol.framing.damage_kinds else []

    @st.composite
    def step(draw: st.DrawFn, name: str) -> _Step:
        request = draw(valid_requests(rig, [name]))
        fields, values = protocol.requests[request.name].send, dict(request.fields)
        for handle, use in protocol.state.uses.get(name, {}).items():
            if draw(st.integers(0, 7)) < 7:  # else it is a handle that nobody gave
                values[handle] = use.plain
        if (bounded := [each for each in free_fields(fields) if each.bounded]) and draw(
            st.integers(0, 2)
        ) == 2:
            field = draw(st.sampled_from(bounded))
            with suppress(UsageError, *UNFIT):  # its type cannot hold that value
                value = field.kind.draw_any(HypothesisDraws(protocol, draw), protocol.max_payload // 2)
                other = changed(fields, values, FieldPath([field.name]), value)
                protocol.encode(protocol.request(request.name, **other))
                values = other
        return rig.samples.request(request.name, **values), draw(st.sampled_from(manners))

    setters = [rule.setter for rule in protocol.state.read_backs if rule.setter in harmless]
    names = st.sampled_from([*with_rules, *with_rules, *setters, *setters, *harmless])
    runs = names.flatmap(
        lambda name: st.lists(step(name), min_size=2 if name in setters else 1, max_size=_RUN)
    )
    return st.lists(runs, min_size=_FEWEST_RUNS, max_size=_MOST_RUNS).map(lambda each: [*chain(*each)])


def _play(rig: StatefulRig, steps: list[_Step], with_setup: bool) -> None:
    rig.start_without_setup()
    rig.sends_setup = with_setup
    for request, manner in steps:
        with suppress(Forbidden):
            if manner is _Manner.AS_IT_IS:
                with rig.unprepared():
                    answer = rig.ask(rig.session.fill(request))
            else:
                answer = rig.ask_in_order(request, *([_BAD_CRC] if manner is _Manner.DAMAGED else []))
            if not is_reply(answer):  # before a later request sets it right again
                rig.read_back()
    if not rig.transcript.exchanges:
        raise Forbidden("none of its requests may be sent")
    rig.read_back()


def _shorter(steps: list[_Step], with_setup: bool) -> Iterator[tuple[list[_Step], bool]]:
    for at in reversed(range(len(steps))):
        yield steps[:at] + steps[at + 1 :], with_setup
    if with_setup:
        yield steps, False
    for at, (request, manner) in enumerate(steps):
        if manner is not _Manner.AS_IT_IS:
            yield [*steps[:at], (request, _Manner.AS_IT_IS), *steps[at + 1 :]], with_setup


def _fewest(rig: StatefulRig, steps: list[_Step], with_setup: bool, failure: Failure) -> Failure:
    """Each round leaves something out for good, so this ends."""
    while rig.is_recoverable(ContractViolation(failure)):
        for candidate in _shorter(steps, with_setup):
            try:
                with suppress(Forbidden):
                    _play(rig, *candidate)
            except ContractViolation as violation:
                again = violation.failure
                if (
                    again.steps
                    and again.symptom is failure.symptom
                    and len(again.steps) <= len(failure.steps)
                ):
                    (steps, with_setup), failure = candidate, again
                    break
        else:
            break
    return failure


@CHECKS.add_property(clause=STATE, risk=Risk.WILD, traffic=1000)
def any_sequence(rig: StatefulRig, effort: Effort) -> None:
    """After any run of requests, in order or not, refused or damaged, what was last accepted is read back."""
    failed: list[tuple[list[_Step], bool, Failure]] = []

    def example(steps: list[_Step], with_setup: bool) -> None:
        try:
            _play(rig, steps, with_setup)
        except ContractViolation as violation:
            if violation.failure.steps:  # or else the device did not come back from an earlier example
                failed.append((steps, with_setup, violation.failure))
            raise

    if rig.link.traits.disposable:  # there are far more sequences than requests, and here they cost little
        effort = replace(effort, examples=_MORE_EXAMPLES * effort.examples)
    try:
        for_all(rig, effort, example, _sequences(rig), st.sampled_from([*[True] * 7, False]))
    except ContractViolation:
        if not failed:
            raise
        failure = _fewest(rig, *min(failed, key=lambda each: each[2].size))
        rig.in_sync = False
        raise ContractViolation(failure) from None
