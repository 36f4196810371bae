"""`testbench call` for a `MessageProtocol`."""

from collections.abc import Sequence

from testbench.protocols.base.client import MessageClient
from testbench.protocols.base.fields import Field
from testbench.protocols.base.showing import in_full, values_from_text
from testbench.text import printable


def call(
    client: MessageClient, name: str, arguments: Sequence[str], fields: Sequence[Field] = ()
) -> list[str]:
    """Each argument is `FIELD=VALUE`, and so is each line of the result. `fields` replace the request's."""
    reply = client.call(name, **values_from_text(name, fields or client.command(name).send, arguments))
    return [printable(f"{key}={in_full(value)}") for key, value in (vars(reply) if reply else {}).items()]
