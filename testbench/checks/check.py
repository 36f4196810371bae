"""What a check is."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from fnmatch import fnmatchcase
from typing import Any, Generic, TypeVar

from testbench.checks.rig import Rig
from testbench.errors import UsageError
from testbench.links.power_cuts import Plan


class Risk(IntEnum):
    """How likely a check is to wedge firmware. The gentlest go first, since a board may have no reset."""

    VALID = 0  # what any host sends
    UNUSUAL = 1  # valid, or harmless to most firmware
    DAMAGE = 2
    OVERFLOW = 3
    MALFORMED = 4
    WILD = 5


@dataclass(frozen=True)
class Effort:
    """What a property, or a check that cuts the power, needs beside the rig."""

    seed: int
    examples: int
    cuts: Plan = field(default_factory=Plan)


R = TypeVar("R", bound=Rig)

Body = Callable[[R], str | None]  # raises ContractViolation or Skip; may return a remark
Property = Callable[[R, Effort], None]


@dataclass(frozen=True)
class Check:
    name: str
    clause: int
    summary: str
    risk: Risk
    run: Callable[[Any, Effort], str | None]  # it takes its own protocol's rig
    buffers: float = 0  # its traffic, as so many full receive buffers
    traffic: int = 0  # and bytes beside those: in all, or for each example of a property
    generated: bool = False


class Checks(list[Check], Generic[R]):
    """A module's checks. A function's name and the first line of its docstring become the check's."""

    def __init__(self, clause: int) -> None:
        super().__init__()
        self._clause = clause

    def add(self, risk: Risk, buffers: float = 0, traffic: int = 1500) -> Callable[[Body[R]], Body[R]]:
        def register(body: Body[R]) -> Body[R]:
            name, summary = _titles(body)
            self.append(Check(name, self._clause, summary, risk, lambda rig, _: body(rig), buffers, traffic))
            return body

        return register

    def add_property(self, clause: int, risk: Risk, traffic: int) -> Callable[[Property[R]], Property[R]]:
        def register(body: Property[R]) -> Property[R]:
            name, summary = _titles(body)
            self.append(Check(name, clause, summary, risk, body, traffic=traffic, generated=True))
            return body

        return register


def _titles(body: Callable[..., object]) -> tuple[str, str]:
    return body.__name__.replace("_", "-"), (body.__doc__ or "").partition("\n")[0]


def named(checks: Sequence[Check], patterns: Iterable[str]) -> set[str]:
    """The checks that names or wildcards stand for. One that stands for none is a typing error."""
    names: set[str] = set()
    for pattern in patterns:
        matches = {check.name for check in checks if fnmatchcase(check.name, pattern)}
        if not matches:
            raise UsageError(f"there is no check named {pattern!r}; `testbench check --list` shows them")
        names |= matches
    return names
