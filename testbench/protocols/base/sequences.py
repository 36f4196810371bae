"""The fuzzer's grammar for a protocol with state.

A case holds its own setup and prerequisites, as requests like any other. So mutations leave them out and put
them out of order, shrinking drops those that a bug does not need, and a finding needs nothing beside itself.
"""

import random
from collections.abc import Sequence
from dataclasses import replace

from testbench.checks.rig import Rig
from testbench.fuzz.case import Action, Case
from testbench.fuzz.grammar import Generator, Grammar, RequestSender
from testbench.fuzz.tuning import TUNING
from testbench.protocols.base.grammar import MessageGenerator, MessageGrammar
from testbench.protocols.base.protocol import MessageProtocol
from testbench.protocols.base.session import Prerequisite, Session
from testbench.protocols.base.stateful import StatefulRig
from testbench.wire.frames import Direction


class SequenceGenerator(MessageGenerator):
    def __init__(self, protocol: MessageProtocol, rng: random.Random) -> None:
        super().__init__(protocol, rng)
        self._setters = {rule.setter for rule in protocol.state.read_backs}
        # A request acts on the fields of those before it too.
        for at, name in enumerate(self._samples.harmless):
            earlier = Session(protocol.state).missing_before(name)
            self._weights[at] += sum(len(protocol.requests[each.name].send) for each in earlier)

    def case(self) -> Case:
        rng, protocol = self._rng, self._protocol
        session = Session(protocol.state, protocol.ping(0).name)  # as if each request were accepted
        is_in_order = rng.random() < TUNING.in_order
        bodies: list[bytes] = []
        name = self._any_name()
        for _ in range(rng.choice([1, 1, 2, 3, 5])):
            for each in [*(session.prerequisites(name) if is_in_order else ()), Prerequisite(name, {})]:
                if each.name in self._samples.harmless:
                    bodies.append(self._body(each, is_prerequisite=each.name != name))
                    session.learn(protocol.request(each.name, **each.values), None)
            if name in self._setters and rng.random() < TUNING.set_again_wrongly:
                bodies.append(self.with_other_value(self._body(Prerequisite(name, {}), False)))
            if rng.random() > TUNING.same_request_again:
                name = self._any_name()
        return tuple(map(Action, bodies))

    def described_sequences(self) -> list[Case]:
        protocol, samples = self._protocol, self._samples
        session, cases = Session(protocol.state, protocol.ping(0).name), []
        for name in filter(session.missing_before, samples.harmless):
            steps = [*session.prerequisites(name), Prerequisite(name, {})]
            if all(each.name in samples.harmless for each in steps):
                requests = (samples.with_data(each.name, **each.values) for each in steps)
                cases.append(tuple(Action(protocol.encode(request)) for request in requests))
        return cases

    def _body(self, request: Prerequisite, is_prerequisite: bool) -> bytes:
        if is_prerequisite and self._rng.random() < TUNING.plain_prerequisite:
            return self._protocol.encode(self._samples.request(request.name, **request.values))
        uses = self._protocol.state.uses.get(request.name, {})
        handles = {name: use.plain for name, use in uses.items() if self._rng.random() < TUNING.in_order}
        return self.request(request.name, **{**handles, **request.values})

    def large_case(self) -> Case:
        large, *rest = super().large_case()
        *before, last = self.case()
        return (*before, replace(large, packet=last.packet), *rest)


class SequenceSender(RequestSender):
    rig: StatefulRig

    def __init__(self, grammar: Grammar, rig: StatefulRig) -> None:
        super().__init__(grammar, rig)
        rig.prepares = False

    def resolve(self, body: bytes) -> bytes:
        return self.rig.filled(body)

    def conclude(self) -> None:
        self.rig.read_back()
        super().conclude()

    def doubt(self) -> str:
        refused = self.rig.observed.never_accepted
        for step in self.rig.protocol.state.setup:
            if step.name in refused:
                return f"the setup's {step.name} always got {refused[step.name]}, so little was tested"
        return ""


class SequenceGrammar(MessageGrammar):
    def __init__(self, protocol: MessageProtocol) -> None:
        super().__init__(protocol)
        self.setting = (*self.setting, *(each.name for each in protocol.state.setup))

    def generator(self, rng: random.Random, may_call: Sequence[str]) -> Generator:
        return SequenceGenerator(self._protocol, rng)

    def sender(self, rig: Rig) -> RequestSender:
        assert isinstance(rig, StatefulRig)
        return SequenceSender(self, rig)

    def says(self, action: Action) -> str:
        request = self._protocol.read(action.packet or b"", Direction.TO_DEVICE)
        uses = self._protocol.state.uses.get(request.name, {}) if request else {}
        filled = [name for name, use in uses.items() if request and request.fields.get(name) == use.plain]
        return super().says(action) + "".join(
            f", with the {name} from {uses[name].request}" for name in filled
        )
