"""Builds of the firmware in firmware/, which uses interrupts. They are kept until a source changes."""

import functools
import hashlib
import tempfile
from pathlib import Path

from testbench.firmware.bugs import find_bug
from testbench.firmware.toolchain import STUBS, Board, toolchain
from tests.builds import CACHE
from tests.emulator.probes import TARGETS, line_of

FOLDER = Path(__file__).parent / "firmware"
STM32F4_BOARD = FOLDER / "stm32f4.toml"
METER = FOLDER / "meter.toml"
PARSER = FOLDER / "parser.toml"
LOGGER = FOLDER / "logger.toml"
STM32F4_VERSION_2 = FOLDER.parent / "probe" / "stm32f4-version-2.toml"
APPLIANCE = FOLDER / "appliance.toml"
STORE = FOLDER / "store.toml"
HABITS = FOLDER / "habits.toml"
CORES = ("m0", "m3", "m4", "rv32")  # "m4" has an FPU
RX_BUFFER = 2048

# What nested_interrupts.c prints in QEMU: handlers run, the deepest nesting, and a hash.
NESTED_RESULTS = {
    "m0": b"0000481d 00000004 f6944f10\n",
    "m3": b"00004837 00000005 96ec7700\n",
    "m4": b"00004b7a 00000007 c51e4f17\n",
}


def scheduler(cpu, *flags, bug=None):
    """The server as a task, for the default board. scheduler.c lists the flags."""
    port = "scheduler_rv32.c" if cpu == "rv32" else "scheduler_cortex_m.c"
    return _link(cpu, ("scheduler.c", port), flags, _server(cpu, bug), _default_layout(cpu))


def ring(cpu, *flags):
    """The server behind a receive interrupt, with no scheduler. ring.c lists the flags."""
    return _link(cpu, ("ring.c",), flags, _server(cpu, None), _default_layout(cpu))


def meter(cpu, *flags, port=()):
    """A device for METER, behind ring.c with the flags `port`. meter.c lists the bugs."""
    return _link(cpu, ("meter.c",), flags, [_compile(cpu, FOLDER / "ring.c", port)], _default_layout(cpu))


def parser(cpu, *flags):
    """A device for PARSER, behind ring.c. Its stack and its time grow with its input."""
    return _link(cpu, ("parser.c",), flags, [_compile(cpu, FOLDER / "ring.c")], _default_layout(cpu))


def logger(cpu, *flags):
    """A device for LOGGER, on a Cortex-M. logger.c lists the bugs."""
    return _link(cpu, ("logger.c",), flags, (), _default_layout(cpu))


def nested_interrupts(cpu):
    return _link(cpu, ("nested_interrupts.c",), (), (), _default_layout(cpu))


def result_types(cpu):
    return _link(cpu, ("result_types.c",), (), (), _default_layout(cpu))


def exception_rules():
    """It prints ABCDEFGHI."""
    return _link("m3", ("exception_rules.c",), (), (), _default_layout("m3"))


def processor(cpu, *flags):
    """A letter for each rule of the Cortex-M. processor.c lists the flags."""
    return _link(cpu, ("processor.c",), flags, (), _default_layout(cpu))


def stm32f4(*flags, bug=None):
    """The server on USART1, polled, for STM32F4_BOARD. stm32f4.c lists the flags."""
    return _link("m3", ("stm32f4.c",), flags, _server("m3", bug), (FOLDER / "stm32f4.ld",))


def chip(family, *flags):
    """One-letter commands for the board stm32 + `family`. chip.c lists the flags."""
    cpu = "m0" if family == "g0" else "m3"
    return _link(cpu, ("chip.c",), (f"-D{family.upper()}", *flags), (), (FOLDER / "chip.ld",))


def chip_line(mark):
    return line_of(mark, FOLDER / "chip.c")


def register_firmware():
    """For models/registers.py."""
    return _link("m0", ("registers.c",), (), (), (FOLDER / "chip.ld",))


def appliance(family, *flags):
    """A device for APPLIANCE, on an F4 or a G0. appliance.c lists the flags."""
    cpu = "m0" if family == "g0" else "m3"
    return _link(cpu, ("appliance.c",), (f"-D{family.upper()}", *flags), (), (FOLDER / "chip.ld",))


def appliance_line(mark):
    return line_of(mark, FOLDER / "appliance.c")


def receiver(*flags):
    return _link("m0", ("receiver.c",), flags, (), (FOLDER / "chip.ld",))


def button(*flags):
    """For the board stm32f4. button.c lists the flags."""
    return _link("m3", ("button.c",), flags, (), (FOLDER / "chip.ld",))


def store(*flags):
    """A device for STORE, on a G0. store.c lists the bugs."""
    return _link("m0", ("store.c",), flags, (), (FOLDER / "chip.ld",))


def swapper(*flags):
    """A G0 that takes updates over raw SMP. swapper.c lists the bugs."""
    return _link("m0", ("swapper.c",), flags, (), (FOLDER / "chip.ld",))


def habits(*flags):
    """A device for HABITS, on the board stm32f1. habits.c lists the flags."""
    return _link("m3", ("habits.c",), flags, (), (FOLDER / "chip.ld",))


def habits_line(mark):
    return line_of(mark, FOLDER / "habits.c")


def _default_layout(cpu):
    board = "virt-rv32" if cpu == "rv32" else "mps2-an385"
    return STUBS / "ports" / board / "memory.ld", STUBS / "ports" / "sections.ld"


def _run(cpu, *arguments, compiling):
    target, model = TARGETS[cpu]
    tools = toolchain(Board(("-target", target, f"-mcpu={model}")), None)
    flags = ["-Os", "-g", "-Wall", "-Wextra", "-Werror", "-ffunction-sections", *tools.compile_flags]
    flags += [f"-I{STUBS / folder}" for folder in ("include", "src", "ports")]
    flags += [f"-DMINRPC_RX_BUFFER_SIZE={RX_BUFFER}", "-DMINRPC_HEAP_SIZE=65536"]
    tools.run(*(flags if compiling else tools.link_flags), *arguments)


@functools.cache
def _digest(*files):
    return hashlib.sha256(repr([(str(path), path.read_bytes()) for path in files]).encode()).hexdigest()


@functools.cache
def _common_digest():
    """Of what any build may read. Its own source and linker scripts are in its key."""
    return _digest(*sorted([*STUBS.rglob("*.*"), *FOLDER.glob("*.h"), Path(__file__)]))


def _cached(name, key, make):
    """`make` writes the file that it is given. Workers that race for it each replace it whole."""
    out = CACHE / hashlib.sha256(repr((name, key, _common_digest())).encode()).hexdigest()[:16] / name
    if not out.exists():
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
            make(Path(scratch) / name)
            (Path(scratch) / name).replace(out)
    return out


def _compile(cpu, source, flags=()):
    def make(out):
        _run(cpu, *flags, "-c", source, "-o", out, compiling=True)

    return _cached(f"{source.stem}.o", (cpu, _digest(source), flags), make)


def _server(cpu, bug):
    sources = {path.name: path for path in sorted((STUBS / "src").glob("*.c"))}
    for path, text in (find_bug(bug).patched_sources() if bug else {}).items():
        name = Path(path).name
        sources[name] = _cached(name, bug, functools.partial(Path.write_text, data=text, encoding="utf-8"))
    return [_compile(cpu, source) for source in sources.values()]


def _link(cpu, sources, flags, server, layout):
    objects = [*(_compile(cpu, FOLDER / source, flags) for source in sources), *server]

    def make(out):
        script = out.with_suffix(".ld")
        script.write_bytes(b"".join(part.read_bytes() for part in layout))
        options = ["-T", script, "-Wl,--gc-sections", "-Wl,--entry=reset_handler"]
        _run(cpu, *objects, *options, "-o", out, compiling=False)

    return _cached(f"{Path(sources[0]).stem}.elf", (objects, _digest(*layout)), make)
