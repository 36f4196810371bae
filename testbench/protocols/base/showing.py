"""A field's value as text."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from testbench.errors import UsageError
from testbench.protocols.base.fields import Field
from testbench.text import printable, short_hex

_SHOWN = 24  # bytes of one value
_ITEMS = 8  # of one array


def show(value: Any) -> str:
    """For a log or a report: short, and safe to print."""
    if isinstance(value, bytes):
        return f"<{short_hex(value, _SHOWN)}>"
    if isinstance(value, Mapping):
        return f"{{{show_fields(value)}}}"
    if isinstance(value, list):
        rest = f", ... ({len(value):,} items)" if len(value) > _ITEMS else ""
        return f"[{', '.join(map(show, value[:_ITEMS]))}{rest}]"
    text = f'"{value}"' if isinstance(value, str) else str(value)
    if len(text) > 3 * _SHOWN:
        text = f"{text[: 2 * _SHOWN]}... ({len(str(value)):,} characters)"
    return printable(text)


def show_fields(values: Mapping[str, Any]) -> str:
    """Those that are absent are left out."""
    return ", ".join([f"{name}={show(value)}" for name, value in values.items() if value is not None])


def in_full(value: Any) -> str:
    """As `testbench call` prints a value, and reads it."""
    if isinstance(value, Mapping | list | tuple | bool | None):
        return json.dumps(value, default=in_full, skipkeys=True)
    return value.hex() if isinstance(value, bytes) else str(value)


def values_from_text(name: str, fields: Sequence[Field], arguments: Sequence[str]) -> dict[str, Any]:
    """For the request `name`, from arguments that are each `FIELD=VALUE`. Raises `UsageError`."""
    kinds, values = {field.name: field.kind for field in fields}, {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals or key not in kinds:
            usage = " ".join(f"{each}=VALUE" for each in kinds) or "no arguments"
            raise UsageError(f"{argument!r} is not a field's value; {name} takes {usage}")
        try:
            values[key] = kinds[key].from_text(text)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{argument}: {error}") from None
    return values
