"""A test's hold on the power of emulated firmware."""

import warnings
from collections.abc import Callable, Iterator

from testbench.emulator.link import EmulatorLink
from testbench.errors import DeviceError, DeviceTimeout, Evidence
from testbench.links.power_cuts import Plan, PowerCut, try_cuts


class Power:
    """The part of `Emulator` that switches the board off and on."""

    _link: EmulatorLink

    def power_cycle(self, seed: int = 0) -> None:
        """Boot from cold: flash stays, the backup domain is lost, and RAM holds noise, which `seed` decides.

        Raises:
            LinkClosed: The firmware crashes while it boots. The error holds the stop.
            DeviceTimeout: It hangs while it boots. The error holds the stop.
        """
        self._link.power_cycle(seed)
        self._require_boot()

    def power_cuts(
        self,
        action: Callable[[], object],
        *,
        every: bool = False,
        torn: bool = False,
        only: str | None = None,
        seed: int = 0,
    ) -> Iterator[PowerCut]:
        """Run `action` once, and then boot from what a loss of power at each point of it would have left.

        It cuts before and after each erase, at each write of a short run, and at both ends and one sample of
        a long run. If a boot changes the flash, that is cut too. Afterwards all is as if the power had held.

        Args:
            action: What makes the firmware change its flash, such as `device.save`.
            every: Cut at all operations.
            torn: After the clean cuts, also leave operations half done. How a real chip tears is not known.
            only: The `name` of the one cut to make.
            seed: For the samples, the torn bits and the noise in RAM.

        Returns:
            Each cut, once the firmware has booted from it.

        Raises:
            LinkClosed: The firmware crashes in such a boot. A note on the error says after which cut.
            DeviceTimeout: It hangs in one.
            UsageError: `only` names no cut of this action.
        """
        recording = self._link.record_flash(action)
        if not recording.operations:
            warnings.warn("the action did not change the flash, so there is one cut, after it", stacklevel=2)
        for cut in try_cuts(recording, Plan(every, torn, only, seed)):
            try:
                self._require_boot()
            except DeviceError as error:
                error.add_note(cut.advice())
                raise
            yield cut
        recording.finish()

    def _require_boot(self) -> None:
        self._link.raise_if_crashed()
        if stop := self._link.stop:
            raise DeviceTimeout("the firmware does not boot", Evidence(stop=stop))
