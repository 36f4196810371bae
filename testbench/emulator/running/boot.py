"""Runs firmware from a reset until it listens, and finds the serial port on which it does."""

from testbench.emulator.machine.machine import Machine
from testbench.emulator.native import Uses
from testbench.emulator.running import hangs, usb
from testbench.emulator.running.runner import (
    DEFAULT_BUDGET,
    MOST_OUTPUT,
    PRINTED_KEPT,
    SLICE,
    MachineRunner,
    Progress,
)
from testbench.errors import Stop, StopKind, UsageError

_BOOT_STEP, _LONGEST_BOOT = 0.1, 30.0  # seconds of virtual time
# A receive interrupt may be enabled long before the main loop is reached. Whichever of these comes first:
_SETTLING_TIME, _SETTLING_INSTRUCTIONS = 1.5, 10_000_000
_MOST_RESTARTS = 8  # during one boot; a bootloader or a change of option bytes takes one or two


def boot(runner: MachineRunner, uart: int | None, chooses_pins: bool = True) -> None:
    """From a reset until the firmware listens. With no `uart`, the one on which it does is connected.

    Unless it `chooses_pins`, those that nothing drives keep the levels of the last boot.
    """
    machine = runner.machine
    start = machine.save()
    if chooses_pins:
        rests, runner.assumed_pins = _choose_pins(runner, uart)
    else:
        rests = _run_until_listening(runner, uart)
    printed = bytes(machine.output[-PRINTED_KEPT:])  # on any UART
    if uart is None:
        uart = machine.controls.uart = _receiving_uart(machine)
        others = (index for index in range(len(machine.image.board.uarts)) if index != uart)
        # Their output would be taken for this port's, and a poll of one of them for idleness.
        is_mixed = any(machine.uses(other) & (Uses.TRANSMITTER | Uses.POLLING) for other in others)
        if is_mixed:  # so far they were all connected
            machine.restore(start._replace(wiring=machine.wiring.state))
            rests = _run_until_listening(runner, uart)
    if runner.progress.listened and not runner.progress.end:
        rests = _reach_main_loop(runner, rests)
    runner.progress.assumptions += runner.assumed_pins
    runner.assumed.update(dict.fromkeys(runner.assumed_pins))
    machine.wiring.note_boot(machine.now)
    runner.progress.booted, runner.progress.printed = True, printed
    if machine.sanitizer:
        machine.sanitizer.poison_globals()
    if not runner.progress.end:
        runner.progress.background = hangs.learn_background(machine, never_rests=not rests)


def _choose_pins(runner: MachineRunner, uart: int | None) -> tuple[bool, tuple[str, ...]]:
    """The result of `_run_until_listening` with the best levels of pins, and what was assumed of them."""
    rests, assumed_before = True, runner.assumed

    def listens() -> bool:
        nonlocal rests
        kept = runner.progress, runner.assumed
        runner.assumed = dict(assumed_before)
        try:
            result = _run_until_listening(runner, uart)
            rests = rests if runner.machine.experimenting else result
            return runner.progress.listened and not runner.progress.end
        finally:
            if runner.machine.experimenting:
                runner.progress, runner.assumed = kept

    assumed = runner.pins.choose(listens)
    return rests, assumed


def _run_until_listening(runner: MachineRunner, uart: int | None) -> bool:
    """False if it listens without ever coming to rest."""
    machine, controls = runner.machine, runner.machine.controls
    runner.progress = progress = Progress()
    controls.uart = -1 if uart is None else uart
    controls.budget = max(runner.budget, DEFAULT_BUDGET)  # a small one is not meant for clearing RAM
    controls.silence = controls.background_turn = 0
    began, restarts = machine.seconds, 0
    listening_since: tuple[float, int] | None = None
    while not (progress.end or progress.idle or len(machine.output) >= MOST_OUTPUT):
        controls.deadline, controls.may_hurry = machine.now + machine.cycles(_BOOT_STEP), not listening_since
        rests = runner.run(SLICE) in hangs.RESTING
        controls.may_hurry = False
        uses, seconds, instructions = machine.uses(), machine.seconds, machine.status.instructions
        if usb.is_enumerating(machine):  # a console may listen long before the port that matters is open
            uses, listening_since = Uses(0), None
        if restart := runner.take_restart():
            restarts, listening_since = restarts + 1, None
            if restarts >= _MOST_RESTARTS:
                progress.end = Stop(
                    StopKind.BOOT_LOOP, f"it keeps restarting. {restart.summary}", restart.chain
                )
        elif uses & hangs.LISTENS and not progress.end:
            listening_since = listening_since or (seconds, instructions)
            progress.listened |= rests
            if rests and (not uses & hangs.UNPOLLED or seconds - listening_since[0] >= _SETTLING_TIME):
                break
            if instructions - listening_since[1] >= _SETTLING_INSTRUCTIONS:
                progress.listened = True
                return rests
        elif seconds - began >= _LONGEST_BOOT and not progress.end:
            progress.end = runner.examine(f"spin: it has not turned to the UART in {_LONGEST_BOOT:g} s")
            break
    progress.listened |= bool(listening_since) and not progress.end
    return True


def _reach_main_loop(runner: MachineRunner, rests: bool) -> bool:
    """Go on while only a handler would take the host's bytes. Returns whether the firmware then rests."""
    machine, progress = runner.machine, runner.progress
    if not (delay := hangs.time_until_it_reacts(machine)):
        return rests
    end = machine.seconds + delay + _BOOT_STEP
    while machine.seconds < end and not (progress.end or progress.idle or len(machine.output) >= MOST_OUTPUT):
        machine.controls.deadline = machine.now + machine.cycles(_BOOT_STEP)
        rests = runner.run(SLICE) in hangs.RESTING
    progress.listened = not progress.end
    runner.take_restart()
    return rests


def _receiving_uart(machine: Machine) -> int:
    """The UART that the firmware listens to, or failing that has at least switched on or sent with.

    An open port on USB comes first, since a UART beside it is as a rule a console.
    """
    uarts, on_usb = machine.image.board.uarts, usb.open_ports(machine)
    uses = [machine.uses(index) for index in range(len(uarts))]
    for sign in (hangs.UNPOLLED, Uses.POLLING, Uses.RECEIVER, Uses.TRANSMITTER):
        found = on_usb or [index for index, used in enumerate(uses) if used & sign]
        if len(found) > 1 and sign & hangs.LISTENS:
            names = " and ".join(uarts[index].name for index in found)
            raise UsageError(f"the firmware receives on {names}: choose one with --uart")
        if found:
            return found[0]
    return 0
