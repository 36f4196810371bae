"""Pins, ADC channels and I2C devices around a booting chip: those of a test, and those that are assumed."""

from contextlib import ExitStack

import pytest

import testbench
from testbench import Emulator, UsageError
from tests.emulator.firmwares import button, stm32f4


class Sensor:
    def __init__(self, identity=b"\x33"):
        self.identity, self.calls = identity, []

    def write(self, data):
        self.calls.append(data)

    def read(self):
        self.calls.append("read")
        return self.identity


@pytest.fixture
def start():
    with ExitStack() as stack:

        def open_link(*flags):
            link = stack.enter_context(testbench.open_link(button(*flags), board="stm32f4", uart="USART2"))
            return link, Emulator(link)

        yield open_link


def report(link):
    link.send(b"?", 0)
    return b"".join(iter(lambda: link.read(0.01), b""))


def assumed_pins(emulator):
    return [text.partition(",")[0] for text in emulator.assumptions if text.startswith("pin ")]


@pytest.mark.parametrize(
    ("flag", "pins"),
    [
        ("WAITS", ["pin PC2 is high", "pin PC13 is high"]),
        ("HALTS", ["pin PC13 is low"]),
        ("SLOW", ["pin PC13 is high"]),
        ("BUFFERS", ["pin PC13 is high"]),
        ("ONLY_LOOKS", []),
    ],
)
def test_a_floating_pin_gets_the_level_with_which_the_firmware_serves_soonest(start, flag, pins):
    link, emulator = start(f"-D{flag}")
    for _ in range(2):
        assert report(link) == b"-\x80\x00"
        assert assumed_pins(emulator) == pins
        link.reset()


def test_a_driven_pin_takes_the_place_of_the_assumption_until_it_is_cleared(start):
    link, emulator = start("-DSLOW")
    emulator.drive_pin("pc13", False)
    assert report(link)[:1] == b"s"
    assert assumed_pins(emulator) == []
    emulator.clear()
    link.reset()
    assert report(link)[:1] == b"-"
    assert emulator.read_pin("PC13")
    assert assumed_pins(emulator) == ["pin PC13 is high"]


def test_an_unused_link_boots_anew_once_with_all_that_is_connected(start):
    link, emulator = start()
    sensor = Sensor()
    emulator.attach_i2c(0x48, sensor)
    emulator.set_adc(3, 0x120)
    emulator.drive_pin("PA0", True)
    assert sensor.calls == []
    for _ in range(2):
        assert report(link) == b"-\x12\x33"
        link.reset()
    assert sensor.calls == [b"\x0f", "read"]


def test_a_pin_can_be_driven_before_the_handshake():
    link = testbench.open_link(stm32f4(), board="stm32f4")
    emulator = Emulator(link)
    emulator.drive_pin("PC13", True)
    with testbench.connect(link) as device:
        assert device.system_lib()["echo"](7) == 7
        assert emulator.read_pin("PC13")


def test_a_link_in_use_goes_on_and_meets_the_change_at_its_next_reset(start):
    link, emulator = start()
    assert report(link) == b"-\x80\x00"
    emulator.set_adc(3, 0x120, adc="adc1")
    assert report(link) == b"-\x80\x00"
    link.reset()
    assert report(link) == b"-\x12\x00"


def test_a_write_to_memory_counts_as_use(start):
    _, emulator = start()
    emulator.write(0x20001000, b"kept")
    emulator.set_adc(3, 0)
    assert emulator.read(0x20001000, 4) == b"kept"


def test_a_device_sees_no_experiment(start):
    link, emulator = start("-DSLOW")
    sensor = Sensor()
    emulator.attach_i2c(0x48, sensor, bus="I2C1")
    assert report(link) == b"-\x80\x33"
    assert sensor.calls == [b"\x0f", "read"] * 2  # the boot with the pin low, and the one that counts


def test_what_a_device_raises_comes_out_of_the_call_that_ran_the_firmware(start):
    link, emulator = start()
    emulator.attach_i2c(0x48, Sensor(identity=3))
    with pytest.raises(TypeError, match="bytes-like"):
        report(link)
    emulator.clear()
    assert report(link) == b"-\x80\x00"


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("drive_pin", ("PC16", True), "no pin PC16, only PA0 to PA15, "),
        ("drive_pin", ("PC1", "high"), "True, False or None"),
        ("read_pin", ("13",), "no pin 13"),
        ("set_adc", (20, 0), "channels are 0 to 19"),
        ("set_adc", (1, 4096), "from 0 to 4095"),
        ("set_adc", (1, 1.65), "an integer"),
        ("set_adc", (1, 0, "ADC9"), "no ADC named ADC9, only ADC1"),
        ("attach_i2c", (0x90, Sensor()), "7 bits"),
        ("attach_i2c", (0x48, object()), "needs the methods"),
    ],
)
def test_a_wrong_argument_is_named(start, method, arguments, message):
    with pytest.raises(UsageError, match=message):
        getattr(start()[1], method)(*arguments)
