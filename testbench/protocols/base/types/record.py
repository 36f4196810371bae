"""The type whose value is a dict of fields."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from testbench.protocols.base import values
from testbench.protocols.base.fields import Field, free_fields, outside
from testbench.protocols.base.types.base import HERE, Draws, Fault, FieldPath, FieldType, Fill
from testbench.protocols.base.types.data import from_json


class Record(FieldType):
    """What its fields may hold. A subclass says what their bytes are."""

    fields: tuple[Field, ...]

    def plain(self) -> Any:
        return values.with_plain(self.fields, {})

    def from_byte(self, byte: int) -> Any:
        drivers = {field.driver for field in self.fields}
        chosen = (field for field in free_fields(self.fields) if field.name not in drivers)
        return values.with_plain(self.fields, {f.name: f.kind.from_byte(byte) for f in chosen if not f.count})

    def accepts(self, value: Any) -> bool:
        return isinstance(value, Mapping) and outside(self.fields, value) is None

    def fault(self, value: Any) -> Fault | None:
        return values.first_fault(self.fields, value, {})

    def can_hold(self, sent: FieldType) -> bool:
        if not isinstance(sent, Record) or [f.name for f in sent.fields] != [f.name for f in self.fields]:
            return False
        return all(own.kind.can_hold(other.kind) for own, other in zip(self.fields, sent.fields, strict=True))

    def draw(self, source: Draws, room: int) -> Any:
        return values.drawn(self.fields, source, room)

    def outside(self, fill: Fill, room: int) -> list[Any]:
        return list(values.invalid(self.fields, fill, room))

    def leaves(self, value: Any) -> Iterator[tuple[FieldPath, FieldType]]:
        return values.leaves(self.fields, value)

    def inner(self, step: str | int) -> FieldType:
        return values.type_at(self.fields, HERE.under(step))

    def put(self, value: Any, path: FieldPath, new: Any) -> Any:
        return values.changed(self.fields, value, path, new) if path else new

    def from_text(self, text: str) -> Any:
        try:
            return {name: from_json(self.inner(name), each) for name, each in json.loads(text).items()}
        except (AttributeError, LookupError, RecursionError, json.JSONDecodeError):
            names = ", ".join(field.name for field in self.fields)
            raise ValueError(f"expected a JSON object with the keys {names}") from None
