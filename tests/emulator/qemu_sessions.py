"""Talking to firmware in QEMU, which runs on the wall clock."""

import shutil
import time

import pytest

needs_qemu = pytest.mark.skipif(
    not (shutil.which("qemu-system-arm") and shutil.which("qemu-system-riscv32")), reason="needs QEMU"
)
PATIENCE = 60


def receive(link, size):
    data = b""
    while len(data) < size:
        chunk = link.read(PATIENCE)
        assert chunk
        data += chunk
    return data


def exchange(link, request, size):
    link.send(request, PATIENCE)
    return receive(link, size)


def stop_after(link, request):
    """QEMU runs on the wall clock, so the request may take a while to have its effect."""
    assert receive(link, 1) == b">"
    link.send(request, PATIENCE)
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        if stop := link.diagnose():
            return stop
        time.sleep(0.02)
    pytest.fail("it never stopped")
