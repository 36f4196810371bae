"""The checks that suit a framing."""

from testbench.checks.check import Check
from testbench.protocols.smp.checks import capacity, damage, differences, payloads, raw, replies

_OF_ANY = [*replies.REQUIRED, *replies.SENSIBLE, *capacity.CHECKS, *payloads.CHECKS, *differences.OF_MESSAGES]
_OF_LINES = [*replies.OF_LINES, *capacity.OF_LINES, *damage.CHECKS, *differences.OF_LINES]


def _gentlest_first(checks: list[Check]) -> list[Check]:
    return sorted(checks, key=lambda check: (check.risk, check.clause))


OF_CONSOLE = _gentlest_first([*_OF_ANY, *_OF_LINES])
OF_RAW_UART = _gentlest_first([*_OF_ANY, *raw.OF_BUFFER, *raw.CHECKS])
