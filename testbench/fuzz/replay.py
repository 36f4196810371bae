"""Runs a finding again."""

from dataclasses import replace

from testbench.checks.expectation import Unsafe
from testbench.checks.failure import Failure
from testbench.checks.rig import DEFAULT_TIMEOUT, Rig
from testbench.errors import UsageError
from testbench.fuzz.case import Case, is_timed
from testbench.fuzz.case_runner import CaseResult, CaseRunner
from testbench.fuzz.findings import Finding
from testbench.fuzz.grammar import Lacking
from testbench.fuzz.guided.timing import every_placement, play_fairly, untimed
from testbench.fuzz.protocol import FuzzProtocol
from testbench.fuzz.race import Race
from testbench.links.base import Link, protocol_of, start_afresh
from testbench.trace.taps import LoggingLink
from testbench.wire.protocol import BUFFER


class NotReplayed(UsageError):
    """This target cannot be put through the whole finding, so the bug may or may not be there."""


def replay(
    finding: Finding,
    link: Link,
    timeout: float = DEFAULT_TIMEOUT,
    unsafe: bool = False,
    against: Link | None = None,
) -> Failure | None:
    """The failure, or None if the whole finding ran and held. Raises `NotReplayed` if neither is so.

    A disposable device is reset first, as it was when it failed.
    """
    if finding.compared and against is None:
        raise NotReplayed("this finding is a difference between two targets: name the second with --against")
    if finding.budgets and not link.emulator:
        raise NotReplayed(
            f"this finding is over a budget, which only the emulator can measure. {link.traits.name} is not"
            " emulated: give --target a firmware file"
        )
    if is_timed(finding.case):
        unlogged = link.inner if isinstance(link, LoggingLink) else link
        finding = replace(finding, case=_with_failing_timing(finding, unlogged, timeout))
    protocol, runners = protocol_of(link), []
    grammar = FuzzProtocol.of(protocol).grammar()
    for each in filter(None, (link, against)):
        if each.traits.disposable:
            start_afresh(each)
        runners.append(CaseRunner(each, timeout, unsafe, finding.may_call))
        for name in finding.may_call:  # without it the case would pass, having called nothing
            if any(grammar.mentions(action.packet or b"", name) for action in finding.case):
                try:
                    runners[-1].require(name)
                except UsageError as lack:
                    raise NotReplayed(str(lack)) from None
        if each.traits.disposable and not runners[-1].fresh:
            runners[-1].prepare(afresh=True)
    runners[0].rig.meter.hold_to(finding.budgets)
    verdict = (grammar.pair(*runners) if against else runners[0]).play(finding.case)
    failure = verdict.failure
    if failure and (failure.clause == finding.clause or not protocol.is_advisory(failure.clause)):
        return failure
    _require_sent(finding, verdict, link.traits.name)
    if doubt := runners[0].sender.doubt():
        raise NotReplayed(doubt)
    _require_same_fit(finding, runners[0].rig)
    return None


def _with_failing_timing(finding: Finding, link: Link, timeout: float) -> Case:
    """The case with an interrupt where it makes this build fail, or with none if there is no such place.

    A timing counts instructions, so in another build it points elsewhere, and to pass there proves nothing.
    """
    if not link.emulator:
        raise NotReplayed(
            f"this finding places an interrupt, which only the emulator can do. {link.traits.name} is not"
            " emulated: give --target a firmware file"
        )
    start_afresh(link)
    runner, plain = CaseRunner(link, timeout, may_call=finding.may_call), untimed(finding.case)
    if isinstance(play_fairly(runner, finding.case).failure, Race):
        return finding.case
    if runner.play(plain).failure:
        return plain
    if not (cases := every_placement(runner, plain)):
        raise NotReplayed(f"this finding places an interrupt, and {link.traits.name} takes none at that time")
    return next((case for case in cases if play_fairly(runner, case).failure), plain)


def _require_sent(finding: Finding, verdict: CaseResult, target: str) -> None:
    says = FuzzProtocol.of(finding.protocol).grammar().says
    for at, reason in verdict.unsent.items():
        if isinstance(reason, Unsafe):
            raise NotReplayed(f"this finding needs --unsafe on {target}, for: {says(finding.case[at])}")
    if verdict.unsent:
        at = min(verdict.unsent)
        problem = f"request {at + 1} was not sent, since {verdict.unsent[at]}: {says(finding.case[at])}"
        if isinstance(verdict.unsent[at], Lacking):
            problem += (
                ". Use a build with as much memory, and the same functions, as the one that it was found on"
            )
        raise NotReplayed(problem)
    if verdict.failure:
        raise NotReplayed(
            f"{target} broke clause {verdict.failure.clause} first, at request {verdict.played}"
        )
    if verdict.played < len(finding.case):
        raise NotReplayed(
            f"the two targets cannot be compared after request {verdict.played}; give them the same memory"
        )


def _require_same_fit(finding: Finding, rig: Rig) -> None:
    """A request that fits one device's buffer and overflows another's does not test the same code."""
    buffer = rig.capacity.promised
    for number, action in enumerate(finding.case, 1):
        if action.packet is None or action.stretch is not None:
            continue
        size = rig.protocol.header_size + len(action.packet)
        if finding.buffer:
            same = (size <= buffer) == (size <= finding.buffer)
        else:  # an older file, which tells only whether an overflow had a part in it
            same = size <= buffer or finding.clause == BUFFER or "too-large" in finding.cause
        if not same:
            wanted = f"{finding.buffer:,}" if finding.buffer else f"at least {size:,}"
            raise NotReplayed(
                f"request {number} has {size:,} bytes, and {rig.link.traits.name} has a buffer of {buffer:,}."
                f" Use a build with a buffer of {wanted}"
            )
