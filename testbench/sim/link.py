"""The loopback link to a simulator in this process."""

from testbench.errors import LinkClosed
from testbench.links.base import Link, Traits
from testbench.sim.mcu import Simulator


class SimulatorLink(Link):
    """The device runs inside `write`, so a `read` that finds nothing need not wait."""

    def __init__(self, simulator: Simulator, name: str = "sim://") -> None:
        self.traits = Traits(name, disposable=True, resettable=True)
        self.simulator = simulator
        self._closed = False

    def read(self, timeout: float) -> bytes:
        self._require_open()
        return self.simulator.take_output()

    def write(self, data: bytes, timeout: float) -> int:
        self._require_open()
        self.simulator.feed(data)
        return len(data)

    def reset(self) -> None:
        self.simulator.reset()

    def close(self) -> None:
        self._closed = True

    def _require_open(self) -> None:
        if self._closed:
            raise LinkClosed(f"the link to {self.traits.name} was closed")
