import shutil

import pytest

from tests.emulator.firmwares import button
from tests.plugin.conftest import suite  # noqa: F401

# button.c answers each byte with a letter, its ADC's reading, and what its I2C sensor said at the boot.
DESCRIPTION = """\
version = 2
framing = "none"
max_payload = 1

[requests.ping]
send = "3f"
reply = "2d reading:u8 sensor:u8"
"""

MOCKS = """\
class Sensor:
    def write(self, data):
        pass

    def read(self):
        return b"\\x33"


def setup(emulator):
    emulator.set_adc(3, 0x420)
    emulator.attach_i2c(0x48, Sensor())
    emulator.replace("is_high", lambda call: 0)
"""


@pytest.fixture
def mocked(tmp_path):
    """A project whose firmware reports what its mocks gave it."""
    shutil.copy(button("-DHALTS"), tmp_path / "app.elf")
    (tmp_path / "app.toml").write_text(DESCRIPTION)
    (tmp_path / "mocks.py").write_text(MOCKS)
    (tmp_path / "testbench.toml").write_text(
        'target = "app.elf"\nboard = "stm32f4"\nuart = "USART2"\nprotocol = "app.toml"\nmocks = "mocks.py"\n'
    )
    return tmp_path
