"""Runs a finding again."""

from testbench.checks.failure import Failure
from testbench.checks.owed import STRICT
from testbench.checks.rig import DEFAULT_TIMEOUT
from testbench.errors import UsageError
from testbench.fuzz.compare import Pair
from testbench.fuzz.findings import Finding
from testbench.fuzz.player import Player
from testbench.links.base import Link
from testbench.protocol.fields import write_str


def replay(
    finding: Finding,
    link: Link,
    timeout: float = DEFAULT_TIMEOUT,
    unsafe: bool = False,
    against: Link | None = None,
) -> Failure | None:
    """The failure, while the bug is there. A disposable device is reset first, as it was when it failed."""
    if finding.compared and against is None:
        raise UsageError("this finding is a difference between two targets: name the second with --against")
    players = []
    for each in filter(None, (link, against)):
        if each.traits.disposable:
            each.reset()
        players.append(Player(each, timeout, unsafe, finding.may_call))
        for name in finding.may_call:  # without it the case would pass, having called nothing
            if any(write_str(name) in (action.packet or b"") for action in finding.case):
                players[-1].require(name)
        if each.traits.disposable and not players[-1].fresh:
            players[-1].prepare(afresh=True)
    verdict = (Pair(*players) if against else players[0]).play(finding.case)
    failure = verdict.failure
    if failure and (failure.clause != STRICT or finding.clause == STRICT):
        return failure
    if verdict.withheld:
        raise UsageError(f"this finding needs --unsafe on {link.traits.name}, for: {verdict.withheld[0]}")
    return None
