import pytest

import testbench
from tests.emulator import motor
from tests.emulator.firmwares import _link


@pytest.mark.parametrize("cpu", ["m0", "m3"])
def test_its_lowest_two_bits_are_ignored(cpu):
    firmware = _link(cpu, ("odd_stack.c",), (), (), (motor.FOLDER / "motor.ld",))
    with testbench.open_link(firmware) as link:
        link.send(b"?", 1)
        (lowest_byte,) = link.read(1)
    assert lowest_byte % 4 == 0
