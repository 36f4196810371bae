"""A chip whose registers a test reads and writes through its processor."""

import struct

from testbench import Emulator, LinkClosed
from testbench.emulator.link import EmulatorLink
from tests.emulator.firmwares import register_firmware
from tests.emulator.probes import ask

FREE_RAM = 0x20001000  # and the next 4 KiB
_NVIC_ISER = 0xE000E100
_PORT = 'HOST = { type = "cmsdk", start = 0xb0000000 }'


class Memory:
    """A device on I2C."""

    def __init__(self):
        self.writes = []

    def write(self, data):
        self.writes.append(data)

    def read(self):
        return b"abcd"


class Registers:
    """`chip[address]` is a word. `peripherals` are more lines for that table of the board file."""

    def __init__(self, folder, board, peripherals=""):
        path = folder / "board.toml"
        path.write_text(f'version = 3\nextends = "{board}"\n[peripherals]\n{_PORT}\n{peripherals}')
        self.link = EmulatorLink(register_firmware(), str(path), uart="HOST")
        self.emulator = Emulator(self.link)

    def read(self, address, size=4):
        return int.from_bytes(ask(self.link, struct.pack("<cBI", b"r", size, address)), "little")

    def write(self, address, value, size=4, times=1):
        assert ask(self.link, struct.pack("<cBII", b"w", size, address, value) * times) == b""

    __getitem__, __setitem__ = read, write

    def advance(self, seconds):
        """A watchdog may bite meanwhile, which the registers then show."""
        try:
            self.emulator.advance(seconds)
        except LinkClosed as error:
            if error.evidence.stop.kind != "watchdog":
                raise

    def enable(self, interrupt):
        """It is taken once, and must then be enabled again."""
        self[_NVIC_ISER + interrupt // 32 * 4] = 1 << interrupt % 32

    def taken(self, interrupt):
        return self.emulator.read("interrupts")[interrupt]
