"""The STM32 boards: their UARTs and timers, what is assumed of other registers, and what is beyond us."""

import re

import pytest

import testbench
from testbench.emulator.link import EmulatorLink
from testbench.errors import LinkClosed, Unsupported, UsageError
from tests.emulator.firmwares import STM32F4_VERSION_2, chip, chip_line, stm32f4
from tests.emulator.probes import ask, crash, functions, word


@pytest.fixture
def start(boot):
    return lambda family="f4", *flags, **options: boot(
        chip(family, *flags), board=f"stm32{family}", **options
    )


@pytest.mark.slow
@pytest.mark.parametrize("family", ["f1", "f4", "g0", "l4"])
def test_each_family_boots_and_receives_by_interrupt(start, family):
    link = start(family)
    assert ask(link, b"e\xffe!") == b"\xff!"
    assert link.read(0.01) == b""
    assert ask(link, b"i") == b"\x01"  # the line has gone idle once
    assert link.diagnose() is None


def test_what_start_up_code_waits_for_is_assumed_and_listed_with_its_line(start):
    source = "chip.c"
    expected = [
        ("bit 25 of 0x40023800 becomes 1", "start_clock", "lock"),
        ("bit 25 of 0x40023800 becomes 0", "await", "await"),
        ("bit 25 of 0x40023800 becomes 1", "await", "await"),
        ("bits 0xc of 0x40023808 become 0xc", "await", "await"),
    ]
    for text, (change, function, mark) in zip(start().assumptions(), expected, strict=True):
        assert text.startswith(f"{change}, for the wait in {function} at ")
        assert text.endswith(f"{source}:{chip_line(mark)}")


def test_a_pll_that_must_stop_and_then_lock():
    with testbench.connect(stm32f4("-DPLL", "-DSYSTICK"), board="stm32f4") as device:
        assert device.system_lib()["echo"](7) == 7


def test_a_failure_that_follows_an_assumption_says_so(start):
    link = start()
    before = link.assumptions()
    with pytest.raises(LinkClosed, match=r"(?s)bus fault.*assumption that bit 1 of 0x40006400 becomes 1"):
        ask(link, b"a")
    link.reset()
    assert link.assumptions() == before


def test_trials_leave_no_coverage(start):
    link = start()
    halt = link.machine.image.program.addresses["halt"] & ~1
    assert halt not in {address for address, _ in link.coverage().blocks}


def test_a_pin_that_a_request_waits_for_is_never_assumed(start):
    link = start("f4", "-DPOLLED")
    link.write(b"g", 0)
    with pytest.raises(Unsupported, match=r"waits for the register at 0x40020010 \(GPIOA\) .* drive_pin"):
        link.read(0.1)
    assert len(link.assumptions()) == 4


@pytest.mark.parametrize("flags", [(), ("-DTIMER_TICK",)], ids=["SysTick", "TIM3"])
def test_a_delay_takes_its_time_at_the_clock_that_the_firmware_has_set(start, flags):
    link = start("f4", *flags)
    link.write(b"d\x0a", 0)
    before = link.machine.seconds
    assert link.read(2) == b"."
    assert link.machine.seconds - before == pytest.approx(1, abs=0.002)


@pytest.mark.parametrize("flags", [("-DCONSOLE",), ("-DCONSOLE", "-DPOLLED")], ids=["interrupt", "polled"])
def test_the_uart_is_the_one_that_receives_and_a_console_stays_apart(start, flags):
    assert ask(start("f4", *flags), b"e!") == b"!"
    with EmulatorLink(chip("f4", *flags), "stm32f4", uart="usart1") as console:
        assert ask(console, b"e!") == b"#"


def test_with_two_receivers_the_user_chooses(start):
    with pytest.raises(UsageError, match="receives on USART1 and USART2: choose one with --uart"):
        start("f4", "-DTWO_RECEIVERS")
    with pytest.raises(UsageError, match="has no UART UART99: it has USART1, USART2"):
        start("f4", "-DTWO_RECEIVERS", uart="UART99")
    assert ask(start("f4", "-DTWO_RECEIVERS", uart="USART2"), b"e!") == b"!"


@pytest.mark.parametrize("family", ["f4", "g0"])
def test_a_uart_that_is_not_read_overruns(start, family):
    link = start(family)
    assert ask(link, b"me1e2e3") == b""
    assert link.diagnose().summary.startswith("overrun: 5 of the host's bytes were lost")
    assert ask(link, b"!") == b"!"  # the first byte was kept


def test_polled_firmware_is_overrun_only_at_a_given_rate(start):
    assert ask(start("f4", "-DPOLLED"), b"me1e2e3") == b"123"
    link = start("f4", "-DPOLLED", baud=115_200)
    assert ask(link, b"e1e2e3") == b"123"
    assert ask(link, b"me1e2e3") == b""
    assert link.diagnose().kind == "overrun"


def test_a_pause_keeps_the_line_idle_in_virtual_time(start):
    link = start()
    for _ in range(3):
        link.write(b"e!", 0)
        link.pause(0.001)
    assert ask(link, b"i") == b"!!!\x03"


def test_bit_banding_of_ram_and_of_registers(start):
    assert ask(start(), b"b") == word(1 << 9 | 1 << 17)


def test_code_that_was_copied_to_ram_runs_and_other_bytes_do_not(start):
    assert crash(start(), b"C").summary == "wild jump: to 0x20002000, not code"
    assert ask(start(), b"c") == b"\x07"


@pytest.mark.parametrize(("command", "kind"), [(b"x", "bus fault"), (b"X", "spin")])
def test_a_stop_in_a_handler_names_it_and_the_code_that_it_interrupted(start, command, kind):
    link = start()
    link.write(command, 0)
    link.advance(0.01)
    stop = link.diagnose()
    assert (stop.kind, functions(stop)) == (kind, ["on_tick", "delay", "obey", "reset_handler"])
    assert stop.chain[2].line == chip_line("interrupted")
    assert stop.lines()[2].startswith("  SysTick interrupted delay at ")


def test_an_error_handler_is_a_spin_although_the_receive_interrupt_is_enabled(start):
    link = start()
    assert ask(link, b"h") == b""
    assert functions(link.diagnose())[:2] == ["halt", "obey"]


@pytest.mark.parametrize(
    ("command", "message"), [(b"F\x01", "programs its flash"), (b"w", "may be waiting for IRQ 20")]
)
def test_what_the_emulator_cannot_do_is_no_verdict_and_a_reset_undoes_it(boot, command, message):
    link = boot(chip("f4"), board=str(STM32F4_VERSION_2))
    link.write(command, 0)
    with pytest.raises(Unsupported, match=rf"(?s){message}.*obey at "):
        link.read(0.1)
    link.reset()
    assert ask(link, b"e!") == b">!"


@pytest.mark.slow
def test_in_a_campaign_a_limit_of_ours_costs_only_the_cases_that_meet_it(cli, tmp_path):
    flags = "--board", "stm32f4", "--cases", 60, "--seed", 1, "--out", tmp_path
    # With semihost alone no call would be accepted, and that is no pass.
    done = cli("fuzz", stm32f4("-DPLL", "-DSYSTICK"), "--call", "semihost", "--call", "echo", *flags)
    lost = re.search(
        r"warning (\d+) cases? had no verdict: .* uses semihosting.*; in semihost at ", done.stdout
    )
    assert (done.returncode, 0 < int(lost[1]) < 60) == (0, True)
    assert "\n60 cases in " in done.stdout
    assert "\nassumed: bit 25 of 0x40023800 becomes 1, for the wait in reset_handler at " in done.stdout


@pytest.mark.slow
def test_check_tells_the_assumptions_of_the_boot_once(cli):
    firmware = stm32f4("-DPLL", bug="unknown-type-hang")
    done = cli("check", firmware, "--board", "stm32f4", "--only", "unknown-type-code")
    assert done.returncode == 1
    assert done.stdout.count("bit 25 of 0x40023800 becomes 1") == 1
    assert "\nassumed: bit 25 of 0x40023800 becomes 1" in done.stdout


def test_a_write_to_locked_flash_is_the_fault_of_the_firmware(start):
    assert crash(start(), b"F\x00").kind == "write to flash"
