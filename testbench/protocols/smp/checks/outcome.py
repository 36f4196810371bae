"""What the checks share: words for what a device did with a probe."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby

from testbench.checks.failure import ContractViolation, Skip
from testbench.protocols.base.checks.probes import Probes
from testbench.protocols.base.message import Role
from testbench.protocols.smp.rig import SmpRig
from testbench.wire.frames import Direction

_ECHO_TOO_LONG = "no-memory", "reply-too-large", "invalid"  # for the reply's buffer, which may be smaller


def outcome(rig: SmpRig) -> str:
    """Of the latest probe."""
    replies = (rig.protocol.read(payload, Direction.TO_HOST) for payload in rig.answers)
    words = ("unreadable" if not r else r.name if r.role is Role.ERROR else "served" for r in replies)
    runs = [(word, len(list(run))) for word, run in groupby(words)]
    return (
        ", then ".join(word + (f" {times} times" if times > 1 else "") for word, times in runs) or "no reply"
    )


def is_as_usual(rig: SmpRig, name: str) -> bool:
    """Whether a reply of this name is the witness's, and not a refusal of the packet as too large."""
    if rig.witness is None:
        return name == "not-supported"
    return name == rig.witness or (rig.witness == "echo" and name in _ECHO_TOO_LONG)


def report(rig: SmpRig, probes: Mapping[str, Callable[[], object]]) -> str:
    """Make each probe, and say what came of it. Raises `Skip` if none may be sent."""
    sent, said = Probes(), []
    for label, probe in probes.items():
        with sent.one():
            probe()
            said.append(f"{label}: {outcome(rig)}")
            if not rig.transcript.exchanges[-1].follow_up:
                rig.send(rig.ping())
    return "; ".join(filter(None, [*said, sent.remark()]))


@contextmanager
def adding(text: str | Callable[[], str]) -> Iterator[None]:
    """A failure within it gets this after what happened."""
    try:
        yield
    except ContractViolation as violation:
        happened = violation.failure.happened + (text if isinstance(text, str) else text())
        raise ContractViolation(replace(violation.failure, happened=happened)) from None


def require_echo(rig: SmpRig) -> None:
    if rig.witness != "echo":
        raise Skip("the device has no echo")


def require_witness(rig: SmpRig) -> None:
    """An error may answer a damaged packet, so only a request that succeeds can show that one was run."""
    if rig.witness is None:
        raise Skip("the device has no echo, parameters or image list, so nothing shows what it has run")
