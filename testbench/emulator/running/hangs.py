"""Tells a hang from idleness in firmware that has interrupts, where neither ever comes to rest.

Idle firmware and hung firmware both go round a loop while ticks come and go. What differs is which loop.
So the code that runs while the freshly booted firmware waits for its first byte is learnt as its background.
Later it is hung if it keeps to other code, and a byte on the line makes no task do anything new.
"""

from collections import Counter

from testbench.emulator.architecture import WORD
from testbench.emulator.machine.machine import Machine
from testbench.emulator.native import Exit, Uses
from testbench.emulator.running import usb

_SAMPLES = 48
_SAMPLE_TIME = 0.00037  # seconds; no divisor of a tick
_LEAST_SHARE = 8  # a loop counts if it has one in so many samples, in each half of them
_LEARNING_TIME, _LEARNING_INSTRUCTIONS = 0.1, 1_000_000
_REACTION_TIME, _REACTION_INSTRUCTIONS = 0.02, 500_000
_PROBING_TIME, _PROBING_INSTRUCTIONS = 8.0, 30_000_000
_PROBE_GAP, _PROBE_GAP_INSTRUCTIONS = 0.5, 5_000_000
_MASKED_BLOCKS = 200  # of an idle loop, in which interrupts must be let in at some point
_SHORTEST_TURN, _LONGEST_TURN = 256, 100_000  # instructions
RESTING = (Exit.TIMEOUT, Exit.IDLE, Exit.STUCK)
_ENDED = (Exit.TRAP, Exit.UNSUPPORTED, Exit.RESET)
UNPOLLED = Uses.INTERRUPT | Uses.RX_DMA  # ways to receive in which a byte can come at any time
LISTENS = Uses.POLLING | UNPOLLED


def _run_for(machine: Machine, seconds: float, instructions: int) -> Exit:
    """Until either has passed. Output is dropped, and no wait is ended."""
    machine.controls.deadline = machine.now + machine.cycles(seconds)
    end, reason = machine.status.instructions + instructions, Exit.SLICE
    while (left := end - machine.status.instructions) > 0 and reason not in RESTING + _ENDED:
        if (reason := machine.run(left)) is Exit.WAITING:
            machine.dismiss_wait()
    return reason


def may_come_in(machine: Machine, interrupts: list[int]) -> list[int]:
    """Those of the interrupts that the loop which now runs lets in. It may switch them off and on."""
    with machine.experiment():
        for _ in range(_MASKED_BLOCKS if interrupts else 0):
            if found := list(filter(machine.may_interrupt, interrupts)):
                return found
            if machine.step() is not Exit.SLICE:
                break
    return []


def learn_background(machine: Machine, never_rests: bool) -> frozenset[int]:
    """The starts of the blocks that run while firmware waits for a byte by interrupt or by DMA.

    If it never comes to rest, the core is told to take a whole turn of those blocks for idleness.
    """
    interrupts = machine.image.board.uarts[machine.controls.uart].interrupts
    on_usb = machine.controls.uart in usb.open_ports(machine)
    if not machine.uses() & UNPOLLED:
        return frozenset()
    with machine.experiment():
        before, exceptions = machine.status.instructions, machine.status.exceptions
        _run_for(machine, _LEARNING_TIME, _LEARNING_INSTRUCTIONS)
        counts, resting_place = machine.block_counts(), machine.engine.pc
        spent, exceptions = machine.status.instructions - before, machine.status.exceptions - exceptions
    if not machine.uses() & Uses.RX_DMA and not may_come_in(
        machine, list(interrupts if on_usb else interrupts[:1])
    ):
        return frozenset()  # it has given up while booting
    if never_rests:
        for start, _ in counts:
            machine.mark_background(start)
        # Blocks that run once for each tick say nothing of how long the main loop's turn is.
        turns = min((count for count in counts.values() if count > 2 * exceptions), default=1)
        machine.controls.background_turn = min(max(4 * spent // turns, _SHORTEST_TURN), _LONGEST_TURN)
    return frozenset({resting_place, *(start for start, _ in counts)})


def run_to_hang(machine: Machine, background: frozenset[int]) -> bool:
    """Inside an experiment. True if the firmware is hung, and then it has been stopped in the loop."""
    status, start = machine.status, machine.save()
    samples: list[tuple[int, int] | None] = []  # the depth and PC, where that is not background
    polls = [status.polls]
    for _ in range(2):
        for _ in range(_SAMPLES // 2):
            if _run_for(machine, _SAMPLE_TIME, machine.cycles(_SAMPLE_TIME) + 1) in _ENDED:
                return False
            pc = machine.engine.pc
            samples.append(None if pc in background and not status.depth else (status.depth, pc))
        polls.append(status.polls)
    if polls[0] < polls[1] < polls[2] and any(not sample or not sample[0] for sample in samples):
        return False
    if any(samples) and not all(sample and sample[0] for sample in samples):
        # Thread code still runs, so the handlers are only doing their job.
        samples = [sample if sample and not sample[0] else None for sample in samples]
    halves = samples[: _SAMPLES // 2], samples[_SAMPLES // 2 :]
    if any(sum(map(bool, half)) * _LEAST_SHARE < len(half) for half in halves) or _reacts(machine):
        return False
    # The outermost level, since a handler that never ends may itself be interrupted.
    seen = Counter(filter(None, samples))
    typical = min(seen, key=lambda sample: (sample[0], -seen[sample]))
    machine.restore(start)
    for _ in range(samples.index(typical) + 1):
        _run_for(machine, _SAMPLE_TIME, machine.cycles(_SAMPLE_TIME) + 1)
    return True


def time_until_it_reacts(machine: Machine) -> float | None:
    """The seconds until a byte makes a difference to thread code, or None if that is not seen.

    A receive interrupt is often on long before anything looks at what it has collected.
    """
    if not machine.uses() & Uses.INTERRUPT:
        return 0.0
    began, end = machine.seconds, machine.status.instructions + _PROBING_INSTRUCTIONS
    with machine.experiment():
        if machine.controls.uart < 0:  # while all are connected, no byte arrives
            ports = [*usb.open_ports(machine), *range(len(machine.image.board.uarts))]
            machine.controls.uart = next(port for port in ports if machine.uses(port) & Uses.INTERRUPT)
        while machine.seconds - began < _PROBING_TIME and machine.status.instructions < end:
            with machine.experiment() as start:
                _run_for(machine, 2 * _REACTION_TIME, 2 * _REACTION_INSTRUCTIONS)
                machine.restore(start)
                reacts = _reacts(machine)
            if reacts:
                return machine.seconds - began
            if _run_for(machine, _PROBE_GAP, _PROBE_GAP_INSTRUCTIONS) in (*_ENDED, Exit.IDLE, Exit.STUCK):
                break
    return None


def _reacts(machine: Machine) -> bool:
    """Whether a byte makes thread code run that the samples have not seen."""
    if not machine.uses() & UNPOLLED:
        return False
    for start, _ in machine.block_counts():
        machine.mark_background(start)
    machine.controls.background_turn, before = WORD, machine.status.foreground
    machine.feed(b"\0")
    _run_for(machine, _REACTION_TIME, _REACTION_INSTRUCTIONS)
    machine.controls.background_turn = 0
    return bool(machine.status.foreground > before)
