"""What is asked of a protocol at either end of a link: a client, and devices that need no firmware."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol

from testbench.errors import UsageError
from testbench.wire.protocol import WireProtocol

if TYPE_CHECKING:
    from testbench.links.base import Link
    from testbench.links.console import Console
    from testbench.links.transports.simulated import Simulated


class Client(Protocol):
    """What `connect` and the `device` fixture give, as far as it is the same for every protocol."""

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


class LinkProtocol(WireProtocol):
    """Attributes:
    simulator_options: Keys of its own for `sim://`, each with the function that reads its text.
    """

    simulator_options: Mapping[str, Callable[[str], Any]] = MappingProxyType({})

    @abstractmethod
    def client(self, link: Link, timeout: float) -> Client:
        """Return a started connection that owns `link`, and waits `timeout` seconds for a reply."""

    @abstractmethod
    def call(self, client: Any, name: str, arguments: Sequence[str]) -> list[str]:
        """Do `testbench call` on `client` with that `name` and `arguments`, and return the lines to print."""

    @abstractmethod
    def simulator(
        self, functions: Mapping[str, Callable[..., Any]] | None = None, **options: Any
    ) -> Simulated:
        """Return the device behind `sim://`, with the user's `functions` and the target's `options`.

        Raises:
            UsageError: It has no such option.
        """

    @abstractmethod
    def replay(self, capture: Path) -> Link:
        """Return the device behind `replay:`, which answers as the one in `capture` did."""

    def served(self, link: Link) -> Link:
        """Return `link` as `testbench serve` offers it to a host program."""
        return link

    def open_server(self, address: str, **options: Any) -> Link:
        """Return the link behind `tvm://`, to the TCP server at `address`, with the target's `options`.

        Raises:
            UsageError: The protocol has no such servers.
        """
        raise UsageError(f"the protocol {self.name} has no servers at tvm://")

    def send_setup(self, client: Any, before: str) -> None:
        """Have the `client` send what the request named `before` needs first. Raises `UsageError`."""
        raise UsageError(f"--setup needs a description with state, and {self.name} has none")
