"""A model's inputs and results as .npz files."""

import itertools
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from testbench.errors import UsageError
from testbench.files import atomic_file
from testbench.vm.values import walk

MAX_RESULT_PARTS = 100_000  # shared fields can make a result exponentially larger than the run that built it
_MAX_NESTING = 32


def read_inputs(path: Path, params: Collection[str]) -> dict[str, Any]:
    """By parameter name. The arrays `t.0` and `t.1` make the tuple `t`."""
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                arrays = dict(archive)
        except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise UsageError(f"{path} is not an .npz file of plain arrays: {error}") from error
    unused = set(arrays)
    parents = {name.rsplit(".", depth)[0] for name in arrays for depth in range(_MAX_NESTING + 1)}

    def value(name: str) -> Any:
        if name in arrays:
            unused.discard(name)
            return arrays[name]
        fields = (f"{name}.{index}" for index in itertools.count())
        return tuple(map(value, itertools.takewhile(parents.__contains__, fields)))

    inputs = {name: value(name) for name in params if name in parents}
    return inputs | {name: arrays[name] for name in sorted(unused)}  # for the run to refuse, by name


def write_results(path: Path, result: Any) -> dict[str, np.ndarray]:
    """As `out0`, `out1` and so on, depth first."""
    parts = list(itertools.islice(walk(result), MAX_RESULT_PARTS + 1))
    if len(parts) > MAX_RESULT_PARTS:
        raise UsageError(f"the result has more than {MAX_RESULT_PARTS:,} parts")
    leaves = (part for part in parts if isinstance(part, np.ndarray))
    arrays: dict[str, Any] = {f"out{index}": leaf for index, leaf in enumerate(leaves)}
    with atomic_file(path) as file:
        np.savez(file, **arrays)
    return arrays
