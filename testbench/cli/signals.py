"""Makes every signal that asks a command to end act as Ctrl-C does, so that one path cleans up after all."""

import _thread
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from testbench.links.signals import ENDING_SIGNALS

_ECHO = 1.0  # seconds in which a signal is a copy of the last: `timeout` and a closing terminal send two
_RETRY = 0.01  # seconds


class Signals:
    def __init__(self) -> None:
        self.first: signal.Signals | None = None
        self._held = True
        self._quiet_until = 0.0

    @property
    def message(self) -> str:
        return f"ended by {self.first.name}" if self.first not in (None, signal.SIGINT) else "interrupted"

    @property
    def exit_status(self) -> int:
        """What a shell reports for a process that the signal killed."""
        return 128 + (self.first or signal.SIGINT)

    @contextmanager
    def caught(self) -> Iterator[None]:
        """In this block they are noted, and end nothing. One that was ignored, as by `nohup`, stays so."""
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in ENDING_SIGNALS:
                    if signal.getsignal(number) not in (signal.SIG_IGN, None):
                        stack.callback(signal.signal, number, signal.signal(number, self._handle))
            yield

    @contextmanager
    def raised(self) -> Iterator[None]:
        """In this block, inside `caught`, they raise `KeyboardInterrupt`; so does one that came before."""
        usual_hook = sys.unraisablehook

        def raise_again(lost: "sys.UnraisableHookArgs") -> None:
            """Python drops what is raised as the emulator's core calls a mock, or in a finalizer."""
            if lost.exc_type is KeyboardInterrupt and self.first:
                self._quiet_until = 0.0
                threading.Timer(_RETRY, self._repeat).start()
            else:
                usual_hook(lost)

        try:
            self._held, sys.unraisablehook = False, raise_again
            if self.first:
                raise KeyboardInterrupt
            yield
        finally:
            self._held, sys.unraisablehook = True, usual_hook

    def _repeat(self) -> None:
        if self.first and not self._held:
            _thread.interrupt_main(self.first)

    def _handle(self, number: int, _frame: object) -> None:
        self.first = self.first or signal.Signals(number)
        if not self._held and (number == signal.SIGINT or time.monotonic() >= self._quiet_until):
            self._quiet_until = time.monotonic() + _ECHO
            raise KeyboardInterrupt
