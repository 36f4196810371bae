"""The fields of a message, and whether values keep to them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from testbench.protocols.base.expression import Expression
from testbench.protocols.base.types.base import HERE, LARGEST_PAYLOAD, Fault, FieldType
from testbench.protocols.base.types.data import Sized
from testbench.protocols.base.types.numbers import Whole

__all__ = ["LARGEST_PAYLOAD", "Field", "disagreement", "free_fields", "outside", "same"]


@dataclass(frozen=True)
class Field:
    """A name for a value of some type, and how that value hangs on others.

    Attributes:
        formula: What its value must be, if that follows from other fields.
        count: What its length must be, if that follows from other fields.
        driver: The one field of its own message that its length comes down to, if there is one.
        absent_with: If it is optional, the fields that must be None when it is, itself among them.
    """

    name: str
    kind: FieldType
    formula: Expression | None = None
    count: Expression | None = None
    driver: str = ""
    absent_with: tuple[str, ...] = ()

    @property
    def optional(self) -> bool:
        return bool(self.absent_with)

    @property
    def is_data(self) -> bool:
        """Whether it has a length: bytes, text or an array."""
        return isinstance(self.kind, Sized)

    @property
    def is_whole(self) -> bool:
        return isinstance(self.kind, Whole)

    @property
    def sized(self) -> Sized:
        assert isinstance(self.kind, Sized)
        return self.kind

    @property
    def low(self) -> Any:
        return self.kind.low

    @property
    def high(self) -> Any:
        return self.kind.high

    @property
    def bounded(self) -> bool:
        return self.kind.bounded

    def accepts(self, value: Any) -> bool:
        return self.optional if value is None else self.kind.accepts(value)

    def holding(self, data: bytes) -> Any:
        return self.sized.holding(data)

    def plain(self) -> Any:
        return self.kind.plain()

    def edges(self) -> list[Any]:
        return [*self.kind.edges(), None] if self.optional else self.kind.edges()


def free_fields(fields: Iterable[Field]) -> list[Field]:
    """Those that a sender chooses: all but the computed ones, and the counts of others."""
    fields = list(fields)
    counts = {field.count.text for field in fields if field.count}
    return [field for field in fields if field.name not in counts and not field.formula]


def disagreement(field: Field, values: Mapping[str, Any]) -> Fault | None:
    """Whether the field's value or length is not what `values` make it. What they lack is not judged."""
    if (value := values.get(field.name)) is None:
        return None
    if field.formula and (due := field.formula.value(values)) not in (None, value):
        return Fault(HERE, f"not {due}, as {field.formula.text} is" if field.formula.names else f"not {due}")
    if field.count and (due := field.count.value(values)) not in (
        None,
        length := field.sized.length_of(value),
    ):
        return Fault(HERE, f"{length:,} long, and {field.count.text} is {due:,}")
    return None


def outside(fields: Iterable[Field], values: Mapping[str, Any]) -> Field | None:
    """The first field whose value the device need not accept, by itself or beside the others."""
    for field in fields:
        if field.name in values:
            is_tied = field.formula or field.count
            if not field.accepts(values[field.name]) or (is_tied and disagreement(field, values)):
                return field
    return None


def same(one: Any, other: Any) -> bool:
    """Equality, by which a NaN that came back is the one that was sent."""
    if one == other:
        return True
    if isinstance(one, Mapping) and isinstance(other, Mapping):  # one may leave out what is worked out
        return all(same(one[name], other[name]) for name in one.keys() & other.keys())
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(same, one, other))
    return all(isinstance(each, float) and math.isnan(each) for each in (one, other))
