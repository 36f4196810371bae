"""`testbench call` for a `MessageProtocol`."""

from collections.abc import Sequence
from typing import Any

from testbench.errors import UsageError
from testbench.protocols.base.client import MessageClient
from testbench.protocols.base.fields import Field
from testbench.protocols.base.showing import in_full
from testbench.text import printable


def _values(name: str, fields: Sequence[Field], arguments: Sequence[str]) -> dict[str, Any]:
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


def call(
    client: MessageClient, name: str, arguments: Sequence[str], fields: Sequence[Field] = ()
) -> list[str]:
    """Each argument is `FIELD=VALUE`, and so is each line of the result. `fields` replace the request's."""
    reply = client.call(name, **_values(name, fields or client.command(name).send, arguments))
    return [printable(f"{key}={in_full(value)}") for key, value in (vars(reply) if reply else {}).items()]
