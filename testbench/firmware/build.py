"""Compiles and links the C server with a port and the user's kernels."""

import logging
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from testbench.errors import UsageError
from testbench.files import write_atomically
from testbench.firmware import sanitizer
from testbench.firmware.bugs import find_bug
from testbench.firmware.kernels import find_kernels, kernel_table
from testbench.firmware.toolchain import BOARDS, STUBS, Toolchain, toolchain
from testbench.text import printable_lines

DEFAULT_RX_BUFFER = 65536
DEFAULT_HEAP = 512 * 1024
OPTIMIZATION_LEVELS = ("0", "1", "2", "3", "s")

_MIN_SIZE = 256  # the largest of the standard calls must fit the receive buffer
_MAX_SIZE = 1 << 29  # the buffer and the heap are static, and linkers reach 2 GiB of that
_OWN_FLAGS = ("-std=c11", "-Wall", "-Wextra", "-I", str(STUBS / "src"))

_log = logging.getLogger(__name__)


def build(
    board: str,
    out: Path,
    *,
    rx_buffer: int = DEFAULT_RX_BUFFER,
    heap: int = DEFAULT_HEAP,
    sources: Sequence[Path] = (),
    bug: str | None = None,
    optimize: str = "s",
    compiler: str | None = None,
    cflags: Sequence[str] = (),
    sanitize: bool = False,
) -> Path:
    """Build the server as `out`, with DWARF, and return that path. The compiler's warnings are logged.

    Each public function in `sources` that has the packed signature joins the system library. With `bug`,
    the files that it changes are kept in the folder `<out>.src`, to which the DWARF then points. `sanitize`
    adds checks of addresses and of undefined behaviour; a board's build then runs only in the emulator.
    """
    _check_options(board, rx_buffer, heap, optimize)
    _check_paths(out, sources)
    tools = toolchain(BOARDS[board], compiler)
    own_sources = [*_server_sources(out, bug), STUBS / "ports" / board / "port.c"]
    if sanitize:
        cflags = (*_sanitizer_flags(board, tools, compiler), *cflags, sanitizer.NO_LTO)
        if BOARDS[board].bare_metal:  # the host has the compiler's own
            own_sources.append(sanitizer.RUNTIME)
    user_sources = [source.resolve() for source in sources]
    flags = [
        *tools.compile_flags,
        *(f"-O{optimize}", "-g", "-ffunction-sections", "-fdata-sections", "-I", str(STUBS / "include")),
        *(f"-DMINRPC_RX_BUFFER_SIZE={rx_buffer}", f"-DMINRPC_HEAP_SIZE={heap}"),
        *cflags,
    ]
    with tempfile.TemporaryDirectory(prefix="testbench-build-") as folder:
        scratch = Path(folder)
        table = scratch / "kernel_table.c"
        table.write_text(kernel_table(_kernel_names(tools, flags, user_sources)), encoding="utf-8")
        jobs = [[*_OWN_FLAGS, *flags, str(source)] for source in own_sources]
        jobs += [[*flags, str(source)] for source in user_sources]
        jobs += [[*flags, "-g0", str(table)]]
        objects = [scratch / f"{index}.o" for index in range(len(jobs))]
        with ThreadPoolExecutor(os.cpu_count()) as pool, ExitStack() as stack:
            stack.callback(tools.stop)  # or an interrupted build waits for its compilers
            runs = list(pool.map(lambda job, target: tools.run("-c", *job, "-o", target), jobs, objects))
        linked = scratch / "firmware"
        runs.append(tools.run(*objects, *_layout(board, scratch), *cflags, *tools.link_flags, "-o", linked))
        write_atomically(out, linked.read_bytes())
        out.chmod(linked.stat().st_mode)
    for run in runs:
        if run.stderr:
            _log.warning("%s", printable_lines(run.stderr.rstrip()))
    return out


def _check_options(board: str, rx_buffer: int, heap: int, optimize: str) -> None:
    if board not in BOARDS:
        raise UsageError(f"there is no port for the board {board!r}; the boards are {', '.join(BOARDS)}")
    if optimize not in OPTIMIZATION_LEVELS:
        raise UsageError(
            f"the optimization level is one of {', '.join(OPTIMIZATION_LEVELS)}, not {optimize!r}"
        )
    for what, size in ("receive buffer", rx_buffer), ("heap", heap):
        if not _MIN_SIZE <= size <= _MAX_SIZE:
            raise UsageError(f"the {what} takes {_MIN_SIZE} to {_MAX_SIZE:,} bytes, not {size:,}")


def _check_paths(out: Path, sources: Sequence[Path]) -> None:
    if out.is_dir():
        raise UsageError(f"cannot write {out}: it is a folder")
    for source in sources:
        if not source.is_file():
            raise UsageError(f"cannot read the source {source}: there is no such file")


def _sanitizer_flags(board: str, tools: Toolchain, compiler: str | None) -> Sequence[str]:
    if BOARDS[board].bare_metal:
        is_clang = compiler is None or "clang" in tools.run("--version").stdout
        return sanitizer.FLAGS["clang"] if is_clang else (*sanitizer.FLAGS["gcc"], sanitizer.POINTER_CHECKS)
    if compiler is None:
        raise UsageError("Zig has no AddressSanitizer for the host: add --cc gcc, or build for mps2-an385")
    return sanitizer.HOST_FLAGS


def _server_sources(out: Path, bug: str | None) -> list[Path]:
    sources = {path.name: path for path in sorted((STUBS / "src").glob("*.c"))}
    if bug is not None:
        for path, text in find_bug(bug).patched_sources().items():
            copy = out.absolute().with_name(f"{out.name}.src") / Path(path).name
            write_atomically(copy, text)
            sources[copy.name] = copy
    return list(sources.values())


def _kernel_names(tools: Toolchain, flags: Sequence[str], sources: Sequence[Path]) -> list[str]:
    names = [name for source in sources for name in find_kernels(tools.run("-E", *flags, source).stdout)]
    if sources and not names:
        _log.warning("no source has a public function with the packed signature, so none is registered")
    return names


def _layout(board: str, scratch: Path) -> list[str]:
    """The flags that place the code in a board's memory."""
    if not BOARDS[board].bare_metal:
        return []
    parts = STUBS / "ports" / board / "memory.ld", STUBS / "ports" / "sections.ld"
    script = scratch / "link.ld"  # Zig takes only one
    script.write_bytes(b"".join(part.read_bytes() for part in parts))
    return ["-T", str(script), "-Wl,--gc-sections", "-Wl,--entry=reset_handler"]
