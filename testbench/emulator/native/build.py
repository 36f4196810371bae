"""Compiles the native core with Zig. It uses only the standard library, as the build hook loads it alone."""

import hashlib
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from importlib.util import find_spec
from pathlib import Path

FOLDER = Path(__file__).parent
_FLAGS = ("-std=c11", "-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-s", "-fvisibility=hidden")

# Zig's name for each system, and the tag of a wheel for it.
TARGETS = {
    "x86_64-linux-gnu.2.17": "manylinux_2_17_x86_64",
    "aarch64-linux-gnu.2.17": "manylinux_2_17_aarch64",
    "x86_64-linux-musl": "musllinux_1_2_x86_64",
    "aarch64-linux-musl": "musllinux_1_2_aarch64",
    "x86_64-macos.11.0": "macosx_11_0_x86_64",
    "aarch64-macos.11.0": "macosx_11_0_arm64",
    "x86_64-windows-gnu": "win_amd64",
}


class BuildFailed(Exception):
    """The core could not be compiled."""


def host_target() -> str:
    """The one of `TARGETS` that this Python can load, or else `native`."""
    machine = sysconfig.get_platform().rpartition("-")[2] if sys.platform == "win32" else os.uname().machine
    processor = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
    libc = "musl" if "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or "") else "gnu"
    system = {"linux": f"linux-{libc}", "darwin": "macos", "win32": "windows"}.get(sys.platform)
    return next((target for target in TARGETS if target.startswith(f"{processor}-{system}")), "native")


def _sources(pattern: str) -> list[Path]:
    """In the same order on every system."""
    return sorted(FOLDER.rglob(pattern), key=Path.as_posix)


def _models() -> str:
    """A definition of the macro MODELS, from which the core makes its table."""
    sources = (path.read_text(encoding="utf-8") for path in _sources("*.c"))
    names = (name for text in sources for name in re.findall(r"^const Model (\w+) =", text, re.MULTILINE))
    return "-DMODELS=" + "".join(f"MODEL({name})" for name in names)


def library_name(target: str) -> str:
    """It holds a digest of the sources, so that a library which is out of date is never loaded."""
    digest = hashlib.sha256(repr(_FLAGS).encode())
    for path in _sources("*.[ch]"):
        digest.update(path.read_bytes())
    suffix = "dll" if "windows" in target else "dylib" if "macos" in target else "so"
    return f"core-{digest.hexdigest()[:16]}.{suffix}"


def build(target: str, folder: Path) -> Path:
    """Compile the core for `target` into `folder`, in place of any older one. Raises `BuildFailed`."""
    spec = find_spec("ziglang")
    if not (spec and spec.origin):
        raise BuildFailed("the ziglang package is not installed")
    library = folder / library_name(target)
    command = [str(Path(spec.origin).with_name("zig")), "cc", "-target", target, *_FLAGS]
    command += [f"-I{FOLDER}", _models(), *map(str, _sources("*.c"))]
    try:
        with tempfile.TemporaryDirectory(prefix="core-", dir=folder) as work:
            built = Path(work, library.name)
            done = subprocess.run([*command, "-o", built], capture_output=True, text=True, errors="replace")
            if done.returncode:
                raise BuildFailed(done.stderr.strip())
            built.replace(library)
        for older in set(folder.glob(f"core-*{library.suffix}")) - {library}:
            older.unlink(missing_ok=True)
    except OSError as error:
        raise BuildFailed(str(error)) from error
    return library
