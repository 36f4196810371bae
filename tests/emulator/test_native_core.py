"""The library itself: when it is loaded, that it is never stale, and that no firmware can upset it."""

import ctypes
import random
import shutil
import subprocess
import sys
from contextlib import suppress
from itertools import takewhile

import pytest

from testbench.emulator import instruments, native
from testbench.emulator.gdb_server import halting
from testbench.emulator.native import build, meter
from testbench.errors import Error, LinkError
from tests.emulator.probes import ask, probe, word


def test_the_simulator_does_not_load_it():
    code = "import sys, testbench; testbench.connect('sim://').close(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "testbench.client" in modules or "minrpc.client" in modules
    assert "testbench.emulator" not in modules


def test_a_library_that_is_older_than_its_sources_is_not_loaded(tmp_path, monkeypatch):
    native.library()
    folder = shutil.copytree(build.FOLDER, tmp_path / "native")
    monkeypatch.setattr(build, "FOLDER", folder)
    monkeypatch.setattr(build, "find_spec", lambda name: None)
    assert native.library.__wrapped__().core_run
    with (folder / "models" / "st" / "usart.c").open("a") as source:
        source.write("// changed\n")
    with pytest.raises(LinkError, match=r"out of date \(the ziglang package is not installed\)"):
        native.library.__wrapped__()


def test_edges_are_counted_by_magnitude(link):
    def run(rounds):
        link.reset()
        ask(link, b"c" + word(rounds))
        return link.new_edges()

    link.new_edges()
    assert run(40) > 0
    assert run(48) == 0
    assert run(1000) > 0


def test_the_cycle_counter_of_rv32_is_on_virtual_time(boot):
    link = boot(probe("rv32"))
    script = b"yc" + word(1000) + b"y"
    reply = ask(link, script)
    assert 3000 < int.from_bytes(reply[5:], "little") - int.from_bytes(reply[:4], "little") < 10_000
    link.reset()
    assert ask(link, script) == b">" + reply


REGISTERS = {
    "m3": [(0xE000E000, 0x20), (0xE000E100, 0x420), (0xE000ED00, 0x28), (0xE000EF00, 4), (0x40004000, 0x14)],
    "rv32": [(0x02000000, 4), (0x02004000, 8), (0x0200BFF8, 8), (0x0C000000, 0x110), (0x0C200000, 8)],
}


def test_any_values_in_the_modelled_registers_end_in_a_verdict_that_repeats(boot, cpu):
    link, dice = boot(probe(cpu), budget=50_000), random.Random(1)

    def outcome(script):
        link.reset()
        with suppress(Error):
            ask(link, script)
        return link.machine.now, link.machine.engine.registers()

    for _ in range(40):
        places = (start + dice.randrange(0, size, 4) for start, size in dice.choices(REGISTERS[cpu], k=12))
        values = (dice.choice([0, 1, 7, 0xFFFFFFFF, dice.getrandbits(32)]) for _ in range(12))
        script = b"i" + b"".join(
            b"w%br%b" % (word(at) + word(value), word(at)) for at, value in zip(places, values, strict=True)
        )
        assert outcome(script) == outcome(script)


def test_python_mirrors_each_structure_and_enum_of_the_library():
    facts = takewhile(lambda fact: fact.name, native.library().core_layout())
    theirs = {fact.name.decode(): fact.value for fact in facts}
    structures = [each for each in vars(native).values() if isinstance(each, type(ctypes.Structure))]
    ours = {each.__name__: ctypes.sizeof(each) for each in structures if each.__module__ == native.__name__}
    ours |= {"Debug": ctypes.sizeof(halting._Debug), "Watchpoint": 4 * len(halting.Watchpoint._fields)}
    ours |= {
        "Comparison": instruments._COMPARISON.size,
        "PreemptionPoint": instruments._PREEMPTION_POINT.size,
    }
    ours |= {each.__name__: ctypes.sizeof(each) for each in (meter.Moment, meter.Thresholds, meter.Meter)}
    ours |= {"MAX_PERIPHERALS": native.MAX_PERIPHERALS, "MAX_PORTS": native.MAX_PORTS}
    enums = {"MAPPING": native.MappingKind, "EXIT": native.Exit, "TRAP": native.TrapKind}
    enums |= {"RESET": native.ResetCause, "USES": native.Uses, "HALT": halting.Reason}
    ours |= {f"{prefix}_{max(enum).name}": max(enum) for prefix, enum in enums.items()}
    assert ours == theirs
