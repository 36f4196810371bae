"""The C compiler for a board, and how to run it."""

import importlib.util
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from testbench.errors import Error, UsageError
from testbench.links.transports.process import Process, running_tool, split_command

STUBS = Path(__file__).resolve().parents[2] / "firmware_stubs"


class BuildError(Error):
    """The compiler or the linker refused. The message holds what it said."""


@dataclass(frozen=True)
class Board:
    zig_flags: tuple[str, ...] = ()
    gcc_flags: tuple[str, ...] = ()
    bare_metal: bool = True


BOARDS = {
    "mps2-an385": Board(
        ("-target", "thumb-freestanding-eabi", "-mcpu=cortex_m3"), ("-mthumb", "-mcpu=cortex-m3")
    ),
    "virt-rv32": Board(
        ("-target", "riscv32-freestanding-none", "-mcpu=generic_rv32+m+a+c+zicsr"),
        ("-march=rv32imac_zicsr", "-mabi=ilp32"),
    ),
    "host": Board(bare_metal=False),
}


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]  # with the flags that choose the CPU
    compile_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    _started: list[Process] = field(default_factory=list, compare=False, repr=False)

    def stop(self) -> None:
        """End the runs that other threads still wait for."""
        for process in self._started:
            process.stop()

    def run(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        words = [*self.command, *arguments]
        try:
            with running_tool(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
                self._started.append(process)
                output, errors = (data.decode("utf-8", "replace") for data in process.communicate())
        except OSError as error:
            raise UsageError(f"cannot run the compiler {self.command[0]}: {error.strerror}") from error
        if process.returncode:
            raise BuildError(f"the build failed:\n{errors.strip() or f'exit status {process.returncode}'}")
        return subprocess.CompletedProcess(words, 0, output, errors)


def _zig() -> Sequence[str]:
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        raise UsageError("no C compiler: run `pip install ziglang`, or name one with --cc")
    return str(Path(package.origin).with_name("zig")), "cc"


def toolchain(board: Board, compiler: str | None) -> Toolchain:
    """Zig's compiler, or the one named, which must take GCC's flags."""
    if compiler is not None:
        startup = ("-nostartfiles",) if board.bare_metal else ()
        return Toolchain((*split_command(compiler), *board.gcc_flags), link_flags=(*startup, "-lm"))
    bare = ("-isystem", str(STUBS / "libc"), "-fno-unwind-tables") if board.bare_metal else ()
    # Left alone, Zig adds UBSan at -O0, and builds its own runtime again for each level of optimization.
    return Toolchain((*_zig(), *board.zig_flags), ("-fno-sanitize=undefined", *bare), ("-Os", "-g"))
