"""`testbench serve` in another process."""

import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

PATIENCE = 120  # seconds; only a failing test waits this long


class Server:
    def __init__(self, process, errors):
        self.process = process
        self._errors = errors
        self.address = process.stdout.readline().strip()
        assert self.address, self.stderr

    @property
    def port(self):
        return int(self.address.rpartition(":")[2])

    @property
    def stderr(self):
        return self._errors.read_text(encoding="utf-8")

    def wait_for(self, text):
        deadline = time.monotonic() + PATIENCE
        while text not in self.stderr:
            assert time.monotonic() < deadline, self.stderr
            time.sleep(0.02)

    def stop(self):
        """Ends it as a user would, and gives its standard error."""
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0, self.stderr
        assert "Traceback" not in self.stderr
        return self.stderr


@contextmanager
def serving(*args):
    command = [sys.executable, "-m", "testbench", "serve", *map(str, args)]
    with tempfile.TemporaryDirectory() as folder:
        errors = Path(folder, "stderr")
        with (
            errors.open("wb") as file,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=file, encoding="utf-8") as process,
        ):
            try:
                server = Server(process, errors)
                yield server
                if process.poll() is None:
                    server.stop()
            finally:
                process.kill()
