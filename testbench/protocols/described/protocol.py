"""The protocol that a description stands for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from testbench.errors import UsageError
from testbench.protocols.base.fields import Field, free_fields, outside
from testbench.protocols.base.message import Command, Message, Role
from testbench.protocols.base.protocol import ADDRESSED, POWER, STATE, MessageProtocol
from testbench.protocols.base.remembered import remembered
from testbench.protocols.base.rules import Address, Counting, MultiFrame, Place, frames_of
from testbench.protocols.base.safety_filter import Marker, marker_pattern
from testbench.protocols.described.pairing import Numbering
from testbench.protocols.described.shapes import INVALID, UNLISTED, Shape, whole_field
from testbench.protocols.described.state import read_state
from testbench.wire.frames import Direction
from testbench.wire.framing import Framing
from testbench.wire.markers import MarkerIndex
from testbench.wire.protocol import Clause

Fit = tuple[Shape, dict[str, Any]]


@dataclass(frozen=True)
class Description:
    """A description that has been read and found right."""

    name: str
    text: str
    framing: Framing
    reply_framing: Framing
    max_payload: int
    shapes: tuple[Shape, ...]
    numbering: Numbering
    address: Address | None
    pipeline: int
    setup: object  # as it was written: only the finished protocol can check it
    partial: bool
    refuses: bool  # for the requests that do not say


class DescribedProtocol(MessageProtocol):
    """Attributes:
    description: Its TOML text, which captures and findings carry.
    """

    def __init__(self, description: Description) -> None:
        self.name, self.description = description.name, description.text
        self.framing, self.reply_framing = description.framing, description.reply_framing
        self.max_payload, self.pipeline = description.max_payload, description.pipeline
        self.partial, self.address = description.partial, description.address
        self.sequence, self.ids, start, self._reply_adds = description.numbering
        self._is_counted = start is not None
        # The fields that we fill in, and that no check or mutation gives values of its own.
        self._filled_in = {self.address.field} if self.address else set()
        if self._is_counted or self._reply_adds:
            self._filled_in.add(self.sequence)
        self._sort_shapes(description.shapes)
        requests = {shape.name: shape.entry for shape in description.shapes if shape.role is Role.REQUEST}
        errors = [shape for shape in description.shapes if shape.role is Role.ERROR]
        self.requests = {name: self._command(name) for name in requests}
        self.has_ping = "ping" in requests
        self.writes = [
            name
            for name, entry in requests.items()
            if (entry.get("writes") or entry.get("saves")) and not entry.get("destructive")
        ]
        self.refuses = {name for name, entry in requests.items() if entry.get("refuses", description.refuses)}
        self.errors = [self._plain_error(shape) for shape in errors]
        self.blameless = {shape.name for shape in errors if shape.entry.get("means", INVALID) != INVALID}
        self._echoed = {shape.name: self._echo_place(shape) for shape in errors if "echoes" in shape.entry}
        if self.address:
            self.clauses = {**self.clauses, ADDRESSED: Clause("Other stations")}
        if start is not None:
            place = self._request_place(self.sequence)
            if not place.mask:
                raise UsageError(f"sequence.start: {self.sequence} must have one fixed place in all requests")
            self.counting = Counting(start, place)
        self.state = read_state(description.setup, requests, self)
        if self.state:
            self.clauses = {**self.clauses, STATE: Clause("Order and state")}
        if self.state.saves:
            self.clauses = {**self.clauses, POWER: Clause("Saves, whenever the power fails")}

    def _sort_shapes(self, shapes: Sequence[Shape]) -> None:
        self._shapes: dict[tuple[Role, str], list[Shape]] = {}  # the frames of each message
        for shape in shapes:
            self._shapes.setdefault((shape.role, shape.name), []).append(shape)

        def rank(shape: Shape) -> tuple[int, bool, bool]:
            """Where several messages fit a payload, the one with the most fixed bytes is meant.

            A device that counts may refuse with the bytes of its acknowledgement, and only the id tells.
            """
            return (
                -shape.layout.literal_size,
                self._is_counted and shape.role is not Role.ERROR,
                shape.is_part,
            )

        ranked = sorted(shapes, key=rank)
        self._by_direction = {
            Direction.TO_DEVICE: [shape for shape in ranked if shape.role is Role.REQUEST],
            Direction.TO_HOST: [shape for shape in ranked if shape.role is not Role.REQUEST],
        }
        self._indexes = {
            direction: MarkerIndex((shape.layout.marker, shape) for shape in each)
            for direction, each in self._by_direction.items()
        }
        self._of_several = [shape.name for shape in ranked if shape.is_part]

    def _fields(self, role: Role, name: str) -> list[Field]:
        fields = {field.name: field for shape in self._shapes[role, name] for field in shape.layout.fields}
        return [field for field in fields.values() if field.name not in self._filled_in]

    def _command(self, name: str) -> Command:
        reply = self._fields(Role.REPLY, name) if (Role.REPLY, name) in self._shapes else None
        destructive = self._shapes[Role.REQUEST, name][0].entry.get("destructive", False)
        return Command(self._fields(Role.REQUEST, name), reply, destructive)

    def _plain_error(self, shape: Shape) -> Message:
        fields = free_fields(self._fields(Role.ERROR, shape.name))
        return Message(Role.ERROR, shape.name, {f.name: f.plain() for f in fields if f.name != self.sequence})

    def _place(self, message: Message, name: str) -> Place:
        field = whole_field(self._shapes[Role(message.role), message.name][-1], name)
        if field is None:
            return Place()
        bits = [1 << bit for bit in range(int(field.high).bit_length())]
        values = [value for value in (*field.edges(), *bits) if field.accepts(value)]
        messages = (replace(message, fields={**message.fields, name: value}) for value in values)
        return Place.between([self.encode(each) for each in messages])

    def _echo_place(self, error: Shape) -> Place:
        return self._place(self._plain_error(error), error.entry["echoes"])

    def _request_place(self, name: str) -> Place:
        """Where all requests have that field, if they agree."""
        places = {self._place(self.request(each), name) for each in self.requests}
        return places.pop() if len(places) == 1 else Place()

    def stored(self) -> dict[str, str]:
        return {"name": self.name, "description": self.description}

    # From bytes to messages.

    def parse(self, payload: bytes, direction: Direction) -> Message:
        if isinstance(payload, MultiFrame):
            for name in self._of_several:
                if (values := self._gathered(name, payload)) is not None:
                    return self._message(Role.REPLY, name, values)
        try:
            fits = self._fits(payload, self._indexes[direction].find(payload))
        except ValueError:
            if self.partial:
                raise
            fits = self._fits(payload, self._by_direction[direction])  # to say which message it nearly is
        shape, values = fits[0]
        # Many requests may share one acknowledgement, whose bytes then do not say which it answers.
        size = shape.layout.literal_size
        is_shared = shape.role is Role.REPLY and any(
            other.role is Role.REPLY and other.layout.literal_size == size for other, _ in fits[1:]
        )
        return self._message(shape.role, "" if is_shared else shape.name, values)

    def read(self, payload: bytes, direction: Direction) -> Message | None:
        return self._read_kept(payload, direction)

    @cached_property
    def _read_kept(self) -> Callable[[bytes, Direction], Message | None]:
        """The filter, the rig and the grammar each read the same payload, and a ping is read all the time."""
        return remembered(super().read)

    def _fits(self, payload: bytes, shapes: Iterable[Shape]) -> list[Fit]:
        """The shapes that a payload has, the likeliest first. Raises `ValueError` if there is none."""
        fits, problem = [], ""
        for shape in shapes:
            if payload.startswith(shape.layout.start):
                try:
                    fits.append((shape, shape.layout.parse(payload)))
                except ValueError as error:
                    if not problem and (shape.layout.start or _starts_like(shape, payload)):
                        role = " reply" if shape.role is Role.REPLY else ""
                        problem = f"it starts like {shape.name}{role}, but {error}"
        if not fits:
            raise ValueError(problem or "not in the description")
        if len(fits) > 1:  # ranges can tell two requests apart, as they do a device's registers
            fits.sort(key=lambda fit: outside(fit[0].layout.fields, fit[1]) is not None)
        return fits

    def _gathered(self, name: str, payload: bytes) -> dict[str, Any] | None:
        """The values of all the frames of the reply to `name`; None if `payload` is not that reply.

        If the description is `partial`, frames that it does not list may stand among them.
        """
        frames, values = list(frames_of(payload)), dict[str, Any]()
        for shape in reversed(self._shapes[Role.REPLY, name]):
            while True:
                if not frames:
                    return None
                try:
                    values = shape.layout.parse(frames.pop()) | values
                    break
                except ValueError:
                    if not (self.partial and shape.is_part):
                        return None
        return None if frames and not self.partial else values

    def _message(self, role: Role, name: str, values: Mapping[str, Any]) -> Message:
        number = values.get(self.sequence)
        # A device that counts does not know the id of what it refuses.
        if number is None or role is Role.EVENT or (role is Role.ERROR and self._is_counted):
            return Message(role, name, values)
        if self._reply_adds and role is not Role.REQUEST:
            number = (number - self._reply_adds) % self.ids
        return Message(role, name, values, number)

    def answer(self, request: Message, payload: bytes) -> Message | None:
        for fit in self._answering_kept(payload, request.name):
            if message := self._answer(request, payload, *fit):
                return message
        return None

    @cached_property
    def _answering_kept(self) -> Callable[[bytes, str], list[Fit]]:
        return remembered(self._answering)

    def _answering(self, payload: bytes, name: str) -> list[Fit]:
        """The shapes in which a payload may answer a request of that name, the likeliest first."""
        shapes = [
            shape
            for shape in self._by_direction[Direction.TO_HOST]
            if shape.role is not Role.REPLY or (shape.name == name and not shape.is_part)
        ]
        try:
            fits = self._fits(payload, shapes)
        except ValueError:
            return []
        if self._is_counted:  # the acknowledgement is tried before a refusal with the same bytes
            fits.sort(key=lambda fit: fit[0].role is Role.ERROR)
            return fits
        return fits[:1]

    def _answer(
        self, request: Message, payload: bytes, shape: Shape, values: dict[str, Any]
    ) -> Message | None:
        if shape.role is Role.REPLY and (isinstance(payload, MultiFrame) or shape.name in self._of_several):
            if (gathered := self._gathered(shape.name, payload)) is None:
                return None
            values = gathered
        message = self._message(shape.role, shape.name, values)
        if shape.role is Role.EVENT or (None not in (message.id, request.id) and message.id != request.id):
            return None
        if self.address:
            asked = request.fields.get(self.address.field, self.address.ours)
            if values.get(self.address.field, asked) != asked:
                return None
        if shape.role is Role.ERROR and (place := self._echoed.get(shape.name)):
            with suppress(UsageError):
                return message if place.copy(self.encode(request), payload) == payload else None
        return message

    def is_part(self, payload: bytes) -> bool:
        if self._of_several:
            with suppress(ValueError):
                return self._fits(payload, self._by_direction[Direction.TO_HOST])[0][0].is_part
        return False

    def part(self, request: Message, payload: bytes) -> Message | None:
        with suppress(ValueError):
            values = self._fits(payload, self._shapes.get((Role.REPLY, request.name), [])[:-1])[0][1]
            return self._message(Role.REPLY, request.name, values)
        return None

    def next_id(self, payload: bytes) -> int | None:
        message = self.read(payload, Direction.TO_HOST)
        if message is None or message.role is Role.EVENT or self.sequence not in message.fields:
            return None
        if message.role is Role.ERROR and not self._reply_adds:  # it may only repeat the wrong one
            return None
        return int(message.fields[self.sequence] - self._reply_adds + 1) % self.ids

    def is_unlisted(self, payload: bytes, direction: Direction) -> bool:
        if self.partial:
            # Only where the description knows a request to the last byte is another form of it a fault.
            shapes = self._by_direction[direction]
            known = (each for each in shapes if each.role in (Role.REQUEST, Role.REPLY))
            return not any(each.name in self.refuses and _starts_like(each, payload) for each in known)
        # With no [address], a station's number is among the fixed bytes of its messages.
        size = self.framing.address_size
        stations = {shapes[0].layout.start[:size] for shapes in self._shapes.values()}
        return all(stations) and size < len(payload) and payload[:size] not in stations

    # Addresses.

    @cached_property
    def _stations(self) -> tuple[Place, dict[bytes | None, int | None]]:
        """Where a payload has its address, and the bits there of our own and of the broadcast."""
        assert self.address
        field, name = self.address.field, next(iter(self.requests), None)
        place = self._request_place(field)
        known = [each for each in (self.address.ours, self.address.broadcast) if each is not None]
        if name is None or not place.mask:
            return place, {}
        return place, {place.read(self.encode(self.request(name, **{field: each}))): each for each in known}

    @cached_property
    def _replies_start_alike(self) -> bool:
        """Whether a device's messages have their address where requests do, as far as the ping's shows."""
        assert self.address
        return (
            self.has_ping and self._place(self.reply(self.ping(0)), self.address.field) == self._stations[0]
        )

    def _is_addressed(self, payload: bytes, direction: Direction, test: Callable[[int | None], bool]) -> bool:
        """Whether the payload has an address that passes `test`, to which None is an unknown station."""
        assert self.address
        place, known = self._stations
        if place.mask and (direction is Direction.TO_DEVICE or self._replies_start_alike):
            bits = place.read(payload)
            return bits is not None and test(known.get(bits))
        message = self.read(payload, direction)
        station = message.fields.get(self.address.field) if message else None
        return station is not None and test(station)

    def is_broadcast(self, payload: bytes, direction: Direction = Direction.TO_DEVICE) -> bool:
        if not self.address or (broadcast := self.address.broadcast) is None:
            return False
        return self._is_addressed(payload, direction, lambda station: station == broadcast)

    def is_for_another(self, payload: bytes, direction: Direction = Direction.TO_DEVICE) -> bool:
        if not self.address:
            return False
        known = self.address.ours, self.address.broadcast
        return self._is_addressed(payload, direction, lambda station: station is None or station not in known)

    # From messages to bytes.

    def request(self, name: str, serial: int = 0, /, **values: Any) -> Message:
        message = super().request(name, serial, **values)
        fields = dict(message.fields)
        if self.address:
            fields = {self.address.field: self.address.ours} | fields
        shapes = self._shapes.get((Role.REQUEST, name))
        if self.sequence and shapes and whole_field(shapes[0], self.sequence):
            fields[self.sequence] = values.get(self.sequence, message.id)
        return self._message(Role.REQUEST, name, fields)

    def refusal(self, payload: bytes) -> Message | None:
        is_listed = self.read(payload, Direction.TO_DEVICE) or self.guard.resembled(payload)
        meaning = INVALID if is_listed else UNLISTED
        fitting = [each for each in self.errors if self._meaning(each) == meaning]
        error = next(iter(fitting or self.errors), None)
        if error and (place := self._echoed.get(error.name)):
            layout = self._shapes[Role.ERROR, error.name][0].layout
            name = self._shapes[Role.ERROR, error.name][0].entry["echoes"]
            value = layout.parse(place.copy(payload, self.encode(error)))[name]
            return replace(error, fields={**error.fields, name: value})
        return error

    def _meaning(self, error: Message) -> str:
        return str(self._shapes[Role.ERROR, error.name][0].entry.get("means", INVALID))

    def build(self, message: Message) -> bytes:
        if (shapes := self._shapes.get((Role(message.role), message.name))) is None:
            raise UsageError(f"{self.name} has no {message.role} named {message.name!r}")
        try:
            return MultiFrame.of(
                [shape.layout.build(self._values(message, shape, shapes)) for shape in shapes]
            )
        except UsageError as error:
            raise UsageError(f"the {message.role} {message.name}: {error}") from None

    def _values(self, message: Message, shape: Shape, frames: Sequence[Shape]) -> dict[str, Any]:
        """Those of the message's values that are not of its other frames, with its id and its address."""
        values, own = dict(message.fields), {field.name for field in shape.layout.fields}
        if len(frames) > 1:
            elsewhere = {field.name for each in frames for field in each.layout.fields} - own
            values = {name: value for name, value in values.items() if name not in elsewhere}
        if self.sequence in own:
            number = message.id or 0
            if self._reply_adds and message.role is not Role.REQUEST:
                number = (number + self._reply_adds) % self.ids
            values.setdefault(self.sequence, number)
        if self.address and self.address.field in own:
            values.setdefault(self.address.field, self.address.ours)
        return values

    def marker(self, name: str) -> Marker:
        return self._shapes[Role.REQUEST, name][0].layout.marker

    def fields(self, payload: bytes, direction: Direction) -> dict[str, int]:
        starts: dict[str, int] = {}
        with suppress(ValueError):
            self._fits(payload, self._by_direction[direction])[0][0].layout.parse(payload, starts)
        return starts or super().fields(payload, direction)


def _starts_like(shape: Shape, payload: bytes) -> bool:
    marker = shape.layout.marker
    return shape.role is not Role.ERROR and bool(marker and marker_pattern(marker).match(payload))
