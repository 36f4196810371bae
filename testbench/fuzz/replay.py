"""Runs a finding again."""

from testbench.checks.failure import Failure
from testbench.checks.owed import STRICT
from testbench.checks.rig import DEFAULT_TIMEOUT
from testbench.errors import UsageError
from testbench.fuzz.compare import Pair
from testbench.fuzz.findings import Finding
from testbench.fuzz.player import Player
from testbench.links.base import Link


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
    verdict = (Pair(*players) if against else players[0]).play(finding.case)
    failure = verdict.failure
    if failure and (failure.clause != STRICT or finding.clause == STRICT):
        return failure
    if verdict.withheld:
        raise UsageError(f"this finding needs --unsafe on {link.traits.name}, for: {verdict.withheld[0]}")
    return None
