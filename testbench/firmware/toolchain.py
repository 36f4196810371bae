"""The C compiler for a board, and how to run it."""

import importlib.util
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from testbench.errors import Error, UsageError
from testbench.links.process import split_command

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

    def run(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        try:
            done = subprocess.run(
                [*self.command, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise UsageError(f"cannot run the compiler {self.command[0]}: {error.strerror}") from error
        if done.returncode:
            raise BuildError(f"the build failed:\n{done.stderr.strip() or f'exit status {done.returncode}'}")
        return done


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
