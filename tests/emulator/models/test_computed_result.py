import pytest

from testbench.errors import Unsupported


@pytest.mark.parametrize(
    ("board", "control", "result", "name"),
    [
        ("stm32f4", 0x50060000, 0x5006000C, "CRYP"),
        ("stm32f7", 0x50060400, 0x5006040C, "HASH"),
        ("stm32g0", 0x40026000, 0x4002600C, "AES"),
        ("stm32l4", 0x50060000, 0x5006000C, "AES"),
        ("stm32g4", 0x40020C00, 0x40020C08, "CORDIC"),
    ],
)
def test_an_accelerator_can_be_set_up_but_its_result_is_no_verdict(chip, board, control, result, name):
    chip = chip(board)
    chip[control] = 1
    assert chip[control] == 1
    with pytest.raises(Unsupported, match=f"reads a computed result, which our model of {name} leaves out"):
        chip.read(result)
