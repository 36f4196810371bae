"""A serial port, or any of pyserial's URLs."""

import serial

from testbench.errors import LinkError
from testbench.links.base import Link, Traits
from testbench.links.pump import Pump

DEFAULT_BAUD = 115_200
_BITS_PER_BYTE = 10  # with the start and stop bits
_POLL = 0.05  # the port's one read timeout: changing it later would reconfigure the port


class SerialLink(Link):
    def __init__(self, port: str, baud: int = DEFAULT_BAUD) -> None:
        self.traits = Traits(port, byte_time=_BITS_PER_BYTE / baud)
        try:
            self._port = serial.serial_for_url(port, baudrate=baud, timeout=_POLL, exclusive=True)
        except (serial.SerialException, ValueError) as error:
            raise LinkError(f"cannot open {port}: {error}") from error
        self._pump = Pump(port, lambda: self._port.read(self._port.in_waiting or 1), self._port.write)

    def read(self, timeout: float) -> bytes:
        return self._pump.read(timeout)

    def write(self, data: bytes, timeout: float) -> int:
        return self._pump.write(data, timeout)

    def close(self) -> None:
        self._pump.close()
        self._pump.join()
        self._port.close()
