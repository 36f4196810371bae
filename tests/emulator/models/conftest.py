from contextlib import ExitStack

import pytest

from tests.emulator.models.registers import Registers


@pytest.fixture
def chip(tmp_path):
    """Gives the `Registers` of a board."""
    with ExitStack() as stack:

        def start(board, peripherals=""):
            registers = Registers(tmp_path, board, peripherals)
            stack.enter_context(registers.link)
            return registers

        yield start
