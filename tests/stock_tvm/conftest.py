"""Stock TVM runs only in processes of its own: its client deadlocks beside a server on a Python thread."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent / "scripts"


@pytest.fixture(scope="session")
def tvm_python():
    if named := os.environ.get("TESTBENCH_TVM_PYTHON"):
        return named
    if importlib.util.find_spec("tvm") is None:
        pytest.skip("needs apache-tvm[rpc], here or in the Python that TESTBENCH_TVM_PYTHON names")
    return sys.executable


@pytest.fixture(scope="session")
def stock_client(tvm_python):
    """Runs a scenario of scripts/client.py against a port, and gives what it saw."""

    def run(scenario, port):
        command = [tvm_python, SCRIPTS / "client.py", scenario, str(port)]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.fixture(scope="session")
def stock_server(tvm_python):
    """The port of a `tvm.rpc.Server` with the key "bench". It ends when its standard input does."""
    pipe = subprocess.PIPE
    with subprocess.Popen([tvm_python, SCRIPTS / "server.py"], stdin=pipe, stdout=pipe) as process:
        yield int(process.stdout.readline())
