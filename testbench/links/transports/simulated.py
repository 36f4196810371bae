"""The loopback link to a simulator in this process."""

from abc import ABC, abstractmethod

from testbench.links.base import Link, Traits


class Simulated(ABC):
    """A simulated device. It has no I/O and no clock."""

    @abstractmethod
    def feed(self, data: bytes) -> None:
        """Take `data` from the host, and serve each request that it completes."""

    @abstractmethod
    def take_output(self) -> bytes:
        """Return what the device has sent since the last call."""

    @abstractmethod
    def reset(self) -> None:
        """Restart the device, which forgets its state and any half-received frame."""

    def forget_saved(self) -> None:  # noqa: B027
        """Let the next reset also undo what the device has saved."""

    def idle(self, seconds: float) -> None:  # noqa: B027
        """Tell the device that the line from the host has been silent for `seconds`."""


class SimulatorLink(Link):
    """The device runs inside `write`, so a `read` that finds nothing need not wait."""

    def __init__(self, simulator: Simulated, name: str = "sim://") -> None:
        self.traits = Traits(name, disposable=True, resettable=True)
        self.simulator = simulator

    def read(self, timeout: float) -> bytes:
        self._require_open()
        if data := self.simulator.take_output():
            return data
        self.simulator.idle(timeout)
        return self.simulator.take_output()

    def pause(self, seconds: float) -> None:
        self.simulator.idle(seconds)

    def write(self, data: bytes, timeout: float) -> int:
        self._require_open()
        self.simulator.feed(data)
        return len(data)

    def forget_at_reset(self) -> None:
        self.simulator.forget_saved()

    def reset(self) -> None:
        self.simulator.reset()

    def close(self) -> None:
        self._closed = True
