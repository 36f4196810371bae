"""The protocol that a description stands for."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from testbench.errors import UsageError
from testbench.protocols.base.fields import free_fields, outside
from testbench.protocols.base.message import Command, Message, Role
from testbench.protocols.base.protocol import MessageProtocol
from testbench.protocols.base.safety_filter import Marker
from testbench.protocols.described.layout import Layout
from testbench.wire.frames import Direction
from testbench.wire.framing import Framing


class Shape(NamedTuple):
    """One message of a description."""

    role: Role
    name: str
    layout: Layout


@dataclass(frozen=True)
class Description:
    """A description that has been read and found right."""

    name: str
    text: str
    framing: Framing
    reply_framing: Framing
    max_payload: int
    shapes: tuple[Shape, ...]
    destructive: frozenset[str]
    sequence: str  # the field that numbers requests, if any
    ids: int
    pipeline: int


class DescribedProtocol(MessageProtocol):
    """Attributes:
    description: Its TOML text, which captures and findings carry.
    """

    def __init__(self, description: Description) -> None:
        self.name, self.description, self.framing = description.name, description.text, description.framing
        self.reply_framing = description.reply_framing
        self.max_payload, self.pipeline = description.max_payload, description.pipeline
        self.ids, self.sequence = description.ids, description.sequence
        self._shapes = {(shape.role, shape.name): shape for shape in description.shapes}
        # Where several messages fit a payload, the one with the most fixed bytes is meant.
        ranked = sorted(description.shapes, key=lambda shape: -shape.layout.literal_size)
        self._by_direction = {
            Direction.TO_DEVICE: [shape for shape in ranked if shape.role is Role.REQUEST],
            Direction.TO_HOST: [shape for shape in ranked if shape.role is not Role.REQUEST],
        }
        self.requests = {
            name: Command(layout.fields, reply and reply.layout.fields, name in description.destructive)
            for role, name, layout in description.shapes
            if role is Role.REQUEST
            for reply in [self._shapes.get((Role.REPLY, name))]
        }
        self.errors = [
            Message(
                role,
                name,
                {f.name: f.plain() for f in free_fields(layout.fields) if f.name != self.sequence},
            )
            for role, name, layout in description.shapes
            if role is Role.ERROR
        ]

    def stored(self) -> dict[str, str]:
        return {"name": self.name, "description": self.description}

    def parse(self, payload: bytes, direction: Direction) -> Message:
        fits = self._fits(payload, self._by_direction[Direction(direction)])
        shape, values = fits[0]
        # Many requests may share one acknowledgement, whose bytes then do not say which it answers.
        size = shape.layout.literal_size
        is_shared = shape.role is Role.REPLY and any(
            other.role is Role.REPLY and other.layout.literal_size == size for other, _ in fits[1:]
        )
        return self._message(shape.role, "" if is_shared else shape.name, values)

    def _fits(self, payload: bytes, shapes: Iterable[Shape]) -> list[tuple[Shape, dict[str, Any]]]:
        """The shapes that a payload has, the likeliest first. Raises `ValueError` if there is none."""
        fits, problem = [], ""
        for shape in shapes:
            if payload.startswith(shape.layout.start):
                try:
                    fits.append((shape, shape.layout.parse(payload)))
                except ValueError as error:
                    if shape.layout.start and not problem:
                        role = " reply" if shape.role is Role.REPLY else ""
                        problem = f"it starts like {shape.name}{role}, but {error}"
        if not fits:
            raise ValueError(problem or "not in the description")
        if len(fits) > 1:  # ranges can tell two requests apart, as they do a device's registers
            fits.sort(key=lambda fit: outside(fit[0].layout.fields, fit[1]) is not None)
        return fits

    def _message(self, role: Role, name: str, values: Mapping[str, Any]) -> Message:
        return Message(role, name, values, None if role is Role.EVENT else values.get(self.sequence))

    def answer(self, request: Message, payload: bytes) -> Message | None:
        shapes = self._by_direction[Direction.TO_HOST]
        with suppress(ValueError):
            shape, values = self._fits(
                payload, (each for each in shapes if each.role is not Role.REPLY or each.name == request.name)
            )[0]
            message = self._message(shape.role, shape.name, values)
            if shape.role is not Role.EVENT and (
                None in (message.id, request.id) or message.id == request.id
            ):
                return message
        return None

    def request(self, name: str, serial: int = 0, /, **values: Any) -> Message:
        message = super().request(name, serial, **values)
        if self.sequence not in message.fields:
            return self._message(Role.REQUEST, name, message.fields)
        number = values.get(self.sequence, message.id)
        return self._message(Role.REQUEST, name, {**message.fields, self.sequence: number})

    def build(self, message: Message) -> bytes:
        if (shape := self._shapes.get((Role(message.role), message.name))) is None:
            raise UsageError(f"{self.name} has no {message.role} named {message.name!r}")
        values = dict(message.fields)
        if any(field.name == self.sequence for field in shape.layout.fields):
            values.setdefault(self.sequence, message.id or 0)
        try:
            return shape.layout.build(values)
        except UsageError as error:
            raise UsageError(f"the {message.role} {message.name}: {error}") from None

    def marker(self, name: str) -> Marker:
        return self._shapes[Role.REQUEST, name].layout.marker

    def fields(self, payload: bytes, direction: Direction) -> dict[str, int]:
        starts: dict[str, int] = {}
        with suppress(ValueError):
            self._fits(payload, self._by_direction[direction])[0][0].layout.parse(payload, starts)
        return starts or super().fields(payload, direction)
