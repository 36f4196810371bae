"""A user's file of mocks, whose `setup(emulator)` runs before the firmware's first instruction."""

import operator
import traceback
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

from testbench.emulator.control import Access, Call, Emulator
from testbench.emulator.link import EmulatorLink
from testbench.emulator.machine.wiring import I2cDevice
from testbench.errors import UsageError
from testbench.files import run_python


def install_mocks(path: Path, link: EmulatorLink) -> None:
    """Run the file anew, so that no two links share a mock's state. Raises `UsageError`."""
    try:
        setup = run_python(path, "testbench_mocks").get("setup")
    except SystemExit as error:  # its status would pass for a verdict
        raise _blame(path, "the file", error) from error
    if not callable(setup):
        raise UsageError(f"{path} has no function setup(emulator), which a file of mocks needs")
    emulator = _FileEmulator(link, path)
    emulator.guarded("setup(emulator)", setup)(emulator)


def _blame(path: Path, what: str, error: BaseException) -> UsageError:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    where = f"line {lines[-1]}" if lines else f"in {what}"
    return UsageError(f"{path}, {where}: {type(error).__name__}: {error}")


class _FileEmulator(Emulator):
    """Whatever the file's functions raise, now or while the firmware runs, is an error of that file."""

    def __init__(self, link: EmulatorLink, path: Path) -> None:
        super().__init__(link)
        self._path = path

    def guarded(self, what: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            try:
                return function(*arguments)
            except (Exception, SystemExit) as error:
                raise _blame(self._path, what, error) from error

        return run

    def replace(
        self, name: str, function: Callable[[Call], float | None], returns: str | None = None
    ) -> None:
        super().replace(name, self.guarded(f"the replacement of {name}", function), returns)

    def answer(self, register: int, value: int | Callable[[], int]) -> None:
        if callable(value):
            what = f"the answer for {register:#010x}"
            super().answer(register, self.guarded(what, lambda: operator.index(value())))
        else:
            super().answer(register, operator.index(value))

    def watch(self, register: int, callback: Callable[[Access], object] | None = None) -> list[Access]:
        return super().watch(register, callback and self.guarded(f"the watch of {register:#010x}", callback))

    def attach_i2c(self, address: int, device: I2cDevice | None, bus: str | None = None) -> None:
        super().attach_i2c(address, device, bus)  # which checks the arguments
        if device is not None:
            what = f"the I2C device at {address:#04x}"
            guarded = SimpleNamespace(
                write=self.guarded(f"write() of {what}", device.write),
                read=self.guarded(f"read() of {what}", lambda: bytes(memoryview(device.read()))),
            )
            super().attach_i2c(address, guarded, bus)

    def advance(self, seconds: float) -> NoReturn:
        raise UsageError("mocks cannot run the firmware: it boots once setup has returned")

    def reboot(self) -> NoReturn:
        self.advance(0)
