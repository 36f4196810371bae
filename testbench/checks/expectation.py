"""What a device may answer to one frame, and what follows from its answer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple


class Forbidden(Exception):
    """A request that must not be sent: it could harm the device, or nobody knows what may answer it."""


class Unsafe(Forbidden):
    """A request that goes only to a disposable device, or with `--unsafe`."""


class Destructive(Forbidden):
    """Bytes that could be read as a request which the protocol calls destructive. No flag sends them."""


class Refusal(NamedTuple):
    """How a protocol's device declines a request."""

    text: str  # such as "an Exception"
    matches: Callable[[Any], bool]


@dataclass(frozen=True, slots=True)
class Expectation:
    """A reply is whatever the rig's `read_reply` makes of a payload."""

    topic: str  # the kind of input, which tells one cause of failure from another
    clause: int
    text: str
    accepts: Callable[[Any], bool]  # whether a reply is of the right kind
    apply: Callable[[Any], str | None] = lambda reply: None  # follow an accepted reply; or say what is wrong
    optional: bool = False  # the device may also stay silent
    unsafe: bool = False  # the request could harm real hardware
    # Replies that may follow the first, in any number.
    allows_more: Callable[[Any], bool] = lambda reply: False
    unknown: bool = False  # nothing says what the frame does, so not even a damaged reply is a fault

    def or_refusal(self, refusal: Refusal, optional: bool = False) -> "Expectation":
        """The device may also decline, and then nothing changes."""
        return replace(
            self,
            text=self.text + (f", {refusal.text} or no reply" if optional else f", or {refusal.text}"),
            accepts=lambda reply: refusal.matches(reply) or self.accepts(reply),
            apply=lambda reply: None if refusal.matches(reply) else self.apply(reply),
            optional=optional,
        )


def silence(topic: str, clause: int) -> Expectation:
    return Expectation(topic, clause, "no reply", lambda reply: False, optional=True)


def anything(topic: str, clause: int) -> Expectation:
    def any_reply(reply: Any) -> bool:
        return True

    text = "any replies or none"
    return Expectation(topic, clause, text, any_reply, optional=True, allows_more=any_reply, unknown=True)


def refusal_or_silence(refusal: Refusal, topic: str, clause: int) -> Expectation:
    return Expectation(topic, clause, f"{refusal.text} or no reply", refusal.matches, optional=True)
