"""What is said of a stop, and whose fault it is taken to be."""

from pathlib import Path

import pytest

from testbench.emulator.image.elf import load
from testbench.emulator.link import EmulatorLink
from testbench.errors import LinkClosed, LinkError
from tests.emulator.probes import FOLDER, STM32_BOARD, ask, crash, functions, hang, line_of, probe, word

CALLERS = ["obey", "start"]
BUILDS = [
    ("m0",),
    ("m3", "-gdwarf-4"),
    ("m3", "-gdwarf-5"),
    ("m3", "-O0"),
    ("rv32",),
    ("rv32", "-O0", "-gdwarf-5"),
]


@pytest.mark.parametrize("build", BUILDS, ids=" ".join)
def test_a_bus_fault_has_its_address_lines_and_inlined_callers(boot, build):
    stop = crash(boot(probe(*build)), b"r" + word(0x9000_0000))
    assert (stop.kind, stop.summary) == ("bus fault", "bus fault: read from 0x90000000")
    assert [(place.function, place.line, place.inlined) for place in stop.chain] == [
        (name, line_of(name), name == "load") for name in ("load", "peek", *CALLERS)
    ]
    assert {Path(place.file) for place in stop.chain} == {FOLDER / "probe.c"}
    assert stop.registers["pc"] == stop.chain[0].address
    assert 0x9000_0000 in stop.registers.values()


def test_what_was_sent_before_a_crash_comes_first(link):
    link.write(b"e1ue2", 0)
    assert link.read(0) == b"1"
    for _ in range(2):
        with pytest.raises(LinkClosed, match="illegal instruction"):
            link.read(0)


@pytest.mark.parametrize(
    ("request_", "kind", "innermost"),
    [
        (b"w" + word(0x9000_0000) + word(1), "bus fault", ["poke"]),
        (b"k", "write to flash", ["poke"]),
        (b"u", "illegal instruction", ["illegal"]),
        (b"B", "breakpoint", []),
        (b"j" + word(0), "wild jump", ["jump"]),
        (b"j" + word(0x4000_0001), "wild jump", ["jump"]),
        (b"j" + word(0xFFFF_FFF9), "wild jump", ["jump"]),
        (b"j" + word(0x2000_0001), "wild jump", ["jump"]),
        (b"j" + word(0x8040_0000), "wild jump", ["jump"]),
        (b"+", "bus fault", ["drive::Motor::set", "throttle_up"]),
    ],
)
def test_each_kind_of_crash(link, request_, kind, innermost):
    stop = crash(link, request_)
    assert (stop.kind, functions(stop)) == (kind, innermost + CALLERS)


def test_a_cortex_m0_faults_at_an_unaligned_access(boot):
    request = b"r" + word(0x2000_0001)
    assert len(ask(boot(probe("m3")), request)) == 4
    assert "unaligned" in crash(boot(probe("m0")), request).summary


def test_a_call_without_the_thumb_bit(boot):
    stop = crash(boot(probe()), b"j" + word(load(probe()).addresses["count"] & ~1))
    assert stop.summary.endswith("without the Thumb bit")
    assert stop.chain[0].line == line_of("jump")


@pytest.mark.parametrize("history", [0, 700])
def test_a_smashed_return_address_names_the_function_that_returned(link, history):
    for _ in range(history):
        assert ask(link, b"e!") == b"!"
    stop = crash(link, b"s\x08")
    assert stop.summary == "wild jump: to 0x11111110, not code"
    assert stop.chain[0].function == "smash"


@pytest.mark.slow
def test_a_stack_overflow_reads_the_same_wherever_the_stack_ran_out(link):
    chains = set()
    for used in range(0, 64, 8):
        link.reset()
        stop = crash(link, bytes([ord("o"), used]))
        assert stop.kind == "stack overflow"
        chains.add(stop.chain)
    assert len(chains) == 1
    assert functions(stop) == ["ping", "pong", "recurse_with_less_stack", *CALLERS]


def test_a_stack_overflow_in_a_stripped_file(boot):
    assert crash(boot(probe("m3", link=("--strip-all",))), b"o\0").kind == "stack overflow"


def test_an_abort_shows_who_called_it(link):
    stop = hang(link, b"a")
    assert stop.kind == "spin"
    assert [(place.function, place.line) for place in stop.chain[:2]] == [
        (name, line_of(name)) for name in ("halt", "give_up")
    ]
    assert hang(link, b"e!") == stop


@pytest.mark.slow
def test_a_spin_reads_the_same_wherever_the_budget_ended(boot, cpu, monkeypatch):
    chains = set()
    for length in range(1000, 1020):
        monkeypatch.setattr("testbench.emulator.running.runner.SLICE", length)
        stop = hang(boot(probe(cpu), budget=length * 3), b"l")
        chains.add(stop.chain)
    assert len(chains) == 1
    assert functions(stop) == ["toil", *CALLERS]


@pytest.mark.parametrize("request_", [b"f", b"z", b"ia", b"if", b"iz"])
def test_a_loop_that_no_interrupt_could_end_is_a_spin(link, request_):
    assert hang(link, request_).kind == "spin"


def test_without_dwarf_there_are_function_names(boot, cpu):
    stop = crash(boot(probe(cpu, link=("--strip-debug",))), b"+")
    assert functions(stop) == ["drive::Motor<int, 4>::set(int)", "throttle_up", *CALLERS]
    assert {place.file for place in stop.chain} == {None}


def test_a_stripped_file_has_addresses(boot, cpu):
    known = hang(boot(probe(cpu)), b"a")
    stop = hang(boot(probe(cpu, link=("--strip-all",))), b"a")
    assert [place.address for place in stop.chain] == [place.address for place in known.chain]
    assert str(stop.chain[0]) == f"{known.chain[0].address:#010x}"


def test_the_dwarf_of_discarded_code_is_not_mistaken_for_what_lies_at_address_zero():
    path = probe("m3", '-DINTERRUPTS="udf #0"', link=("--gc-sections",))
    with EmulatorLink(path) as link:
        chain = link.diagnose().chain
    assert [(place.function, Path(place.file).name) for place in chain] == [("start", "probe.c")]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (b"m", r"reads a register at 0x\w+004.*, which the board \S+ does not have: add it .* --board"),
        (b"M", r"waits for the register at 0x\w+ .*to change"),
        (b"h", "semihosting|no CSR 0x7c0"),
    ],
)
def test_what_the_emulator_lacks_is_no_verdict(link, request_, message):
    with pytest.raises(LinkError, match=message) as caught:
        ask(link, request_)
    assert "obey at " in str(caught.value)
    assert link.diagnose() is None


@pytest.mark.parametrize("address", [0x40090004, 0x40004800, 0x40004100, 0x41414141, 0x10020004, 0x10000100])
def test_a_pointer_from_the_host_is_a_bus_fault_even_among_the_registers(link, address):
    assert crash(link, b"r" + word(address)).summary == f"bus fault: read from {address:#010x}"


@pytest.mark.parametrize("wait", ["wfi", "nop"])
def test_firmware_that_is_driven_by_interrupts_is_idle_between_them(boot, wait):
    link = boot(probe("m3", f'-DINTERRUPTS="{wait}"'))
    assert ask(link, b"echo") == b"echo"
    assert link.diagnose() is None


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0x40023800 = 0x03030083", "", "waits for the register at 0x40023800 to change"),
        ("0x40023800", "0x40023000", "reads a register at 0x40023800"),
        ("rx_ready = 0x20", "rx_ready = 0x10", r"takes no byte from it: check \[uart\]"),
        ("tx_ready = 0xc0", "tx_ready = 0x01", r"takes no byte from it: check \[uart\]"),
    ],
)
def test_a_wrong_board_file_is_no_verdict(tmp_path, old, new, message):
    board = tmp_path / "board.toml"
    board.write_text(STM32_BOARD.read_text().replace(old, new))
    with pytest.raises(LinkError, match=message):
        ask(EmulatorLink(probe("m3", "-DSTM32", flash=0x08000000), str(board)), b"e!")
