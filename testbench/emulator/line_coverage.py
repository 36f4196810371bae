"""The source coverage of a link's firmware, for `check` and for pytest."""

from testbench.emulator.coverage.coverage import summarize
from testbench.emulator.coverage.lcov import Tracefile
from testbench.emulator.link import EmulatorLink
from testbench.emulator.symbols.unwind import unwinder_for
from testbench.errors import UsageError
from testbench.links.base import Link


def require_lines(link: Link) -> EmulatorLink:
    """The emulator of a link that has one. Raises `UsageError` if its firmware has no source lines."""
    emulator, name = link.emulator, link.traits.name
    assert isinstance(emulator, EmulatorLink)
    if not any(unit.lines for unit in unwinder_for(emulator.machine.image.program).source.units):
        raise UsageError(
            f"coverage needs source lines, and {name} has none: build with -g, or give --symbols"
        )
    return emulator


def line_coverage(link: Link) -> Tracefile:
    """Since the link was opened, with its boot. Raises as `require_lines` does, or `LinkClosed`."""
    emulator = require_lines(link)
    return summarize(emulator.machine.image.program, emulator.coverage()).counts
