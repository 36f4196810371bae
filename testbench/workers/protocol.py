"""What `soak` asks of a protocol."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from testbench.wire.protocol import WireProtocol

Alive = Callable[[], None]  # the heartbeat, which a long step must call often


class Workload(ABC):
    """A protocol's part of a soak, on an open connection. A `DeviceError` counts as one error."""

    @abstractmethod
    def request(self) -> Callable[[], object]:
        """What is timed; it checks the reply too. It is asked for anew in each round."""

    @abstractmethod
    def round_trip(self, rng: random.Random, alive: Alive) -> int:
        """Send new data and verify what comes back. Returns the bytes that were moved, both ways."""

    def gauge(self, alive: Alive) -> dict[str, int]:
        """The memory fields of an `EpochResult`, as far as the device can be made to show them."""
        return {}


class SoakProtocol(WireProtocol):
    @abstractmethod
    def workload(self, client: Any, size: int | None, call: str | None) -> Workload:
        """Return what `testbench soak` does with its `client`, given its flags `size` and `call`."""
