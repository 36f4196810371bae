"""The nRF51 and the nRF52 as whole chips. models/test_nordic_*.py have their registers."""

import os
import re
import struct
from pathlib import Path

import pytest

from testbench import Emulator
from testbench.emulator.boards.catalog import load_board
from testbench.emulator.link import EmulatorLink
from testbench.emulator.qemu.link import QemuLink
from testbench.errors import Error, UsageError
from tests.emulator.firmwares import FOLDER, _link
from tests.emulator.probes import ask
from tests.emulator.qemu_sessions import exchange, needs_qemu, receive

EVERY_BYTE = bytes(range(256)) * 2


def nordic(*flags, layout="nordic.ld"):
    return _link("m0", ("nordic.c",), flags, (), (FOLDER / layout,))


def echo(link, data):
    link.send(data, 1)
    received = b""
    while len(received) < len(data) and (chunk := link.read(1)):
        received += chunk
    return received


@pytest.mark.parametrize(
    ("board", "flags"),
    [
        ("nrf51", ""),
        ("nrf51822", "-DINTERRUPT"),
        ("nrf52", "-DINTERRUPT"),
        ("nrf52810", "-DPOLLED_DMA"),
        ("nrf52832", "-DCOUNTED_DMA"),
        ("nrf52840", "-DCOUNTED_DMA -DPIN_RESET"),
    ],
)
def test_it_boots_and_echoes_again_after_a_reset(board, flags):
    with EmulatorLink(nordic(*flags.split()), board) as link:
        assert echo(link, EVERY_BYTE) == EVERY_BYTE
        link.reset()
        assert echo(link, b"again") == b"again"


@pytest.mark.parametrize(
    ("data", "reply"),
    [(b"abc", b"abc|0"), (b"abcdefghijkl", b"abcdefgh|ijkl0"), (b"abcdefghijklm", b"abcdefgh|ijkl1")],
)
def test_what_does_not_fit_the_uartes_buffer_waits_in_its_fifo_or_overruns(data, reply):
    with EmulatorLink(nordic("-DUNTIL_IDLE"), "nrf52") as link:
        assert exchange(link, data, len(reply)) == reply


def test_a_delay_that_also_looks_at_the_overflow_is_not_taken_to_wait_for_it():
    with EmulatorLink(nordic("-DDELAY"), "nrf51") as link:
        assert receive(link, 1) == b"0"


def test_a_call_of_a_softdevice_that_is_missing_is_no_verdict(cli):
    image = nordic("-DSUPERVISOR", layout="nordic_application.ld")
    done = cli("check", str(image), "--board", "nrf52", "--protocol", "smp")
    assert done.returncode == 2
    assert "calls a SoftDevice" in done.stdout + done.stderr


def test_the_same_call_is_the_firmwares_own_unless_a_softdevice_is_loaded(tmp_path):
    with EmulatorLink(nordic("-DSUPERVISOR"), "nrf52") as link:
        assert echo(link, b"mine") == b"mine"
    (mark := tmp_path / "mark.bin").write_bytes(struct.pack("<I", 0x51B1E5DB))
    with (
        pytest.raises(Error, match="calls a SoftDevice"),
        EmulatorLink(nordic("-DSUPERVISOR"), "nrf52", load=[f"{mark}@0x3004"]) as link,
    ):
        echo(link, b"mine")


def test_the_uicr_has_what_a_file_has_for_it(tmp_path):
    (words := tmp_path / "uicr.bin").write_bytes(struct.pack("<I", 0xF4000))
    with EmulatorLink(nordic("-DREGISTERS"), "nrf52", load=[f"{words}@0x10001014"]) as link:
        assert ask(link, requests(0x10001014, 0x10001018)) == struct.pack("<II", 0xF4000, 0xFFFFFFFF)


def test_pins_have_nordics_names():
    with EmulatorLink(nordic(), "nrf52") as link, pytest.raises(UsageError, match=r"P0.00 to P0.31, P1.00"):
        Emulator(link).read_pin("PA5")


@pytest.mark.parametrize(
    ("name", "flash", "ram", "ports"),
    [
        ("nrf51", 256, 32, 1),
        ("nRF51822-QFAB", 128, 16, 1),
        ("nrf51822_xxaa", 256, 16, 1),
        ("nrf52810", 192, 24, 1),
        ("nRF52832-QFAB-R7", 256, 32, 1),
        ("nrf52832", 512, 64, 1),
        ("nRF52833_xxAA", 512, 128, 3),
        ("nRF52840-QIAA-F-R", 1024, 256, 3),
    ],
)
def test_a_part_has_its_memory_and_its_ficr_says_so(name, flash, ram, ports):
    board = load_board(name)
    assert (len(board.flash[0]), len(board.ram[0]), len(board.uarts)) == (flash << 10, ram << 10, ports)
    with EmulatorLink(nordic("-DREGISTERS"), name) as link:
        words = ask(link, requests(0x10000010, 0x10000014, 0x10000034, 0x10000038, 0x1000010C))
    page_size, pages, blocks, block_size, kib = struct.unpack("<5I", words)
    assert page_size * pages == flash << 10
    assert (blocks * block_size >> 10 if "51" in name else kib) == ram


def test_a_later_series_is_refused():
    with pytest.raises(UsageError, match=r"cannot run the nrf5340: .* TrustZone"):
        load_board("nrf5340")


def requests(*steps):
    """An address is read, and a pair of an address and a value is written."""
    return b"".join(
        struct.pack("<cI", b"r", step) if isinstance(step, int) else struct.pack("<cII", b"w", *step)
        for step in steps
    )


TIMER, NVMC, GPIO, PAGE, UICR = 0x40009000, 0x4001E000, 0x50000000, 0x20000, 0x10001080
SAME_AS_IN_QEMU = [
    *(0x10000010, 0x10000014),
    # A counter of 8 bits that clears itself at 3.
    *[(TIMER + 0x504, 1), (TIMER + 0x508, 1), (TIMER + 0x540, 3), (TIMER + 0x200, 1), (TIMER, 1)],
    *[(TIMER + 8, 1), (TIMER + 0x44, 1), TIMER + 0x544, TIMER + 0x140] * 5,
    *[(TIMER + 0x304, 1 << 18), TIMER + 0x304, (TIMER + 0x308, 1 << 18), TIMER + 0x304],
    *[(NVMC + 0x504, 2), (NVMC + 0x508, PAGE), (NVMC + 0x508, PAGE + 0x400), NVMC + 0x400, PAGE],
    *[(NVMC + 0x504, 1), (PAGE, 0x12345678), (PAGE, 0xFF00FF0F), PAGE, (PAGE + 0x400, 5)],
    *[UICR, (UICR, 0x1234), UICR],
    *[(NVMC + 0x504, 0), (NVMC + 0x508, PAGE), PAGE],
    *[(NVMC + 0x504, 2), (NVMC + 0x508, PAGE), PAGE, PAGE + 0x400, (NVMC + 0x514, 1), UICR],
    *[GPIO + 0x700, (GPIO + 0x704, 0xC), (GPIO + 0x708, 0x4), (GPIO + 0x70C, 1), (GPIO + 0x508, 0x18)],
    *[GPIO + 0x510, GPIO + 0x514, (GPIO + 0x518, 0x10), GPIO + 0x710, (GPIO + 0x50C, 8), GPIO + 0x504],
]


@needs_qemu
def test_timer_flash_and_pins_agree_with_qemu():
    image, request = nordic("-DREGISTERS"), requests(*SAME_AS_IN_QEMU)
    reads = [step for step in SAME_AS_IN_QEMU if isinstance(step, int)]

    def named(reply):
        return [
            (hex(at), hex(word)) for at, (word,) in zip(reads, struct.iter_unpack("<I", reply), strict=True)
        ]

    with EmulatorLink(image, "nrf51") as ours, QemuLink(image, "nrf51") as theirs:
        assert named(exchange(ours, request, 4 * len(reads))) == named(
            exchange(theirs, request, 4 * len(reads))
        )


def test_qemu_has_no_usb():
    with pytest.raises(UsageError, match="QEMU has no USB"):
        QemuLink(nordic(), "nrf52", uart="USB")


@needs_qemu
def test_it_echoes_by_interrupt_in_qemu():
    with QemuLink(nordic("-DINTERRUPT"), "nrf51822") as link:
        assert exchange(link, b"hello", 5) == b"hello"


@needs_qemu
@pytest.mark.slow
@pytest.mark.skipif(
    not os.environ.get("TESTBENCH_NRF51_SMP"), reason="TESTBENCH_NRF51_SMP names no SMP firmware for an nRF51"
)
def test_smp_firmware_gets_the_same_verdicts_as_in_qemu(cli):
    """But for the checks that make requests pile up, which takes a UART that needs time to send."""

    def verdicts(target):
        output = cli("check", target, "--board", "nrf51", "--protocol", "smp").stdout
        found = re.findall(r"^(passed|failed|skipped) +([\w-]+)", output, re.MULTILINE)
        return {name: verdict for verdict, name in found if name not in ("burst", "no-free-buffer")}

    image = Path(os.environ["TESTBENCH_NRF51_SMP"])
    ours = verdicts(str(image))
    assert ours
    assert ours == verdicts(f"qemu:{image}")
