"""Runs a machine for as long as a wait or a diagnosis takes, and judges how each slice has ended.

The core (native/core/run.c) ends a slice for one of these reasons. native/core/idle.c decides on idleness.

| `Exit`      | What has happened                             | Who judges it, and as what               |
|-------------|-----------------------------------------------|------------------------------------------|
| SLICE       | Its instructions have run                     | Nobody: it goes on                       |
| OUTPUT      | It has sent something, and is idle            | The host                                 |
| TIMEOUT     | It was idle at the host's deadline            | Silence; `look_ahead` may find a hang    |
| IDLE        | Nothing will happen without input             | The same                                 |
| STUCK       | A loop changes nothing, and no timer runs     | `judge_hang`, unless a byte could end it |
| BUDGET      | It is busy, with no use of the UART           | The same                                 |
| WAITING     | A loop waits on a register with no model      | `WaitSolver` assumes a value             |
| BREAKPOINT  | A replaced function is called                 | `Machine` runs the replacement           |
| RESET       | It asks for a reset, or a watchdog bites      | `judge_restart`; it then boots again     |
| UNSUPPORTED | A model has met its limit                     | `judge_limit`: no verdict                |
| TRAP        | The processor faults                          | `judge_trap`: a crash, or no verdict     |

Under an RTOS a hang ends no slice by itself, and hangs.py tells it from idleness.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from testbench.emulator.machine.machine import Machine
from testbench.emulator.native import Exit, ResetCause
from testbench.emulator.running import hangs, verdict
from testbench.emulator.running.assumptions import WaitSolver
from testbench.emulator.running.pins import PinSearch
from testbench.errors import Location, Stop, StopKind, Unsupported

DEFAULT_BUDGET = 50_000_000  # instructions without a use of the UART; ample for any work on 512 KiB at -O0
SLICE = 1_000_000  # instructions between two returns to Python, where Ctrl-C is noticed
_FINE_SLICE = 10_000  # where the end of a run must be met, since a slice that has skipped time overshoots it
MOST_OUTPUT = 1 << 16  # bytes, after which firmware counts as sending without end
_OVERDUE_SHARE = 16  # once a budget has been spent in vain, further waits get this part of it

_REBOOT_SLICE = 200  # instructions, too few to receive and serve a request
PRINTED_KEPT = 200  # bytes
_LONGEST_DELAY, _DELAY_INSTRUCTIONS = 10.0, 10_000_000  # for which a hang is watched, in case it is a delay
_GOING_ON = (Exit.SLICE, Exit.WAITING, Exit.RESET)

End = Stop | Unsupported | None


@dataclass(slots=True)
class Progress:
    """What a snapshot holds beside the machine."""

    heard: bytearray = field(default_factory=bytearray)  # the host's recent input
    printed: bytes = b""  # the end of what the firmware has sent while it booted, and a little more
    booted: bool = False
    listened: bool = False  # it has waited for the host's bytes, so that a stop is its own fault
    idle: bool = False  # nothing will happen until the host writes
    end: End = None
    restart: Stop | None = None  # the first that the firmware has caused since `take_restart`
    bite: Stop | None = None  # the first by a watchdog since `advance` was last called
    assumptions: tuple[str, ...] = ()
    background: frozenset[int] = frozenset()
    overdue: bool = False  # a whole budget has been spent since the last output
    lost_before: int = 0  # bytes that overruns had cost by the last output
    timeout: float = 0.0  # of the last read, or 0 if the next one starts a new wait
    deadline: int = 0  # of that wait, in cycles
    silence: int = 0  # its length, which starts again at each byte that the firmware takes

    def copy(self) -> "Progress":
        return replace(self, heard=self.heard[:])


class MachineRunner:
    def __init__(self, machine: Machine, budget: int) -> None:
        self.machine = machine
        self.budget = budget
        self.progress = Progress()
        self.assumed: dict[str, None] = {}  # all that has ever been, in order
        self.warnings: dict[int, str] = {}  # likewise, by the code that gave cause
        self.assumed_pins: tuple[str, ...] = ()
        self._solver = WaitSolver(machine)
        self.pins = PinSearch(machine)

    def take_restart(self) -> Stop | None:
        restart, self.progress.restart = self.progress.restart, None
        return restart

    def take_output(self) -> bytes:
        progress, output = self.progress, self.machine.take_output()
        progress.overdue, progress.lost_before = False, self.machine.status.lost
        if len(progress.printed) < 2 * PRINTED_KEPT and progress.heard:  # before that, it is the boot's
            progress.printed += output[:PRINTED_KEPT]
        return output

    @property
    def has_listened(self) -> bool:
        """A wrong board file can make any register look like the UART's data, so a taken byte is no proof."""
        machine, progress = self.machine, self.progress
        return progress.listened or bool(machine.status.received and machine.uses() & hangs.LISTENS)

    def wait(self) -> None:
        """Until there is output to hand over, the firmware stops, or the deadline of `progress` has come."""
        machine, progress = self.machine, self.progress
        status, controls = machine.status, machine.controls
        controls.budget, controls.deadline, controls.silence = (
            self._budget(),
            progress.deadline,
            progress.silence,
        )
        received, start = status.received, status.instructions
        while (reason := self.run(SLICE)) in _GOING_ON and not progress.end:
            if machine.output and not machine.unread:
                return
            if status.received != received:
                received, start = status.received, status.instructions
            elif status.instructions - start > self.budget + SLICE:
                return  # a control loop that is idle now and then, but leaves little time to skip
        # The host would take silence for the firmware's fault, so it must be told now if it is ours.
        silent = reason in (Exit.STUCK, Exit.BUDGET) or (reason is Exit.TIMEOUT and progress.silence)
        if (
            silent
            and not progress.end
            and (status.started_peripheral or status.last_register or status.limit)
        ):
            found = self.examine()
            progress.end = found if isinstance(found, Unsupported) else None

    def advance(self, seconds: float) -> bool:
        """True if it has come to a dead end, has spent its budget, or has stayed in one handler."""
        machine, progress = self.machine, self.progress
        end = machine.seconds + seconds
        machine.controls.budget, machine.controls.silence = self.budget, 0
        reasons, in_handler, progress.bite = set(), 0, None
        machine.controls.lets_time_pass = True
        try:
            while not progress.end and (left := machine.cycles(end - machine.seconds)) > 0:
                began = machine.now
                machine.controls.deadline = began + left
                reasons.add(self.run(min(left, _FINE_SLICE)))
                in_handler = in_handler + machine.now - began if machine.status.depth else 0
        finally:
            machine.controls.lets_time_pass = False
        progress.idle, progress.timeout = False, 0.0
        return bool(progress.end or reasons & {Exit.STUCK, Exit.BUDGET} or in_handler > 2 * _FINE_SLICE)

    def look_ahead(self) -> End:
        """Why the firmware is silent, or has no reply among all that it sends. It leaves no trace."""
        machine = self.machine
        if self.progress.idle and not machine.uses() & hangs.UNPOLLED:
            return None
        with self._experiment() as progress:
            machine.controls.budget = self._budget()
            end = machine.status.instructions + (0 if progress.overdue else self.budget)
            while self.run(SLICE) in (Exit.SLICE, Exit.WAITING, Exit.OUTPUT) and not progress.end:
                if len(machine.output) >= MOST_OUTPUT:
                    return verdict.judge_hang(machine, "spin: it keeps sending", changes_nothing=False)
                if machine.status.instructions > end:
                    break
            return progress.restart or progress.end or self.examine()

    @contextmanager
    def _experiment(self) -> Iterator[Progress]:
        """Like `Machine.experiment`, for runs that are judged. It starts with no output and no restart."""
        kept = self.progress, self.assumed, self.warnings
        with self.machine.experiment():
            self.progress, self.assumed, self.warnings = replace(self.progress.copy(), restart=None), {}, {}
            self.machine.output.clear()
            try:
                yield self.progress
            finally:
                self.progress, self.assumed, self.warnings = kept

    def run(self, instructions: int) -> Exit:
        """One slice, and what follows from the way that it ended."""
        machine, progress = self.machine, self.progress
        reason = self._run_guarded(instructions)
        if (reader := machine.status.null_reader) and reader not in self.warnings:
            self.warnings[reader] = verdict.null_read(machine)
        if reason <= Exit.TIMEOUT:
            return reason
        if reason is Exit.WAITING:
            assumption = self._solver.end_wait()
            if assumption and (text := str(assumption)) not in progress.assumptions:
                progress.assumptions += (text,)
                self.assumed[text] = None
        elif reason is Exit.RESET:
            cause = ResetCause(machine.status.reset_cause)
            if cause is not ResetCause.SOFTWARE and not progress.bite:
                progress.bite = verdict.judge_restart(machine)
                progress.restart = progress.restart or progress.bite
            progress.restart = progress.restart or verdict.judge_restart(machine)
            machine.reset(cause)
        elif reason is Exit.TRAP:
            progress.end = verdict.judge_trap(machine, bytes(progress.heard) if progress.booted else None)
            machine.drain()
        elif reason is Exit.UNSUPPORTED:
            progress.end = verdict.judge_limit(machine)
        elif reason is Exit.IDLE or machine.uses() & hangs.UNPOLLED:
            # A byte may yet get it going, so this is no more than silence.
            progress.idle, progress.overdue = reason is not Exit.BUDGET, reason is Exit.BUDGET
        else:
            summary = "spin: an endless loop" if reason is Exit.STUCK else self._budget_is_spent()
            with machine.experiment():
                verdict.leave_handlers(machine)
                progress.end = verdict.judge_hang(machine, summary, changes_nothing=reason is Exit.STUCK)
        return reason

    def _run_guarded(self, instructions: int) -> Exit:
        """A sanitizer build that has reset itself sweeps over its globals, redzones and all. They can only be
        guarded again after that, and must be before it serves a request, which may be waiting already."""
        machine, sanitizer = self.machine, self.machine.sanitizer
        if self.pins.watched:
            return self.pins.run(instructions)
        if not sanitizer or not self.progress.booted or sanitizer.guards_globals:
            return machine.run(instructions)
        received = machine.status.received
        reason = machine.run(min(instructions, _REBOOT_SLICE))
        listens = machine.status.received != received or machine.uses() & hangs.LISTENS
        if listens and reason is not Exit.RESET:
            sanitizer.poison_globals()
        return reason

    def _budget(self) -> int:
        return max(1, self.budget // _OVERDUE_SHARE) if self.progress.overdue else self.budget

    def _budget_is_spent(self) -> str:
        budget = self.budget if self.progress.booted else max(self.budget, DEFAULT_BUDGET)
        return (
            f"spin: {budget:,} instructions without a use of the UART "
            "(if that is just a long computation, raise --budget)"
        )

    def examine(self, summary: str = "spin: a loop that neither time nor input ends") -> End:
        machine, overdue = self.machine, self.progress.overdue
        with machine.experiment():
            if not hangs.run_to_hang(machine, self.progress.background):
                return None
            hang = verdict.judge_hang(machine, self._budget_is_spent() if overdue else summary, not overdue)
            place = machine.backtrace()
        return (
            hang if overdue else self._end_of_delay(hang.chain if isinstance(hang, Stop) else place) or hang
        )

    def _end_of_delay(self, place: tuple[Location, ...]) -> End:
        """What looks like a hang may wait for a tick to count up, or for a watchdog. None if it stays."""
        machine = self.machine
        with self._experiment() as progress:
            began, end = machine.seconds, machine.status.instructions + _DELAY_INSTRUCTIONS
            machine.controls.deadline, sent_at = machine.now + machine.cycles(_LONGEST_DELAY), None
            while not (progress.end or progress.restart) and machine.status.instructions < end:
                reason = self.run(SLICE)
                if machine.output and sent_at is None:
                    sent_at = machine.seconds
                if reason in hangs.RESTING or machine.now >= machine.controls.deadline:
                    break
            if progress.restart:
                return progress.restart
            if progress.end or hangs.run_to_hang(machine, progress.background):
                return None
        more = "" if sent_at is None else f", and sends again after {sent_at - began:.2g} s more"
        return Stop(
            StopKind.LATE, f"late: it is in a delay that outlasts the timeout{more}; raise --timeout", place
        )
