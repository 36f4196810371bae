"""Changes to a case, at every layer: its steps, values, packets, session, frames and raw bytes."""

import dataclasses
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from testbench.checks.requests import with_length
from testbench.errors import UsageError
from testbench.fuzz.case import BLOCKS, Action, Case, number
from testbench.fuzz.generate import EDGES, MAX_ACTIONS, Generator, signed
from testbench.protocol.classic import CLASSIC
from testbench.protocol.damage import Damage, Harm
from testbench.protocol.fields import MalformedPacket
from testbench.protocol.packets import LENGTH_SIZE
from testbench.protocol.session import Kind

_LEAST_WEIGHT = 0.1


class Mutator:
    def __init__(self, rng: random.Random, generator: Generator) -> None:
        self._rng = rng
        self._generator = generator
        self._weights = dict.fromkeys(Harm, 1.0)

    def avoid(self, action: Action) -> None:
        """It set off a known bug, so do less of the same: the time is better spent elsewhere."""
        for damage in action.damages:
            self._weights[damage.harm] = max(_LEAST_WEIGHT, self._weights[damage.harm] * 0.8)

    def rearranged(self, case: Case, others: Sequence[Case]) -> Case:
        rng, actions = self._rng, list(case)
        at = rng.randrange(len(actions))
        match rng.randrange(5):
            case 0 if len(actions) > 1:
                del actions[at]
            case 1:
                actions.insert(rng.randint(0, len(actions)), actions[at])
            case 2:
                actions.append(actions.pop(at))
            case 3:
                actions[at + 1 :] = rng.choice(others)
            case _:
                actions[at + 1 : at + 1] = self._generator.case()
        return tuple(actions[:MAX_ACTIONS])

    def mutated(self, case: Case) -> Case:
        """One request changed. The later ones are chosen more often: the earlier ones set the stage."""
        rng = self._rng
        at = max(rng.randrange(len(case)), rng.randrange(len(case)))
        action = case[at]
        if (packet := action.packet) is None:
            return case
        match rng.choices(["value", "packet", "damage", "split"], [4, 5, 6, 1])[0]:
            case "value":
                action = replace(action, packet=self._with_other_value(packet))
            case "packet":
                action = replace(action, packet=self._with_other_bytes(packet))
            case "damage":
                action = replace(action, damages=(*action.damages[-1:], self._damage(len(packet))))
            case _:
                action = replace(action, split=0 if action.stretch is not None else rng.randint(1, 9))
        return (*case[:at], action, *case[at + 1 :])

    def _with_other_value(self, packet: bytes) -> bytes:
        try:
            return CLASSIC.encode(self._changed(CLASSIC.decode(packet)))
        except (MalformedPacket, UsageError):  # the new value does not fit its field
            return self._with_other_bytes(packet)

    def _changed(self, node: Any) -> Any:
        """A packet, or any part of one, with one leaf changed."""
        rng, generator = self._rng, self._generator
        if dataclasses.is_dataclass(node) and not isinstance(node, type):
            names = [
                field.name for field in dataclasses.fields(node) if field.compare and field.name != "code"
            ]
            name = rng.choice(names) if names else None
            return replace(node, **{name: self._changed(getattr(node, name))}) if name else node
        if isinstance(node, tuple):
            at = rng.randrange(len(node) + 1)
            match rng.randrange(6):
                case 0:
                    return node[:at] + node[at + 1 :]
                case 1:
                    return node[:at] + node[at : at + 1] * generator.size(6) + node[at:]
                case _ if at == len(node) or rng.random() < 0.2:
                    return (*node[:at], generator.value(), *node[at + 1 :])
            return (*node[:at], self._changed(node[at]), *node[at + 1 :])
        if type(node) is int:
            near = node + rng.choice([-1, 1]) * generator.size(4)
            return rng.choice(
                [near, generator.size(16), signed(rng.choice(EDGES)), number(rng.choice(BLOCKS))]
            )
        return generator.value(type(node) if isinstance(node, str | bytes) else None)

    def _with_other_bytes(self, packet: bytes) -> bytes:
        rng, body = self._rng, bytearray(packet)
        at = rng.randrange(len(body) + 1)
        match rng.randrange(7):
            case 0:
                del body[at:]
            case 1:
                body[at:at] = self._generator.data(self._generator.size(4))
            case 2:
                body[at : at + 1] = rng.randbytes(1)
            case _:  # a whole field; most start at a multiple of four
                width = rng.choice([4, 8])
                at -= at % 4 if rng.random() < 0.9 else 0
                old = int.from_bytes(body[at : at + width], "little")
                new = rng.choice([rng.choice(EDGES), rng.randrange(24), old + rng.choice([-1, 1]), -old, -1])
                body[at : at + width] = (new % 256**width).to_bytes(width, "little")
        mend = rng.random() < 0.9 and at >= LENGTH_SIZE
        return with_length(bytes(body)) if mend else bytes(body)

    def _damage(self, size: int) -> Damage:
        rng = self._rng
        harm = rng.choices(list(self._weights), list(self._weights.values()))[0]
        at = rng.choice([rng.randrange(size + 16), rng.randrange(10), -rng.randint(1, 3)])
        values: dict[Harm, Callable[[], int]] = {
            Harm.LENGTH: lambda: rng.choice([-1, 1, rng.randint(-size, size), rng.choice(EDGES) - size - 3]),
            Harm.TYPE: lambda: rng.choice([*map(int, Kind), rng.randrange(256)]),
            Harm.SESSION: lambda: 1 << rng.randrange(16),
            Harm.CRC: lambda: 1 << rng.randrange(16),
            Harm.ESCAPE: lambda: rng.randrange(256),
            Harm.POKE: lambda: 1 << rng.randrange(8),
            Harm.FLIP: lambda: 1 << rng.randrange(8),
        }
        if harm is Harm.INSERT:
            return Damage(harm, rng.choice([0, at]), data=self._generator.data(self._generator.size(4)))
        positioned = harm not in (Harm.LENGTH, Harm.TYPE, Harm.SESSION, Harm.CRC)
        return Damage(harm, at if positioned else 0, values[harm]() if harm in values else 0)
