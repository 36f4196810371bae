"""Tells one bug from another."""

import re
from collections.abc import Collection
from pathlib import PureWindowsPath
from typing import NamedTuple

from testbench.checks.failure import Failure, Symptom
from testbench.errors import StopKind
from testbench.wire.protocol import SERVED

# These match whole names, in lower case and with `_` between words. Many different bugs end up in
# `Error_Handler`, so its caller says more; but `set_speed_handler` and `clear_fault` are one bug's place.
_SYSTEM = "(?:(?:z|k|arch|arm|riscv|sys|system|nvic|hal|app|board|cpu|soft|fatal|error|default|unhandled)_)*"
_ROLE = "(?:_(?:handler|entry|func|fail|failed|failure|called|hook|error|fault|post_action|internal))*"
# A parser that reports an invalid request through a function that never returns has one bug, not one for
# each check. A failed assertion is different: its caller was wrong to assume.
_THROW = re.compile(r"(?:\w+_)?(?:throw|(?:throw|raise|report|fatal|parse)_?(?:error|exception))|raise")
_COMMON_END = re.compile(
    "|".join(
        [
            rf"{_SYSTEM}(?:abort|exit|halt|trap|fatal|error|default|(?:hard|bus|usage)?_?fault|mem_manage){_ROLE}",
            rf"{_SYSTEM}(?:system_?reset|soft_reset|reset_system|restart|reboot){_ROLE}",
            rf"(?:\w+_)?(?:assert|assertion|panic|throw|throw_\w*(?:error|exception)|platform_abort){_ROLE}",
            r"(?:\w+_)?(?:panicking_\w+|stack_chk_fail)|panic_\w+|rust_begin_unwind",
            r"(?:aeabi_|asan_)?(?:mem(?:cpy|move|set|clr|cmp)[48]?|str(?:n?len|n?cmp|[nl]?cpy|[nl]?cat))(?:_chk)?",
        ]
    )
)


def _words(function: str) -> str:
    """`HardFault_Handler` as `hard_fault_handler`, without C++'s arguments or a clone's suffix."""
    name = re.split(r"[.(<]", function.replace("(anonymous namespace)", ""))[0]
    return "_".join(re.findall(r"[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z0-9]+", name)).lower()


def site(failure: Failure) -> str:
    """What went wrong, and where if that is known. It stays the same while a case is shrunk."""
    stop, evidence = failure.evidence.stop, failure.evidence
    if failure.culprit:
        return failure.culprit
    if stop is None or not (stop.halted or stop.restarted):
        return "damaged reply" if evidence.dropped or evidence.partial else failure.symptom
    if stop.kind == StopKind.EXIT:
        return stop.summary
    names = [place.function for place in stop.chain if place.function]
    # A smashed stack crashes in many ways, so a crash's kind is left out.
    what = stop.kind if stop.restarted else "crash" if stop.crashed else "spin"
    if failure.clause != SERVED and names and not stop.crashed and _THROW.fullmatch(_words(names[0])):
        return f"{what} in {names[0]}"
    telling = next((name for name in names if not _COMMON_END.fullmatch(_words(name))), None)
    return f"{what} in {telling}" if telling else f"{what} with no known caller"


def is_located(failure: Failure) -> bool:
    """A main loop that aborts at any error does not say which it was, nor does firmware with no symbols."""
    stop = failure.evidence.stop
    has_names = stop is not None and any(place.function for place in stop.chain)
    return site(failure) in (failure.culprit, "damaged reply") or (
        has_names and not site(failure).endswith(" in main")
    )


def cause(failure: Failure, setting: Collection[str]) -> str:
    """For a shrunk case, a name that is the same for one bug: its site, or else what it took to show it."""
    if is_located(failure):
        return site(failure)
    topics = list(dict.fromkeys(step.topic for step in failure.steps))
    telling = [topic for topic in topics if topic not in setting]
    if failure.symptom is Symptom.DIFFERS:
        telling = telling[-1:]
    # A stale or overrun buffer shows as a wrong reply one time, and as silence the next.
    what = (
        "differs"
        if failure.symptom is Symptom.DIFFERS
        else site(failure)
        if failure.evidence.stop
        else "fault"
    )
    return f"{what} after {', '.join(telling or sorted(topics))}"


class Identity(NamedTuple):
    """Tells one bug from another more finely than a cause does, but only within one build."""

    cause: str
    place: str  # such as "at node.c:41"; empty if one bug may show at many


def place(failure: Failure) -> str:
    """Where in the function of its site the firmware crashed, or called one that does not return."""
    stop = failure.evidence.stop
    if stop is None or failure.culprit or not is_located(failure):
        return ""
    for depth, call in enumerate(stop.chain):
        # A loop is caught at any of its lines.
        if site(failure).endswith(f" in {call.function}") and (stop.crashed or depth):
            if call.file and call.line:
                return f"at {PureWindowsPath(call.file).name}:{call.line}"
            return f"at {call.address:#010x}"
        if call.function and not _COMMON_END.fullmatch(_words(call.function)):
            break
    return ""


def identity(failure: Failure, setting: Collection[str]) -> Identity:
    return Identity(cause(failure, setting), place(failure))


def likeness(failure: Failure, setting: Collection[str]) -> tuple[str, ...]:
    """Of a case that is not shrunk yet: failures that share this probably share their cause."""
    if is_located(failure):
        return (site(failure),)
    unusual = [step.topic for step in failure.steps if step.topic not in setting]
    return site(failure), *unusual[-1:], *(step.topic for step in failure.steps[-1:])
