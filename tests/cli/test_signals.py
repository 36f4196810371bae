import ctypes
import signal
import threading

import pytest

from testbench.cli.signals import Signals


def test_a_signal_that_comes_in_a_callback_from_c_is_not_lost(capfd):
    callback, signals = ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGTERM)), Signals()

    def work():
        callback()
        for _ in range(1000):
            threading.Event().wait(0.01)

    with signals.caught(), pytest.raises(KeyboardInterrupt), signals.raised():
        work()
    assert (signals.message, capfd.readouterr().err) == ("ended by SIGTERM", "")
