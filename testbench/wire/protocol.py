"""What the core asks of a protocol.

The core is the rig, the runner, the fuzzer, the logging channel, the reports and the plugin. It reaches a
protocol only through this class. Most methods make one part, and import it only then, so that a command
loads no more than it uses.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol

from testbench.errors import UsageError
from testbench.wire.culprit import Culprit
from testbench.wire.frames import Direction
from testbench.wire.framing import Decoder, Fault, Framing

if TYPE_CHECKING:
    from testbench.checks.check import Check
    from testbench.checks.rig import Rig
    from testbench.fuzz.grammar import Grammar
    from testbench.links.base import Link
    from testbench.links.console import Console
    from testbench.links.transports.simulated import Simulated
    from testbench.trace.events import Sink
    from testbench.trace.listener import Listener
    from testbench.workers.load import Workload

# Every contract starts with these clauses, since the rig itself judges sizes and damage.
SERVED, BUFFER, DAMAGE = 1, 2, 3

HEAD_SIZE = 12  # bytes from a host that show whether a capture has frames


@dataclass(frozen=True)
class Clause:
    """One rule of a protocol's contract."""

    title: str
    advisory: bool = False  # breaking it is a warning, unless the run is strict
    unsafe: bool = False  # its checks could harm real hardware


class Turn(Enum):
    """A message's part in a conversation, as far as it shows by itself."""

    REQUEST = auto()  # from the host, which then waits
    ORDER = auto()  # from the host, with no reply due
    REPLY = auto()
    EVENT = auto()  # from the device, unasked


class Client(Protocol):
    """What `connect` and the `device` fixture give, as far as the core uses it."""

    link: Link
    timeout: float

    @property
    def console(self) -> Console:
        """The text that the device prints between its frames."""

    def ping(self) -> object:
        """Send a harmless request, and wait for its reply. Raises `DeviceError` if none comes."""

    def release_all(self) -> None:
        """Give back whatever the connection holds on the device."""

    def reset(self) -> None: ...
    def close(self) -> None: ...


class WireProtocol(ABC):
    """Attributes:
    name: What messages and stored files call it.
    framing: How its payloads travel.
    clauses: Its contract, by number.
    header_size: Bytes that a session puts before the body of each request and reply.
    session_start: Bytes by which a host is seen to start anew, if there are any.
    frame_start: Bytes that begin each frame, if there are any.
    simulator_options: Keys of its own for `sim://`, each with the function that reads its text.
    unframed_fields: Where each field of a packet starts, on links that carry packets with no frames.
    """

    name: str
    framing: Framing
    clauses: Mapping[int, Clause]
    header_size: int = 0
    session_start: bytes = b""
    frame_start: bytes = b""
    simulator_options: Mapping[str, Callable[[str], Any]] = MappingProxyType({})
    unframed_fields: Mapping[str, int] = MappingProxyType({"body": 0})

    def validate(self) -> None:  # noqa: B027
        """Raises `UsageError` if a user's protocol lacks something."""

    def decoder(self, direction: Direction, capacity: int) -> Decoder:
        """Return a receiver of `capacity` bytes for one `direction`.

        It is for a host or a listener, which cannot rely on the timing of what it gets.
        """
        return self.framing.decoder(capacity)

    @abstractmethod
    def describe(self, payload: bytes, direction: Direction) -> str:
        """Return any `payload` of that `direction`, valid or not, as one line that is safe to show."""

    def turn(self, payload: bytes, direction: Direction) -> Turn | None:
        """Return what a `payload` is if it travels in that `direction`; None if it cannot.

        It finds the senders and the order in a capture that does not record them.
        """
        return None

    def fields(self, payload: bytes, direction: Direction) -> dict[str, int]:
        """Return where each field of a `payload` of that `direction` starts, in order, for a hex dump."""
        return {"body": 0}

    def faults(self, payload: bytes, direction: Direction) -> list[Fault]:
        """Return the bytes of `payload`, sent in that `direction`, that a hex dump should mark as wrong."""
        return []

    def subject(self, payload: bytes, clause: int) -> Culprit | None:
        """Return what to mark in the `payload` of a request whose reply broke that `clause`, if anything."""
        return None

    @property
    def stated_buffer(self) -> int | None:
        """The largest payload that a device takes, if that is known without asking it."""
        return None

    def is_unframed(self, opening: bytes) -> bool:
        """Return whether a capture in which the host begins with `opening` has packets with no frames."""
        return False

    def stored(self) -> dict[str, str]:
        """Return what a capture or a finding keeps of the protocol, for `loader.stored_protocol`."""
        return {"name": self.name}

    def is_advisory(self, clause: int) -> bool:
        """Return whether breaking the `clause` of that number is only a warning."""
        return clause in self.clauses and self.clauses[clause].advisory

    def rig(self, link: Link, timeout: float, unsafe: bool = False, may_call: Collection[str] = ()) -> Rig:
        """Return a rig that holds a device to the contract. It has sent nothing yet.

        Args:
            link: The link to the device.
            timeout: The seconds that a reply may take.
            unsafe: Send what could do harm even to real hardware.
            may_call: The firmware's functions that the user allows it to call.

        Raises:
            UsageError: The protocol has no contract, or no use for `may_call`.
        """
        raise self._lacks("contract")

    def checks(self) -> Sequence[Check]:
        """Return every check, the gentlest first."""
        raise self._lacks("checks")

    def grammar(self) -> Grammar:
        """Return what makes, mutates, shrinks and stores the fuzzer's cases."""
        raise self._lacks("grammar for the fuzzer")

    def client(self, link: Link, timeout: float) -> Client:
        """Return a started connection that owns `link`, and waits `timeout` seconds for a reply."""
        raise self._lacks("client")

    def call(self, client: Any, name: str, arguments: Sequence[str]) -> list[str]:
        """Do `testbench call` on `client` with that `name` and `arguments`, and return the lines to print."""
        raise self._lacks("calls from the command line")

    def simulator(
        self, functions: Mapping[str, Callable[..., Any]] | None = None, **options: Any
    ) -> Simulated:
        """Return the device behind `sim://`, with the user's `functions` and the target's `options`.

        Raises:
            UsageError: It has no such option, or the protocol has no simulated device.
        """
        raise self._lacks("simulated device")

    def listener(self, emit: Sink, framed: bool = True, dialect: str | None = None) -> Listener:
        """Return what turns traffic into events for `emit`. `framed` and `dialect` are a link's traits."""
        raise self._lacks("listener")

    def replay(self, capture: Path) -> Link:
        """Return the device behind `replay:`, which answers as the one in `capture` did."""
        raise self._lacks("replay of captures")

    def workload(self, client: Any, size: int | None, call: str | None) -> Workload:
        """Return what `testbench soak` does with its `client`, given its flags `size` and `call`."""
        raise self._lacks("load for a soak")

    def served(self, link: Link) -> Link:
        """Return `link` as `testbench serve` offers it to a host program."""
        return link

    def open_server(self, address: str, **options: Any) -> Link:
        """Return the link behind `tvm://`, to the TCP server at `address`, with the target's `options`."""
        raise self._lacks("servers at tvm://")

    def _lacks(self, what: str) -> UsageError:
        return UsageError(f"the protocol {self.name} has no {what}")
