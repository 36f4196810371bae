"""The public `Emulator`: memory, registers, functions, interrupts and time, from Python."""

import itertools
import struct

import pytest

import testbench
from testbench import DeviceTimeout, Emulator, LinkClosed, UsageError
from tests.emulator.firmwares import chip, result_types, scheduler
from tests.emulator.probes import ask, probe, word

SENSOR_DATA, SENSOR_STATUS, SENSOR_START, BUTTON = 0x40006410, 0x40006414, 0x4000640C, 0x40020010


@pytest.fixture
def link(boot):
    return boot(chip("f4"), board="stm32f4")


@pytest.fixture
def emulator(link):
    return Emulator(link)


def test_variables_by_name(link, emulator):
    emulator.set("threshold", -5)
    assert ask(link, b"t") == b"\x01"
    assert (emulator.get("threshold"), emulator.get("threshold", "h")) == (0xFFFB, -5)
    assert emulator.read("threshold") == emulator.read(emulator.address("threshold"), 2) == b"\xfb\xff"
    emulator.set("ring", (1.5, 2.5), "2f")
    assert emulator.get("ring", "2f") == (1.5, 2.5)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda emulator: emulator.get("treshold"), "has no symbol treshold: did you mean threshold"),
        (lambda emulator: emulator.get("ring"), "has 64 bytes and so is no integer"),
        (lambda emulator: emulator.get("ring", "y"), "not a format"),
        (lambda emulator: emulator.set("threshold", 1 << 16), "cannot store 65536"),
        (lambda emulator: emulator.write("threshold", b"abc"), "has 2 bytes, so 3 do not fit"),
        (lambda emulator: emulator.read(0x90000000, 4), "no 4 bytes of flash or RAM at 0x90000000"),
        (lambda emulator: emulator.replace("ticks", print), "ticks is not a function"),
        (lambda emulator: emulator.answer(0x20000000, 1), "no address of a register"),
        (lambda emulator: emulator.raise_interrupt(240), "0 to 239, not 240"),
        (lambda emulator: emulator.advance(-1), "cannot advance"),
    ],
)
def test_mistakes_are_named(emulator, use, message):
    with pytest.raises(UsageError, match=message):
        use(emulator)


def test_time_advances_and_a_snapshot_takes_it_back(emulator):
    snapshot, time, ticks = emulator.snapshot(), emulator.time, emulator.get("ticks")
    emulator.advance(seconds=2)
    assert emulator.time - time == pytest.approx(2, abs=0.001)
    assert emulator.get("ticks") - ticks in (1999, 2000, 2001)
    emulator.restore(snapshot)
    assert (emulator.time, emulator.get("ticks")) == (time, ticks)


def test_a_crash_comes_out_of_advance(emulator):
    emulator.set("address_for_handler", 0x90000000)
    with pytest.raises(LinkClosed, match="bus fault: read from 0x90000000"):
        emulator.advance(0.01)


def test_a_deadlock_in_a_handler_comes_out_of_advance(emulator):
    emulator.advance(0.01)
    assert [place.function for place in emulator.backtrace()][-1] == "reset_handler"
    emulator.set("address_for_handler", 1)
    with pytest.raises(DeviceTimeout, match=r"(?s)hangs.*in on_tick.*SysTick interrupted"):
        emulator.advance(0.01)
    assert emulator.backtrace()[0].function == "on_tick"


def test_a_halt_comes_out_of_advance_and_a_delay_does_not(link, emulator):
    link.write(b"d\x05h", 1)
    emulator.advance(0.4)
    with pytest.raises(DeviceTimeout, match="in halt"):
        emulator.advance(0.2)


@pytest.fixture(params=["m0", "m4", "rv32"])
def caller(request):
    with testbench.open_link(result_types(request.param)) as link:
        yield Emulator(link)


@pytest.mark.slow
def test_a_replacement_returns_the_functions_own_type(caller):
    cases = {  # what Python returns, and what C then holds
        "get_bool": (2, "i", 1),
        "get_byte": (-1, "i", 255),
        "get_short": (0xFFFB, "i", -5),
        "get_level": (300, "i", 300),
        "get_long": (-2, "q", -2),
        "get_float": (120, "f", 120.0),
        "get_double": (0.1, "d", 0.1),
    }
    for name, (value, _, _) in cases.items():
        caller.replace(name, lambda call, value=value: value)
    caller.advance(0.0001)
    for name, (_, format, expected) in cases.items():
        assert caller.get(f"{name}_result", format) == expected, name
    assert caller.get("second_register") == 77


@pytest.mark.parametrize("value", [1.5, None, 256])
def test_a_result_of_another_type_is_refused(value):
    with testbench.open_link(result_types("m0")) as link:
        emulator = Emulator(link)
        emulator.replace("get_byte", lambda call: value)
        with pytest.raises(UsageError, match=f"returned {value}, but get_byte returns an integer of 8 bits"):
            emulator.advance(0.001)


def test_inlined_copies_are_warned_of(caller):
    with pytest.warns(UserWarning, match="inlined_too is not replaced where .* in main_loop at .*types.c"):
        caller.replace("inlined_too", lambda call: 1)


def test_a_board_that_fits_is_named():
    with pytest.raises(UsageError, match=r"--board, or with \?board= .* it fits stm32f1, .*stm32l4$"):
        testbench.open_link(chip("f4"))


def test_registers_are_answered_and_watched(link, emulator):
    emulator.answer(SENSOR_DATA, itertools.count(7).__next__)
    emulator.answer(SENSOR_STATUS, 100)
    reads, sent = emulator.watch(SENSOR_DATA), emulator.watch(0x40004404)
    assert ask(link, b"ss") == word(110) + b"\x07" + word(110) + b"\x08"
    assert [(access.written, access.value) for access in reads] == [(False, 7), (False, 8)]
    assert (
        bytes(access.value for access in sent if access.written) == word(110) + b"\x07" + word(110) + b"\x08"
    )
    assert reads[0].time < reads[1].time <= emulator.time
    emulator.clear()
    assert ask(link, b"s") == word(10) + b"\x00"


def test_a_register_that_the_board_lacks_can_be_answered(boot):
    link = boot(probe())
    Emulator(link).answer(0x40090004, 42)
    assert ask(link, b"m") == b"*"


def test_an_answer_ends_a_wait_for_a_pin(link, emulator):
    assert ask(link, b"g") == b""
    emulator.answer(BUTTON, 1)
    assert ask(link) == b"!"


def test_a_function_is_replaced_with_its_arguments_and_memory(link, emulator):
    calls = []

    def sensor(call):
        calls.append([call.argument(index) for index in range(4)])
        call.write(call.argument(4), b"\x2a")
        return -2

    assert ask(link, b"s") == word(10) + b"\x00"
    emulator.replace("read_sensor", sensor)
    assert ask(link, b"ss") == (struct.pack("<i", -2) + b"\x2a") * 2
    assert link.diagnose() is None
    assert calls == [[1, 2, 3, 4]] * 2
    emulator.clear()
    assert ask(link, b"s") == word(10) + b"\x00"


@pytest.mark.parametrize("core", ["m0", "rv32"])
def test_a_function_is_replaced_on_each_architecture(boot, core):
    link = boot(probe(core))
    Emulator(link).replace("peek", lambda call: call.argument(0) + 1)
    assert ask(link, b"r" + word(0x90000000)) == word(0x90000001)


@pytest.mark.parametrize("how", ["replace", "answer"])
def test_what_a_callback_raises_reaches_the_test(link, emulator, how):
    getattr(emulator, how)("read_sensor" if how == "replace" else SENSOR_DATA, lambda *_: 1 // 0)
    with pytest.raises(ZeroDivisionError):
        ask(link, b"s")


def test_an_interrupt_is_raised_when_the_firmware_starts_a_transfer(link, emulator):
    emulator.watch(SENSOR_START, lambda access: emulator.raise_interrupt(20))
    assert ask(link, b"w") == b"!"
    emulator.raise_interrupt(20)
    emulator.advance(0.001)
    assert emulator.get("sensor_events") == 2


def test_a_reboot_brings_the_mocks_to_start_up_code():
    with testbench.open_link(chip("f4", "-DSENSOR_AT_BOOT"), board="stm32f4") as link:
        assert link.diagnose().chain[0].function == "halt"
        emulator = Emulator(link)
        emulator.answer(SENSOR_DATA, 0x68)
        emulator.reboot()
        for _ in range(2):
            assert ask(link, b"e!") == b">!"
            link.reset()
        emulator.clear()
        link.reset()
        assert ask(link, b"e!") == b""


def test_it_reaches_through_a_device_and_its_wrappers():
    with testbench.connect(scheduler("m3"), write_size=64) as device:
        Emulator(device).set("sums_checked", 1_000_000)
        assert device.system_lib()["sums"]() >= 1_000_000


def test_other_targets_are_refused():
    with (
        testbench.connect("sim://") as device,
        pytest.raises(UsageError, match="not firmware in the built-in"),
    ):
        Emulator(device)
