"""Messages, and what a protocol says of each of its requests."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from testbench.protocols.base.fields import Field
from testbench.protocols.base.showing import show, show_fields
from testbench.protocols.base.syntax import parse_fields
from testbench.protocols.base.types.base import Fault
from testbench.protocols.base.values import completed, first_fault, with_plain
from testbench.text import printable

__all__ = ["Command", "Message", "Role", "show"]


class Role(StrEnum):
    REQUEST = "request"
    REPLY = "reply"
    ERROR = "error"  # may answer any request
    EVENT = "event"  # may come at any time


@dataclass(frozen=True)
class Message:
    """What a payload means.

    Attributes:
        role: `"request"`, `"reply"`, `"error"` or `"event"`.
        name: Which one it is. A reply has its request's name, or `""` if its bytes do not tell.
        fields: Its values, by name.
        id: The number that pairs a reply with its request; None if they are paired by order.

    Raises:
        ValueError: There is no such role.
    """

    role: str
    name: str
    fields: Mapping[str, Any] = field(default_factory=dict)
    id: int | None = None

    def __post_init__(self) -> None:
        if type(self.role) is not Role:
            object.__setattr__(self, "role", Role(self.role))

    def __str__(self) -> str:
        values = show_fields(self.fields)
        if self.role is Role.REQUEST:
            return printable(f"{self.name}({values})")
        title = f"{self.name} reply".strip() if self.role is Role.REPLY else f"{self.role} {self.name}"
        return printable(f"{title}({values})" if values else title)


class Command:
    """One kind of request, for `MessageProtocol.requests`.

    Args:
        send: Its fields, such as `"motor:u8[0..3] rpm:u16"`. They say what a value may be, not its bytes.
        reply: Its reply's fields; None if it is not answered. One that both name must come back equal.
        destructive: It is sent only when the user calls it.

    Raises:
        UsageError: A field is written wrongly.
    """

    def __init__(
        self,
        send: str | Iterable[Field] = "",
        reply: str | Iterable[Field] | None = "",
        destructive: bool = False,
    ) -> None:
        self.send = parse_fields(send)
        self.reply = None if reply is None else parse_fields(reply, self.send)
        self.destructive = destructive
        self.echoed = frozenset(f.name for f in self.send) & frozenset(f.name for f in self.reply or ())

    def reply_values(self, request: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """Return a reply's values: those `given`, or else those that the `request` settles, or plain ones."""
        fields, sent = self.reply or (), completed(self.send, request)
        values = with_plain(
            fields, {name: sent[name] for name in self.echoed if name in sent} | {**given}, sent
        )
        known = completed(fields, sent | values)
        return {
            field.name: known[field.name] for field in fields if field.formula and field.name in known
        } | values

    def reply_fault(self, request: Mapping[str, Any], reply: Mapping[str, Any]) -> Fault | None:
        """Return the first value of the `reply` to `request` that breaks its range or formula, or None."""
        own = [field for field in self.reply or () if field.name not in self.echoed]
        return first_fault(own, reply, completed(self.send, request))
