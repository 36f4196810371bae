"""What can be said of firmware that gives no answer: where it is, what it printed, and what it lacked."""

from testbench.emulator.machine.machine import Machine
from testbench.emulator.running import hangs, usb
from testbench.emulator.stops.diagnosis import Diagnosis
from testbench.errors import NeverListened, Stop
from testbench.text import count, printable

_PLACES_SHOWN = 3
_ADVICE = (
    "Check the file, --board and --uart. If it needs hardware that we lack, answer for that with the "
    "emulator fixture, or in a board file"
)


def never_listened(machine: Machine, stop: Stop | None, printed: bytes) -> NeverListened:
    """Firmware that has not got as far as its serial port may only lack what a real board would give it."""
    shown = stop or Stop("", "it is still running", machine.backtrace())
    lines = ["the firmware has never listened to its serial port, so there is no verdict on it"]
    lines += [*shown.lines(), *_clues(machine, printed), _ADVICE]
    return NeverListened("\n  ".join(lines), stop)


def after_no_answer(machine: Machine, printed: bytes) -> str:
    """For firmware that has taken the host's bytes, and has not stopped."""
    places = ", called from ".join(map(str, machine.backtrace()[:_PLACES_SHOWN]))
    uart = machine.image.board.uarts[machine.controls.uart].name
    taken = f"it took {count(machine.status.received, 'byte')} on {uart}, and is in {places}"
    return "; ".join([taken, *_other_ports(machine), *_clues(machine, printed)])


def _other_ports(machine: Machine) -> list[str]:
    """USB is chosen without a question, so the protocol may well be on a UART beside it."""
    connected = machine.controls.uart
    if connected not in usb.open_ports(machine):
        return []
    return [
        f"it also receives on {uart.name}, which --uart chooses"
        for port, uart in enumerate(machine.image.board.uarts)
        if port != connected and machine.uses(port) & hangs.LISTENS
    ]


def _clues(machine: Machine, printed: bytes) -> list[str]:
    clues = [*usb.clues(machine), f'it printed "{printable(printed)}"' if printed else "it printed nothing"]
    status = machine.status
    if status.last_unmodelled:
        reader = Diagnosis(machine.image, machine.memory.read).place(status.unmodelled_reader)
        register = machine.image.board.register(status.last_unmodelled)
        clues.append(f"what it last read that nothing models is {register}, in {reader}")
    return clues
