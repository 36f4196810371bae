"""Builds of the motor example."""

from pathlib import Path

from testbench.firmware.toolchain import BOARDS, toolchain

MOTOR = Path(__file__).parents[2] / "examples" / "motor"


def build(out, script, *arguments):
    tools = toolchain(BOARDS["mps2-an385"], None)
    flags = *tools.compile_flags, *tools.link_flags, "-Wl,--entry=reset_handler"
    assert not tools.run(*flags, "-T", script, *arguments, "-o", out).stderr
    return out
