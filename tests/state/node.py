"""Builds of the sensor node example, sound and with each of its bugs. The benchmarks use them too."""

import hashlib
import re
import tempfile
from pathlib import Path

from testbench.firmware.bugs import bugs
from testbench.firmware.toolchain import Board, toolchain
from tests.builds import CACHE

NODE = Path(__file__).parents[2] / "examples" / "sensor_node"
DESCRIPTION = NODE / "sensor_node.toml"
BOARD = "stm32g071rb"
BUGS = bugs(NODE)


def build(bug=None):
    sources = {path.name: path.read_text("utf-8") for path in sorted(NODE.glob("*.[chl]*"))}
    sources |= BUGS[bug].patched_sources() if bug else {}
    folder = CACHE / hashlib.sha256(repr(sources).encode()).hexdigest()[:16]
    if not (folder / "node.elf").exists():
        folder.mkdir(parents=True, exist_ok=True)
        tools = toolchain(Board(("-target", "thumb-freestanding-eabi", "-mcpu=cortex_m0plus")), None)
        with tempfile.TemporaryDirectory(dir=folder) as name:  # workers that race each replace it whole
            scratch = Path(name)
            for file, text in sources.items():
                (scratch / file).write_text(text, "utf-8")
            flags = "-Os", "-g", "-Wall", "-Wextra", "-Werror", "-Wl,-e,reset_handler"
            tools.run(
                *flags, "-T", scratch / "node.ld", *sorted(scratch.glob("*.c")), "-o", scratch / "node.elf"
            )
            (scratch / "node.elf").replace(folder / "node.elf")
    return folder / "node.elf"


def target(bug=None, description=DESCRIPTION):
    return f"{build(bug)}?board={BOARD}&protocol={description}"


def messages_only(folder):
    """The description without its state, as a file in that folder."""
    path = Path(folder) / "messages_only.toml"
    text = re.sub(r"(?m)^(setup|after|uses|reads_back|saves) = .*\n", "", DESCRIPTION.read_text("utf-8"))
    path.write_text(text, "utf-8")
    return path
