"""Text files as people save them, and files that are either whole or absent."""

import io
import os
import runpy
import secrets
import shutil
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import webencodings

from testbench.errors import UsageError


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once the block has ended without an error.

    A file that is replaced keeps its mode. Raises `UsageError`, with the path, if it cannot be written.
    """
    if path.exists() and not path.is_file():
        raise UsageError(f"cannot write {path}: it is not a regular file")
    real = Path(os.path.realpath(path))  # a link stays a link
    scratch = real.parent / f".{secrets.token_hex(8)}.tmp"
    try:
        real.parent.mkdir(parents=True, exist_ok=True)
        with scratch.open("xb") as file:
            with suppress(FileNotFoundError, PermissionError):  # a new file, or a disk that has no modes
                shutil.copymode(real, scratch)
            yield file
        scratch.replace(real)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_atomically(path: Path, content: str | bytes) -> None:
    with atomic_file(path) as file:
        file.write(content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content)


@contextmanager
def reading(path: Path, limit: int, kind: str) -> Iterator[None]:
    """For a block that reads a user's file whole, if it is within the `limit` for that `kind` of file.

    Raises `UsageError` if it is not, and in place of the block's `OSError`.
    """
    try:
        if path.exists() and not path.is_file():  # a device has no size, and may have no end
            raise UsageError(f"cannot read {path}: it is not a regular file")
        if path.stat().st_size > limit:
            raise UsageError(f"{path} is larger than the limit for {kind}, {limit >> 20} MiB")
        yield
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error


def stream_text(path: Path) -> Iterator[str]:
    """A user's text file, block by block, with `\\n` for each line end. Raises `OSError`.

    It is UTF-8, or what its BOM says. A byte that is neither becomes U+FFFD.
    """
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    with path.open("rb", buffering=0) as file:
        blocks, _ = webencodings.iter_decode(iter(partial(file.read, 1 << 16), b""), "utf-8")
        yield from map(line_ends.decode, blocks)
    yield line_ends.decode("", final=True)


def read_text(path: Path) -> str:
    """All that `stream_text` gives."""
    return "".join(stream_text(path))


def run_python(path: Path, module: str) -> dict[str, Any]:
    """Run a user's Python file as a module of that name, and return its globals. Raises `UsageError`."""
    if not path.is_file():
        raise UsageError(f"cannot read {path}: there is no such file")
    try:
        return runpy.run_path(str(path), run_name=module)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise UsageError(f"{where}: {type(error).__name__}: {error}") from error
