import pytest

import testbench
from testbench.links.transports.simulated import Simulated
from tests.checks.boards import as_board


class Refuses(Simulated):
    """A device of another protocol, which has one answer to all that it cannot read."""

    def __init__(self, answer):
        self._answer, self._output = answer, b""

    def feed(self, data):
        self._output += self._answer

    def take_output(self):
        output, self._output = self._output, b""
        return output

    def reset(self):
        self._output = b""


@pytest.mark.parametrize("answer", [b"", b"\x02\xee\x00", b"ERR 1\r\n"], ids=["silence", "bytes", "text"])
def test_a_board_that_does_not_speak_minrpc_gets_a_hint_at_the_flag(answer):
    with pytest.raises(testbench.HandshakeError, match="--protocol"):
        testbench.connect(as_board(Refuses(answer)), timeout=0.05)
