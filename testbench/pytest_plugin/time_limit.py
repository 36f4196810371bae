"""Ends a test whose host program hangs."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

import pytest

_INTERVAL = 1.0  # seconds for the test to clean up after an interruption
_INTERRUPTIONS = 30


@contextmanager
def time_limit(item: pytest.Item, seconds: float, hang_up: Callable[[], None]) -> Iterator[None]:
    """Fail the block once it has run for so long, where it then is. `hang_up` closes the host's port.

    The signal is SIGINT, which Windows has too, and which leaves the alarm to pytest-timeout. It does not
    wake a blocked read there, but the loss of the port does. If the host catches every interruption, only
    the end of the process is left.
    """
    __tracebackhide__ = True
    problem = f"the host had not ended after {seconds:g} s"
    ended, expired = threading.Event(), threading.Event()
    is_main = threading.current_thread() is threading.main_thread()  # no other gets signals
    thread = threading.get_ident()

    def interrupt(number: int, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        if not expired.is_set():
            raise KeyboardInterrupt
        if not ended.is_set():
            pytest.fail(problem)

    def watch() -> None:
        if ended.wait(seconds):
            return
        expired.set()
        for _ in range(_INTERRUPTIONS):
            if is_main and sys.platform == "win32":
                signal.raise_signal(signal.SIGINT)
            elif is_main:
                signal.pthread_kill(thread, signal.SIGINT)
            if ended.wait(_INTERVAL):
                return
            hang_up()
        try:
            if capture := item.config.pluginmanager.get_plugin("capturemanager"):
                capture.suspend_global_capture()  # or the message would end with the process
            print(f"\n{item.nodeid}: {problem}, and cannot be interrupted", file=sys.stderr, flush=True)
        finally:
            os._exit(pytest.ExitCode.TESTS_FAILED)

    previous = signal.signal(signal.SIGINT, interrupt) if is_main else None
    watcher = threading.Thread(target=watch, name="testbench time limit", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
        if is_main:
            signal.signal(signal.SIGINT, previous)
    if expired.is_set():
        pytest.fail(problem, pytrace=False)
