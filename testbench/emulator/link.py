"""Firmware in Unicorn, as a link on virtual time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from testbench.emulator.coverage.coverage import Coverage
from testbench.emulator.flash_recording import Recording
from testbench.emulator.image.image import load_image
from testbench.emulator.instruments import Instruments
from testbench.emulator.machine.machine import Machine, MachineState
from testbench.emulator.native import ResetCause
from testbench.emulator.running import usb, whereabouts
from testbench.emulator.running.boot import boot
from testbench.emulator.running.runner import DEFAULT_BUDGET, MachineRunner, Progress
from testbench.emulator.running.verdict import require_known_instructions
from testbench.errors import Evidence, LinkClosed, Stop, StopKind, Unsupported, UsageError
from testbench.links.base import Link, Traits
from testbench.links.power_cuts import PowerCut

_MEMORY = 1 << 16  # bytes of recent input that are kept, to tell where a bad address came from
_RESTART_STEP = 0.001  # seconds, so that little of the boot runs before it is known to be one
_LONGEST_WAIT = 3600.0  # seconds of virtual time


@dataclass(frozen=True)
class Snapshot:
    """A moment in the life of one link, which only that link can go back to."""

    owner: object
    machine: MachineState
    progress: Progress
    stored: tuple[int, int]


def _virtual_wait(timeout: float) -> float:
    """The next of 0.75, 1.5, 3, 6 seconds and so on, so that a timeout which is a little shorter, because
    the host was busy, gives the same run."""
    return 1.5 * 2.0 ** math.ceil(math.log2(min(timeout, _LONGEST_WAIT) / 1.5)) if timeout > 0 else 0.0


class EmulatorLink(Link):
    """Boots the firmware at once, and from then on runs it only inside `read`, `pause` and `advance`.

    If the boot has failed, the first `read` says so. A test may yet mend that with mocks and `reboot`.
    """

    def __init__(
        self,
        path: Path,
        board: str | None = None,
        budget: int | None = None,
        load: Sequence[str] = (),
        symbols: Sequence[Path] = (),
        uart: str | None = None,
        baud: int | None = None,
        svd: Path | None = None,
        before_boot: Callable[["EmulatorLink"], None] | None = None,
    ) -> None:
        if budget is not None and budget < 1:
            raise UsageError(f"the budget must be at least 1 instruction, not {budget}")
        image = load_image(path, board, load, symbols, svd)
        require_known_instructions(image)
        self.traits = Traits(str(path), disposable=True, resettable=True)
        self._uart = image.board.uart_index(uart) if uart else 0 if len(image.board.uarts) == 1 else None
        self.machine = Machine(image, baud)
        self.instruments = Instruments(self.machine)
        self._runner = MachineRunner(self.machine, budget or DEFAULT_BUDGET)
        self._closed = self._forgets_at_reset = False
        self.power_cycles = 0
        self.last_cut: PowerCut | None = None  # while its consequences are being tested
        try:
            if before_boot:
                before_boot(self)
            boot(self._runner, self._uart)
        except BaseException:
            self.close()
            raise
        self.machine.forget_writes()
        self._first_boot = self._booted = self.snapshot()
        self._stored_when_new = self.machine.stored

    @property
    def budget(self) -> int:
        return self._runner.budget

    @budget.setter
    def budget(self, instructions: int) -> None:
        self._runner.budget = instructions

    def read(self, timeout: float) -> bytes:
        """The timeout passes in virtual time, and only while the firmware has nothing to do."""
        machine, progress = self.open_machine(), self._runner.progress
        # A caller that waits for one reply counts its timeout down. Output that is no reply, such as a
        # heartbeat, must not start that wait again.
        if timeout >= progress.timeout:
            progress.silence = machine.cycles(_virtual_wait(timeout))
            progress.deadline = machine.now + progress.silence
        progress.timeout = timeout or progress.timeout
        if not (machine.output or progress.idle or progress.end):
            self._runner.wait()
        if machine.output:
            return self._runner.take_output()
        progress.timeout = 0.0
        if isinstance(progress.end, Stop) and progress.end.crashed and not self._runner.has_listened:
            raise whereabouts.never_listened(machine, progress.end, progress.printed)
        self.raise_if_crashed()
        return b""

    def write(self, data: bytes, timeout: float) -> int:
        """Takes everything. Like a real UART, it also takes what stopped firmware will never read."""
        machine, progress = self.open_machine(), self._runner.progress
        if data and not progress.end:
            machine.feed(data)
            progress.heard += data[-_MEMORY:]
            del progress.heard[:-_MEMORY]
            progress.idle, progress.timeout = False, 0.0
        return len(data)

    def pause(self, seconds: float) -> None:
        """Let what was written arrive, and keep the line idle for that long in virtual time."""
        machine = self.open_machine()
        unread = machine.unread + 1
        while 0 < machine.unread < unread:
            unread = machine.unread
            self.advance((unread + 1) * machine.status.byte_cycles / machine.cycles(1))
        self.advance(seconds)

    def advance(self, seconds: float) -> bool:
        """Run for that long in virtual time, or until the firmware stops. Its output is kept for `read`.

        True if there are signs of a hang, which `diagnose` can settle.
        """
        self.open_machine()
        return self._runner.advance(seconds)

    @property
    def is_readable(self) -> bool:
        """Whether a `read` would return without running the firmware."""
        return bool(self.open_machine().output or self._runner.progress.end)

    def preempt(self, byte: int, instructions: int) -> None:
        self.open_machine()
        self.instruments.preempt(byte, instructions)

    def wake(self) -> None:
        """Something has been changed from outside, which may end the firmware's idleness or its spin."""
        progress = self._runner.progress
        progress.idle = False
        if isinstance(progress.end, Stop) and not progress.end.crashed:
            progress.end = None

    @property
    def stop(self) -> Stop | None:
        """How the firmware has stopped, if that is known without looking ahead."""
        end = self._runner.progress.end
        return end if isinstance(end, Stop) else None

    @property
    def bite(self) -> Stop | None:
        """Right after `advance`: how a watchdog has reset the chip during it, if one has."""
        return self._runner.progress.bite

    def raise_if_crashed(self) -> None:
        end = self._runner.progress.end
        if isinstance(end, Unsupported):
            raise end.with_traceback(None)
        if end and end.crashed:
            raise LinkClosed("the firmware crashed", Evidence(stop=end, assumed=self.assumptions()))

    def explain_silence(self, stop: Stop | None) -> str:
        machine, printed = self.open_machine(), self._runner.progress.printed
        if not (machine.status.received and self._runner.has_listened):
            raise whereabouts.never_listened(machine, stop, printed)
        return whereabouts.after_no_answer(machine, printed)

    def take_restart(self) -> Stop | None:
        return self._runner.take_restart()

    def diagnose(self) -> Stop | None:
        found = self._runner.progress.end
        if not (found or self._closed):
            found = self._runner.progress.restart or self._runner.look_ahead()
            found = found or usb.cause_of_silence(self.machine)
            if not found and (lost := self.machine.status.lost - self._runner.progress.lost_before):
                summary = f"overrun: {lost:,} of the host's bytes were lost, as the UART was not read in time"
                return Stop(StopKind.OVERRUN, summary)
        return found if isinstance(found, Stop) else None

    def assumptions(self, ever: bool = False) -> tuple[str, ...]:
        """What has been assumed of registers on the way to this moment, or with `ever` on any way."""
        return tuple(self._runner.assumed) if ever else self._runner.progress.assumptions

    def warnings(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._runner.warnings.values()))

    def reset(self) -> None:
        """As the reset pin does, this keeps flash. If nothing was ever stored, a snapshot will do."""
        machine = self.open_machine()
        if self._forgets_at_reset or not machine.has_stored:
            self._forgets_at_reset, self.last_cut = False, None
            self.restore(self._booted)
        else:
            self._restart(lambda: machine.reset(ResetCause.PIN))

    def forget_at_reset(self) -> None:
        self._forgets_at_reset = True

    def power_cycle(self, seed: int) -> None:
        machine = self.open_machine()
        self.power_cycles += 1
        self._restart(lambda: machine.lose_power(seed))

    def await_restart(self, seconds: float) -> None:
        machine = self.open_machine()
        end = machine.seconds + seconds
        while machine.seconds < end and not (self._runner.progress.restart or self._runner.progress.end):
            self.advance(_RESTART_STEP)
        if self.take_restart():
            self._restart(lambda: None)

    def record_flash(self, action: Callable[[], object]) -> Recording:
        return Recording(self, action)

    def _restart(self, reset: Callable[[], None]) -> None:
        """On the same board. So if the firmware listened before, a stop in this boot is its own fault."""
        had_listened = self._runner.has_listened
        self.machine.clear_line()
        reset()
        boot(self._runner, self.machine.controls.uart, chooses_pins=False)
        self._runner.progress.listened |= had_listened

    def _boot_again(self, uart: int | None, at_reset: Callable[[], None] | None = None) -> None:
        self.machine.clear_line()
        self.machine.reset(ResetCause.PIN)
        if at_reset:
            at_reset()
        boot(self._runner, uart)

    def reboot(self, at_reset: Callable[[], None] | None = None) -> None:
        """Run the boot again, with whatever hooks and flash there are now. `reset` then leads to its end.

        A debugger gives `at_reset`, which is called before the first instruction. The UART is then not
        looked for again, since that can take two boots.
        """
        if self.machine_as_it_is().stored == self._first_boot.stored:  # so that the time is the same too
            self.restore(self._first_boot)
        self._boot_again(self.machine.controls.uart if at_reset else self._uart, at_reset)
        self._booted = self.snapshot()

    def forget_reboot(self) -> None:
        self._booted = self._first_boot

    def close(self) -> None:
        self._closed = True
        self.machine.engine.close()

    @property
    def emulator(self) -> "EmulatorLink":
        return self

    def snapshot(self) -> Snapshot:
        machine = self.open_machine()
        return Snapshot(self._runner, machine.save(), self._runner.progress.copy(), machine.stored)

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to `snapshot`, with the bytes that were then in flight. Coverage is kept."""
        machine = self.machine_as_it_is()
        if getattr(snapshot, "owner", None) is not self._runner:
            raise UsageError("a snapshot can be restored only on the link that took it")
        machine.restore(snapshot.machine)
        self._runner.progress = snapshot.progress.copy()

    @property
    def seconds(self) -> float:
        return self.open_machine().seconds

    def new_edges(self) -> int:
        """How many edges between blocks have had a count of a new magnitude since the last call."""
        return self.open_machine().new_edges()

    def coverage(self) -> Coverage:
        return Coverage(self.open_machine().block_counts())

    def open_machine(self) -> Machine:
        """If it is as its boot left it, and a test has changed its wiring since, it first boots anew."""
        machine = self.machine_as_it_is()
        boot = machine.wiring.state
        if (
            boot.booted_with != machine.wiring.version
            and boot.booted_at == machine.now
            and not machine.unread
        ):
            self._boot_anew()
        return machine

    def _boot_anew(self) -> None:
        machine = self.machine
        before = Snapshot(self._runner, machine.save(), self._runner.progress.copy(), machine.stored)
        try:
            if machine.stored not in (self._first_boot.stored, self._stored_when_new):
                self._boot_again(self._uart)  # what requests have stored must not be lost
            elif machine.wiring.version:
                machine.renew()
                boot(self._runner, self._uart)
                self._booted, self._stored_when_new = self.snapshot(), machine.stored
            else:
                self.forget_reboot()
                self.restore(self._booted)
        except BaseException:  # of a test's device; the next use tries again
            self.restore(before)
            raise

    def machine_as_it_is(self) -> Machine:
        """Raises `LinkClosed` once the machine has been freed."""
        if self._closed:
            raise LinkClosed(f"the link to {self.traits.name} is down: it was closed")
        return self.machine
