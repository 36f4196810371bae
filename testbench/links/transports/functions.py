"""A user's file of functions for a simulated device. Its globals are that device's memory."""

import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from testbench.errors import UsageError
from testbench.files import run_python

_MODULE = "testbench_functions"


class _File:
    """It is run again only when a function is called, so a reset costs nothing until then."""

    def __init__(self, path: Path) -> None:
        self.names = run_python(path, _MODULE)
        self.is_used = self.is_stale = False
        self._path = path.absolute()

    def function(self, name: str) -> Any:
        if self.is_stale:
            self.names = run_python(self._path, _MODULE)
        self.is_used, self.is_stale = True, False
        return self.names[name]


class _Function:
    """Stands for the function of this name in the file's latest run."""

    def __init__(self, file: _File, name: str) -> None:
        self.file, self._name = file, name
        self.__wrapped__ = file.names[name]  # for `inspect.signature`

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self.file.function(self._name)(*args, **keywords)


def load_functions(path: Path) -> dict[str, Callable[..., Any]]:
    """Run a Python file, and take each public function that it defines. Raises `UsageError`."""
    if not path.is_file():
        raise UsageError(f"there is no file of functions at {path}")
    file = _File(path)
    return {
        name: _Function(file, name)
        for name, value in file.names.items()
        if not name.startswith("_") and inspect.isroutine(value) and value.__module__ == _MODULE
    }


def restart_functions(functions: Iterable[Callable[..., Any]]) -> None:
    """Make those that came from a file forget its state. Any other's state is its owner's."""
    for function in functions:
        if isinstance(function, _Function):
            function.file.is_stale = function.file.is_used
