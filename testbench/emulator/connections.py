"""A test's hold on what is around an emulated chip: its pins, its ADCs' channels and its I2C buses."""

from testbench.emulator.link import EmulatorLink
from testbench.emulator.machine.wiring import I2cDevice, Input, Wiring
from testbench.emulator.native.models import Connector
from testbench.errors import UsageError

_FULL_SCALE = 4095
_LAST_I2C_ADDRESS = 0x7F


class Connections:
    """The part of `Emulator` that needs no symbols.

    If the link has not been used since it booted or was reset, the firmware boots anew with what has been
    connected, once, when the link is next used. Otherwise a change takes effect at once.
    """

    _link: EmulatorLink

    def drive_pin(self, name: str, level: bool | None) -> None:
        """Hold the pin of that `name`, such as "PC13", at `level`, or with None let go of it.

        An output that the firmware drives keeps its own level. Raises `UsageError` if there is no such pin.
        """
        if level not in (True, False, None):
            raise UsageError(f"a pin's level is True, False or None, not {level!r}")
        self._wiring().give(self._pin(name), None if level is None else int(level))
        self._link.wake()

    def read_pin(self, name: str) -> bool:
        """Return whether the pin of that `name` is high. Raises `UsageError` if there is no such pin."""
        return self._link.open_machine().wiring.is_high(self._pin(name))

    def set_adc(self, channel: int, reading: int | None, adc: str | None = None) -> None:
        """Make an analog input give a reading.

        Args:
            channel: Its number at the ADC.
            reading: From 0 to 4095, whatever resolution the firmware asks for. None brings back the default.
            adc: A name in the board file, such as "ADC2". By default, that channel of every ADC.

        Raises:
            UsageError: There is no such ADC or channel, or the reading is out of range.
        """
        if reading is not None and not (isinstance(reading, int) and 0 <= reading <= _FULL_SCALE):
            raise UsageError(f"a reading is an integer from 0 to {_FULL_SCALE}, not {reading!r}")
        wiring = self._wiring()
        inputs = [
            each for index in self._named(Connector.CHANNELS, "ADC", adc) for each in wiring.inputs(index)
        ]
        if not (chosen := [each for each in inputs if each.number == channel]):
            raise UsageError(f"the channels are 0 to {inputs[-1].number}, not {channel!r}")
        for each in chosen:
            wiring.give(each, reading)
        self._link.wake()

    def attach_i2c(self, address: int, device: I2cDevice | None, bus: str | None = None) -> None:
        """Put a device on an I2C bus. What it raises comes out of the call that ran the firmware.

        Args:
            address: Of 7 bits, without the bit for the direction.
            device: Its `write(data)` gets each transfer that has ended, and its `read()` returns the bytes
                for one that starts. None takes it off the bus.
            bus: A name in the board file, such as "I2C1". By default, every bus.

        Raises:
            UsageError: There is no such bus, the address is out of range, or the device lacks a method.
        """
        if address not in range(_LAST_I2C_ADDRESS + 1):
            raise UsageError(f"an I2C address has 7 bits, not {address!r}: leave out the direction's bit")
        if device is not None and not (hasattr(device, "read") and hasattr(device, "write")):
            raise UsageError(
                f"an I2C device needs the methods write(data) and read(), which {device!r} lacks"
            )
        for controller in self._named(Connector.I2C, "I2C controller", bus):
            self._wiring().attach(controller, address, device)
        self._link.wake()

    def _wiring(self) -> Wiring:
        return self._link.machine_as_it_is().wiring

    def _named(self, connector: Connector, kind: str, name: str | None = None) -> list[int]:
        found = self._wiring().peripherals(connector)
        if not found:
            raise UsageError(f"the board has no model of any {kind}")
        chosen = [index for each, index in found.items() if name is None or each.upper() == name.upper()]
        if not chosen:
            raise UsageError(f"the board has no {kind} named {name}, only {', '.join(found)}")
        return chosen

    def _pin(self, name: str) -> Input:
        wiring = self._wiring()
        ports = [list(wiring.inputs(index)) for index in self._named(Connector.PINS, "port of pins")]
        for pin in (pin for port in ports for pin in port):
            if wiring.pin_name(pin) == str(name).upper():
                return pin
        spans = ", ".join(f"{wiring.pin_name(port[0])} to {wiring.pin_name(port[-1])}" for port in ports)
        raise UsageError(f"the board has no pin {name}, only {spans}")
