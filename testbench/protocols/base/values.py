"""Values for all the fields of a message or a structure, where some follow from others.

In `count:u16 size:u8=(count+7)/8 bits:bytes[size]`, `size` is computed, and `count` is the driver of `bits`.
A change can go either way: another count gives the data another length, and other data gives the count that
fits it. Whatever a caller states is kept though it disagrees, which is how a wrong count is sent.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from testbench.errors import UsageError
from testbench.protocols.base.fields import Field, disagreement, free_fields
from testbench.protocols.base.types.base import (
    LARGEST_PAYLOAD,
    UNFIT,
    Draws,
    Fault,
    FieldPath,
    FieldType,
    Fill,
)

Values = dict[str, Any]
Fields = Sequence[Field]


def _named(fields: Fields, name: str | int) -> Field:
    for field in fields:
        if field.name == name:
            return field
    raise KeyError(name)


def _are_independent(fields: Fields) -> bool:
    """Most messages have no field that hangs on another, and the fuzzer makes thousands of them a second."""
    return not any(field.formula or field.count or field.absent_with for field in fields)


def _length(fields: Fields, field: Field, values: Mapping[str, Any]) -> int | None:
    """How long `field` must be beside these values; None if they leave that open."""
    if not field.count:
        return None
    known = dict(values)
    for each in fields:
        if each.formula and each.name not in known:
            known[each.name] = each.formula.value(known)
    length = field.count.value(known)
    return None if length is None else min(max(length, 0), field.kind.limits[1])


def _driver_for(fields: Fields, field: Field, length: int) -> int:
    """The largest value of its driver with which `field` is at most this long, and valid if one is."""
    assert field.count
    if field.count.text == field.driver:
        return length
    driver = _named(fields, field.driver)
    low, high = 0, driver.kind.limits[1]
    if _length(fields, field, {driver.name: driver.high}) == length:
        return int(driver.high)
    while low < high:
        middle = (low + high + 1) // 2
        if (_length(fields, field, {driver.name: middle}) or 0) <= length:
            low = middle
        else:
            high = middle - 1
    return low


def completed(fields: Fields, given: Mapping[str, Any]) -> Values:
    """`given`, and the counts and computed fields that follow from it."""
    values = dict(given)
    for field in fields:
        if field.driver and field.driver not in values and values.get(field.name) is not None:
            with suppress(*UNFIT):  # writing the value names that mistake
                values[field.driver] = _driver_for(fields, field, field.sized.length_of(values[field.name]))
    for field in fields:
        if field.formula and field.name not in values and (value := field.formula.value(values)) is not None:
            values[field.name] = value
    return values


def with_plain(fields: Fields, given: Mapping[str, Any], request: Mapping[str, Any] | None = None) -> Values:
    """`given`, and plain values that agree with it for the other fields that a sender chooses.

    A key of `given` may be a path, such as `points[0].raw`. A reply's lengths may follow from its `request`.

    Raises:
        UsageError: A path leads nowhere.
    """
    if _are_independent(fields):
        values = {f.name: given[f.name] if f.name in given else f.kind.plain() for f in fields}
        if given.keys() <= values.keys():
            return values
    paths = {key: value for key, value in given.items() if "." in key or "[" in key}
    stated = {key: value for key, value in given.items() if key not in paths}
    known = completed(fields, {**(request or {}), **stated})
    absent = {name for field in fields if stated.get(field.name, 0) is None for name in field.absent_with}
    values = {}
    for field in free_fields(fields):
        if field.name in known:
            values[field.name] = known[field.name]
        elif field.name in absent:
            values[field.name] = None
        elif (length := _length(fields, field, known | values)) is None:
            values[field.name] = field.plain()
        else:
            values[field.name] = field.sized.resized(field.plain(), length)
    values |= stated
    for key, value in paths.items():
        try:
            values = changed(fields, values, FieldPath.parse(key), value)
        except LookupError:
            raise UsageError(f"there is no field {key}") from None
    return values


def changed(fields: Fields, values: Mapping[str, Any], path: FieldPath, new: Any) -> Values:
    """`values` with `new` at `path`, and with all that follows from it mended. Raises `LookupError`."""
    target = _named(fields, path[0])
    old = values.get(target.name)
    new = target.kind.put(target.plain() if old is None else old, path.rest, new)
    if _are_independent(fields):
        return {**values, target.name: new}
    derived = {field.name for field in fields} - {field.name for field in free_fields(fields)}
    dropped = {*derived, target.driver, *(target.absent_with if new is None else ())}
    if new is not None:
        dropped |= {f.name for f in fields if values.get(f.name) is None and target.name in f.absent_with}
    kept = {name: value for name, value in values.items() if name not in dropped} | {target.name: new}
    if old is not None and new is not None and target.driver in values and len(old) == len(new):
        kept[target.driver] = values[target.driver]  # several counts can give one length
    known = completed(fields, completed(fields, {target.name: new}) | kept)
    for field in fields:
        if field.count and field is not target and kept.get(field.name) is not None:
            length = _length(fields, field, known)
            if length is not None and length != field.sized.length_of(kept[field.name]):
                kept[field.name] = field.sized.resized(kept[field.name], length)
    return with_plain(fields, kept)


def drawn(fields: Fields, source: Draws, room: int) -> Values:
    """Valid values for the fields that a sender chooses, in about `room` bytes more than the plain ones."""
    free = free_fields(fields)
    room = max(room, 0) // max(1, sum(field.kind.size is None for field in free))
    values: Values = {}
    absent: set[str] = set()
    for field in fields:
        if field.formula:
            continue
        driven = next((each for each in fields if each.driver == field.name), None)
        if field.absent_with[:1] == (field.name,) and source.chance(0.3):
            absent.update(field.absent_with)
        if field.name in absent:
            values[field.name] = None
        elif driven:
            most = _driver_for(fields, driven, driven.low + room // driven.sized.unit)
            least = max(field.low, 0)
            values[field.name] = source.length(least, max(least, min(field.high, most)))
        elif (length := _length(fields, field, values)) is not None:
            values[field.name] = field.sized.draw_length(source, length)
        else:
            values[field.name] = field.kind.draw(source, room)
    return {field.name: values[field.name] for field in free}


def invalid(fields: Fields, fill: Fill, room: int) -> Iterator[Values]:
    """Values of which one is wrong. A count leaves its range with its data, and then apart from it."""
    free, plain = free_fields(fields), with_plain(fields, {})
    for field in free:
        for value in field.kind.outside(fill, room):
            with suppress(*UNFIT):
                if may_fit(fields, values := changed(fields, plain, FieldPath([field.name]), value), room):
                    yield values
    whole = completed(fields, plain)
    for field in fields:
        is_driver = any(each.driver == field.name for each in fields)
        if (is_driver or field.formula) and isinstance(right := whole.get(field.name), int):
            for value in dict.fromkeys([right + 1, field.high + 1, *field.kind.limits]):
                if value != right:
                    yield whole | {field.name: value}
                    with suppress(*UNFIT):  # its data agrees with it, but the other counts do not
                        if may_fit(fields, values := miscounted(fields, whole, field, value), room):
                            yield values


def miscounted(fields: Fields, values: Mapping[str, Any], count: Field, value: int) -> Values:
    """`values` with another value for a count. Only the data that it counts itself follows it."""
    result = {**values, count.name: value}
    for field in fields:
        if field.count and count.name in field.count.names and result.get(field.name) is not None:
            length = _length(fields, field, result) or 0
            result[field.name] = field.sized.resized(result[field.name], min(length, LARGEST_PAYLOAD >> 4))
    return result


def may_fit(fields: Fields, values: Mapping[str, Any], room: int) -> bool:
    """False if its counted data alone is too large, which is quicker to see than to encode."""
    data = (field for field in fields if field.count and values.get(field.name) is not None)
    return sum(len(values[field.name]) * field.sized.unit for field in data) <= room


def first_fault(fields: Fields, values: Mapping[str, Any], request: Mapping[str, Any]) -> Fault | None:
    """The first value of a reply that breaks what is stated of it."""
    known = {**request, **values}
    for field in fields:
        value = values.get(field.name)
        if value is not None and (fault := disagreement(field, known) or field.kind.fault(value)):
            return fault.under(field.name)
    return None


def leaves(fields: Fields, values: Mapping[str, Any]) -> Iterator[tuple[FieldPath, FieldType]]:
    """Each value that a sender chooses, at any depth."""
    for field in free_fields(fields):
        if field.name in values:
            yield FieldPath([field.name]), field.kind
            if values[field.name] is not None:
                yield from ((p.under(field.name), kind) for p, kind in field.kind.leaves(values[field.name]))


def nested_fields(fields: Fields) -> Iterator[Field]:
    """The fields that a sender chooses, and by their paths those inside them. An array gives one item."""
    for field in free_fields(fields):
        yield field
        value = field.plain()
        if field.is_data:
            value = field.sized.resized(value, min(field.high, 1))
        for path, kind in field.kind.leaves(value):
            if not any(isinstance(step, int) and step for step in path):
                yield Field(str(path.under(field.name)), kind)


def type_at(fields: Fields, path: FieldPath) -> FieldType:
    """Raises `LookupError` if the path leads nowhere."""
    kind = _named(fields, path[0]).kind
    for step in path.rest:
        kind = kind.inner(step)
    return kind
