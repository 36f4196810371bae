"""The functions of the simulator's system library: the samples, and a user's own from a file."""

import inspect
import runpy
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from testbench.errors import UsageError
from testbench.sim.heap import Refused

Kernel = Callable[..., Any]


def add(*tensors: Any) -> None:
    if len(tensors) != 3 or not all(isinstance(t, np.ndarray) and t.dtype == np.float32 for t in tensors):
        raise Refused("add takes three float32 tensors")
    a, b, out = tensors
    if not a.size == b.size == out.size:
        raise Refused("add takes tensors of one size")
    with np.errstate(all="ignore"):
        np.add(a.reshape(-1), b.reshape(-1), out=out.reshape(-1))


def echo(*values: Any) -> Any:
    if len(values) != 1:
        raise Refused("echo takes one value")
    return values[0]


def fail(*_: Any) -> None:
    raise Refused("sensor not ready")


def sample_functions(log: Callable[[str], None]) -> dict[str, Kernel]:
    return {"add": add, "echo": echo, "fail": fail, "say": lambda *_: log("hello from the device")}


def load_functions(path: Path) -> dict[str, Kernel]:
    """Run a Python file, and take each public function that it defines."""
    if not path.is_file():
        raise UsageError(f"there is no file of functions at {path}")
    try:
        names = runpy.run_path(str(path), run_name="testbench_functions")
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise UsageError(f"{where}: {type(error).__name__}: {error}") from error
    return {
        name: value
        for name, value in names.items()
        if not name.startswith("_") and inspect.isroutine(value) and value.__module__ == "testbench_functions"
    }
