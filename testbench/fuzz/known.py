"""Findings that a team has accepted, and what has become of them.

A stored line or address means nothing in another build. So each finding is replayed first, and what the
search has to match is where it fails in this build. One that does not fail here accepts nothing.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from testbench.checks.failure import Failure
from testbench.errors import Unsupported, UsageError
from testbench.fuzz.campaign import FuzzSettings
from testbench.fuzz.cause import Identity, identity
from testbench.fuzz.findings import Finding, finding_files, load_finding
from testbench.fuzz.fuzzer import Discovery
from testbench.fuzz.protocol import FuzzProtocol
from testbench.fuzz.replay import NotReplayed, replay
from testbench.wire.protocol import WireProtocol

# What a cause may hold of one build or run: a draft's prefix, an address, and the suffix of a clone.
_INCIDENTAL = re.compile(r"^unshrunk \S+ |0x[0-9a-f]+|\.(?:constprop|isra|part|cold|lto_priv|llvm)(?:\.\d+)?")


class Status(StrEnum):
    KNOWN = "known"
    GONE = "gone"
    NOT_REPLAYED = "not replayed"


@dataclass(frozen=True)
class KnownFinding:
    path: Path
    finding: Finding
    status: Status
    remark: str
    fails_as: Identity | None = None  # in this build
    instead: Discovery | None = None  # another failure that its case has met


def load_known(folder: Path, protocol: WireProtocol) -> dict[Path, Finding]:
    """Raises `UsageError` at a file that is no finding."""
    findings = {path: load_finding(path, protocol) for path in finding_files([folder])}
    for path, finding in findings.items():
        if not finding.cause:
            raise UsageError(f"--known takes findings, and {path} has no cause; is it from a corpus?")
    return findings


def replay_known(findings: Mapping[Path, Finding], settings: FuzzSettings) -> Iterator[KnownFinding]:
    if not findings:
        return
    with ExitStack() as stack:
        link = stack.enter_context(settings.target.open())
        against = stack.enter_context(settings.against.open()) if settings.against else None
        for path, finding in findings.items():
            second = against if finding.compared else None
            if finding.budgets and settings.plan.budgets:  # which may have been raised since
                finding = replace(finding, budgets=settings.plan.budgets)
            try:
                if finding.mocks and link.emulator and not settings.plan.mocks:
                    raise NotReplayed("it was found with mocks: give --mocks")
                failure = replay(finding, link, settings.timeout, settings.unsafe, second)
            except (NotReplayed, Unsupported) as reason:
                yield KnownFinding(path, finding, Status.NOT_REPLAYED, " ".join(str(reason).split()))
            else:
                yield _judge(path, finding, failure)


def _judge(path: Path, finding: Finding, failure: Failure | None) -> KnownFinding:
    if failure is None and not finding.confirmed:
        return KnownFinding(path, finding, Status.NOT_REPLAYED, "it passes, but was never seen to fail twice")
    if failure is None:
        return KnownFinding(path, finding, Status.GONE, "its case passes now, so its file can be deleted")
    now = identity(failure, FuzzProtocol.of(finding.protocol).grammar().setting)
    if _INCIDENTAL.sub("", now.cause) == _INCIDENTAL.sub("", finding.cause):
        return KnownFinding(path, finding, Status.KNOWN, f"it still fails {now.place}".strip(), now)
    other = Discovery(finding.failing_as(now.cause, failure), failure, cases=0)
    remark = f"its case now fails in another way: {now.cause}"
    return KnownFinding(path, finding, Status.NOT_REPLAYED, remark, now, other)
