"""What `--protocol raw` offers, and why it offers no more."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from testbench.errors import UsageError
from testbench.protocols.interface import FullProtocol
from testbench.protocols.raw.bursts import Bursts, describe
from testbench.wire.frames import Direction
from testbench.wire.protocol import SERVED, Clause

if TYPE_CHECKING:
    from testbench.checks.check import Check
    from testbench.checks.rig import Rig
    from testbench.fuzz.grammar import Grammar
    from testbench.links.base import Link
    from testbench.links.protocol import Client
    from testbench.links.transports.simulated import Simulated
    from testbench.trace.events import Sink
    from testbench.trace.listener import Listener
    from testbench.workers.protocol import Workload


def _unknown(consequence: str) -> UsageError:
    return UsageError(
        f"--protocol raw knows no request and no reply, so {consequence}."
        " Run `testbench fuzz` on the firmware, or give a description"
    )


class Raw(FullProtocol):
    name = "raw"
    framing = Bursts()
    clauses = MappingProxyType({SERVED: Clause("No bytes make the firmware crash, hang or restart")})

    def describe(self, payload: bytes, direction: Direction) -> str:
        return describe(payload)

    def rig(self, link: Link, timeout: float, unsafe: bool = False, may_call: Collection[str] = ()) -> Rig:
        from testbench.protocols.raw.rig import RawRig

        if may_call:
            raise _unknown("--call has nothing to name")
        if not link.traits.disposable:
            raise UsageError(
                f"--protocol raw cannot tell which bytes erase or move something, and {link.traits.name} may"
                " be hardware. Give a firmware file, or a description; --unsafe does not change this"
            )
        return RawRig(self, link, timeout, unsafe)

    def grammar(self) -> Grammar:
        from testbench.protocols.raw.grammar import RawGrammar

        return RawGrammar()

    def listener(self, emit: Sink, framed: bool = True, dialect: str | None = None) -> Listener:
        from testbench.protocols.raw.listener import RawListener

        return RawListener(emit)

    def replay(self, capture: Path) -> Link:
        from testbench.trace.scripted import ByteReplayLink

        return ByteReplayLink(capture, self)

    def checks(self) -> Sequence[Check]:
        raise _unknown("there is nothing to check")

    def client(self, link: Link, timeout: float) -> Client:
        raise _unknown("there is nothing to call or to soak")

    def call(self, client: Any, name: str, arguments: Sequence[str]) -> list[str]:
        raise _unknown("there is nothing to call")

    def workload(self, client: Any, size: int | None, call: str | None) -> Workload:
        raise _unknown("there is nothing to soak")

    def simulator(
        self, functions: Mapping[str, Callable[..., Any]] | None = None, **options: Any
    ) -> Simulated:
        raise _unknown("there is no device to simulate")
