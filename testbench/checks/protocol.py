"""What `check` asks of a protocol."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from testbench.errors import UsageError
from testbench.wire.protocol import WireProtocol

if TYPE_CHECKING:
    from testbench.checks.check import Check
    from testbench.checks.rig import Rig
    from testbench.links.base import Link


class CheckProtocol(WireProtocol):
    @abstractmethod
    def rig(self, link: Link, timeout: float, unsafe: bool = False, may_call: Collection[str] = ()) -> Rig:
        """Return a rig that holds a device to the contract. It has sent nothing yet.

        Args:
            link: The link to the device.
            timeout: The seconds that a reply may take.
            unsafe: Send what could do harm even to real hardware.
            may_call: The firmware's functions that the user allows it to call.

        Raises:
            UsageError: The protocol has no use for `may_call`.
        """

    @abstractmethod
    def checks(self) -> Sequence[Check]:
        """Return every check, the gentlest first."""

    def update_check(self, image: Path) -> Check:
        """Return the check that installs `image` under power cuts. Raises `UsageError` if there is none."""
        raise UsageError(f"--update is for --protocol smp; {self.name} has no way to update a device")
