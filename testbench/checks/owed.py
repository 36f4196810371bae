"""One debt of a device: which replies pay it, and what follows from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from testbench.protocol.describe import describe
from testbench.protocol.packets import Code, Packet, Raised, Request, is_reply_to

STRICT = 6  # the clause on wild addresses and handles


class Forbidden(Exception):
    """A request that must not be sent: it could halt or harm the device, or nobody knows what it is owed."""


class Unsafe(Forbidden):
    def __init__(self) -> None:
        super().__init__("it names an address or a handle that the device did not give out")


@dataclass(frozen=True, slots=True)
class Owed:
    topic: str  # the kind of input, which tells one cause of failure from another
    clause: int
    text: str
    accepts: Callable[[Packet], bool]  # whether a reply is of the right kind
    settle: Callable[[Any], str | None] = lambda reply: None  # follow an accepted reply; or say what is wrong
    optional: bool = False
    wild: bool = False  # it names an address or a handle that the device did not give out

    def or_refusal(self, optional: bool = False) -> "Owed":
        """The device may also decline, and then nothing changes."""
        return replace(
            self,
            text=self.text + (", an Exception or no reply" if optional else ", or an Exception"),
            accepts=lambda reply: is_raised(reply) or self.accepts(reply),
            settle=lambda reply: None if is_raised(reply) else self.settle(reply),
            optional=optional,
        )


def is_raised(reply: Packet) -> bool:
    return type(reply) is Raised


def silence(topic: str, clause: int) -> Owed:
    return Owed(topic, clause, "no reply", lambda reply: False, optional=True)


def refusal_or_silence(topic: str, clause: int) -> Owed:
    return Owed(topic, clause, "an Exception or no reply", is_raised, optional=True)


def topic_of(code: int | None) -> str:
    if code in (Code.DevAllocData, Code.DevAllocDataWithScope):
        return "allocation"
    return Code(code).name if code and 0 < code <= max(Code) else "unknown code"


def strict_refusal(request: Request) -> Owed:
    return Owed(f"wild {topic_of(request.code)}", STRICT, "an Exception", is_raised, wild=True)


def serving(
    request: Request, text: str, settle: Callable[[Any], str | None] = lambda reply: None, clause: int = 1
) -> Owed:
    return Owed(
        topic_of(request.code), clause, text, lambda r: not is_raised(r) and is_reply_to(request, r), settle
    )


def exactly(
    request: Request, reply: Packet, settle: Callable[[Any], str | None] = lambda reply: None
) -> Owed:
    return Owed(topic_of(request.code), 1, describe(reply), lambda seen: seen == reply, settle)
