"""A conversation as a logic analyser would see it, and as each program would then export it.

The layouts follow the export code of Saleae's serial analyzer, and exports that its users have published.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from testbench.protocols.minrpc.wire.packets import Call, Result
from testbench.trace.capture import read_capture
from tests.trace.traffic import BOOT, FOUND, LOOKUP, ask, device

DATA = Path(__file__).parents[1] / "data"
BAUD = 100_000
BYTE_TIME = 12 / BAUD  # room for a parity bit, and for the line to go idle after a wrong stop bit
TURN_TIME = 0.01
IN_A_REQUEST = 60  # a byte of the first lookup in connect.jsonl
NAMES = {"h2d": "Async Serial", "d2h": "Async Serial [1]"}


class Byte(NamedTuple):
    time: float
    direction: str
    value: int
    error: str = ""


def on_the_wire(chunks, start=0.001):
    """The bytes of a capture or of its chunks, back to back, with a pause when the other end takes over."""
    sent, time = [], start
    for chunk in read_capture(chunks) if isinstance(chunks, Path) else chunks:
        for value in chunk.data:
            time += TURN_TIME if sent and sent[-1].direction != chunk.direction else 0
            sent.append(Byte(time, str(chunk.direction), value))
            time += BYTE_TIME
    return sent


def overlapping():
    """The device logs while the host sends, as it may on two wires."""
    first = on_the_wire(BOOT + ask(LOOKUP, FOUND))
    request = on_the_wire(ask(Call(7), Result()), first[-1].time + 0.01)
    text = on_the_wire(device(b"temperature 21 C\n"), request[8].time + 1e-5)
    return sorted(first + request + text)


def one_way(sent, direction):
    return [byte for byte in sent if byte.direction == direction]


def marked(sent, at, error):
    return [*sent[:at], sent[at]._replace(error=error), *sent[at + 1 :]]


def as_ascii(value):
    named = {9: r"\t", 10: r"\n", 13: r"\r", 32: "' '", 44: "COMMA"}
    return named.get(value) or (chr(value) if 32 < value < 127 else f"'{value}'")


RADIXES = {
    "hex": "0x{:02X}".format,
    "decimal": str,
    "binary": lambda value: f"0b  {value >> 4:04b}  {value & 15:04b}",
    "ascii": as_ascii,
    "ascii and hex": lambda value: f"{as_ascii(value)} (0x{value:02X})",
}


def raw(sent):
    return bytes(byte.value for byte in sent)


def one_analyser(sent, radix="hex"):
    flags = {"": ",", "parity": "Error,", "framing": ",Error"}
    rows = (f"{time:.15f},{RADIXES[radix](value)},{flags[error]}" for time, _, value, error in sent)
    return _text("Time [s],Value,Parity Error,Framing Error", rows)


def logic_1_protocols(sent, radix="hex"):
    rows = (
        f"{time:.15f},{NAMES[direction]},{RADIXES[radix](value)}" + (f" ({error} error)" if error else "")
        for time, direction, value, error in sent
    )
    return _text("Time [s], Analyzer Name, Decoded Protocol Result", rows)


def logic_2_table(sent, radix="hex", began=None):
    def start(time):
        if began is None:
            return f"{time:.9g}"
        moment = datetime.fromtimestamp(began, UTC) + timedelta(seconds=time)
        return moment.strftime("%Y-%m-%dT%H:%M:%S.%f000+00:00")

    rows = (
        f'"{NAMES[direction]}","data",{start(time)},9.5e-05,{RADIXES[radix](value)},'
        + (f'"{error}"' if error else "")
        for time, direction, value, error in sent
    )
    return _text('name,type,start_time,duration,"data","error"', rows)


def pulseview(sent, row="{} data", spell="{:02X}".format):
    """With 10 samples to a bit, and every row of the decoder."""
    rows = []
    for time, direction, value, error in sent:
        at, pin = round(time * BAUD * 10), "TX" if direction == "h2d" else "RX"
        rows += [
            f"{at}-{at + 10} UART: {row.format(pin)}: Start bit",
            f"{at + 10}-{at + 20} UART: {pin} bits: {value & 1}",
            f"{at + 10}-{at + 90} UART: {row.format(pin)}: {spell(value)}",
            *([f"{at + 90}-{at + 100} UART: {row.format(pin)}: Parity error"] if error == "parity" else []),
            *([f"{at + 90}-{at + 100} UART: {pin} warnings: Frame error"] if error == "framing" else []),
            f"{at + 90}-{at + 100} UART: {row.format(pin)}: Stop bit",
        ]
    return "".join(row + "\n" for row in rows)


def samples(sent, rate):
    """A byte for each sample, with the host's wire in bit 0 and the device's in bit 1. Parity is even."""
    step = rate // BAUD
    levels = bytearray(b"\3" * round((sent[-1].time + 3 * BYTE_TIME) * rate))
    for time, direction, value, error in sent:
        data = [value >> bit & 1 for bit in range(8)]
        bits = [0, *data, (sum(data) + (error == "parity")) % 2, int(error != "framing")]
        for at in range(len(bits) * step):
            if not bits[at // step]:
                levels[round(time * rate) + at] &= 2 if direction == "h2d" else 1
    return bytes(levels)


def _text(header, rows):
    return "".join(line + "\n" for line in [header, *rows])
