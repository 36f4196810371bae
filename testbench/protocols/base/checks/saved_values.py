"""Values to save: sets that the device accepts, and that differ in as many fields as can be found."""

import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from testbench.checks.expectation import Forbidden
from testbench.checks.failure import Skip
from testbench.protocols.base.fields import same
from testbench.protocols.base.grammar import RandomDraws
from testbench.protocols.base.message import Message, Role
from testbench.protocols.base.stateful import StatefulRig
from testbench.protocols.base.values import drawn

_SETS = 3  # so that neither the old nor the new values can be mistaken for older ones
_TRIES = 48  # random requests, among which those are looked for


def is_accepted(answer: Message | None) -> bool:
    return answer is None or answer.role is Role.REPLY


def _agreements(one: Mapping[str, Any], other: Mapping[str, Any], names: Sequence[str]) -> int:
    return sum(same(one.get(name), other.get(name)) for name in names)


class SavedValues:
    """For one request that `saves`. It finds them by trying, which changes the device.

    Attributes:
        other_keys: Requests that set something else, such as another motor. That must outlast the saves too.

    Raises:
        Skip: The device takes too few different values.
    """

    def __init__(self, rig: StatefulRig, saver: str, seed: int) -> None:
        self._rig, self._saver = rig, saver
        rng = random.Random(seed)
        self._draws = RandomDraws(rng, lambda size, _: rig.samples.pattern(size, rng.randrange(64)))
        self.other_keys: list[Message] = []
        self._setters = sorted(rig.protocol.state.saves[saver], key=lambda setter: setter == saver)
        self._sets = [self._choose(setter) for setter in self._setters]

    def requests(self, turn: int) -> list[Message]:
        """Those that set the values of that turn. The last one saves them."""
        setting = [each[turn % len(each)] for each in self._sets]
        return setting if self._saver in self._setters else [*setting, self._rig.samples.request(self._saver)]

    def _candidates(self, setter: str) -> list[Message]:
        protocol, samples = self._rig.protocol, self._rig.samples
        fields, room = protocol.requests[setter].send, protocol.max_payload // 2
        handles = {name: use.plain for name, use in protocol.state.uses.get(setter, {}).items()}
        values = (drawn(fields, self._draws, room) | handles for _ in range(_TRIES))
        return [*(samples.request(setter, **each) for each in values), *samples.variants(setter)]

    def _choose(self, setter: str) -> list[Message]:
        """Accepted requests that all have one key."""
        rules = [rule for rule in self._rig.protocol.state.read_backs if rule.setter == setter]
        keys = [name for rule in rules for name in rule.keys]
        fields = [name for rule in rules for name in rule.fields]
        needs_other_key = bool(keys) and not any(rule.may_overlap for rule in rules)
        candidates, chosen = self._candidates(setter), list[Message]()

        def agreements(request: Message) -> list[int]:
            return [_agreements(request.fields, each.fields, fields) for each in chosen]

        while candidates and len(chosen) < _SETS:
            candidates.remove(request := min(candidates, key=lambda each: sum(agreements(each))))
            if chosen and _agreements(request.fields, chosen[0].fields, keys) < len(keys):
                if needs_other_key and self._is_taken(request):
                    self.other_keys.append(request)
                    needs_other_key = False
                key = {name: value for name, value in chosen[0].fields.items() if name in keys}
                request = self._rig.samples.request(setter, **{**request.fields, **key})
            if len(fields) not in agreements(request) and self._is_taken(request):
                chosen.append(request)
        if len(chosen) < 2:
            raise Skip(f"the device has not accepted {setter} with two different sets of values")
        return chosen

    def _is_taken(self, request: Message) -> bool:
        with suppress(Forbidden):
            return self._rig.samples.is_valid(request) and is_accepted(self._rig.ask(request))
        return False
