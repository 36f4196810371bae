"""`power_cycle` and `power_cuts`, on a store of settings that is sound, and on some that are not."""

from contextlib import ExitStack

import pytest

import testbench
from testbench.links.power_cuts import Operation, Plan, places
from tests.emulator.firmwares import STORE, store

OLD, NEW = (1, 2), (3, 4)


@pytest.fixture
def start():
    """Gives a device that has saved OLD so many times and holds NEW, and its emulator."""
    with ExitStack() as stack:

        def connect(*flags, saves=1):
            device = stack.enter_context(
                testbench.connect(store(*flags), board="stm32g071rb", protocol=str(STORE))
            )
            device.set(a=OLD[0], b=OLD[1])
            for _ in range(saves):
                device.save()
            device.set(a=NEW[0], b=NEW[1])
            return device, testbench.Emulator(device)

        yield connect


def values(device):
    reply = device.get()
    return reply.a, reply.b


def outcomes(device, emulator, **options):
    return {cut.name: values(device) for cut in emulator.power_cuts(device.save, **options)}


def test_a_power_cycle_keeps_flash_and_fills_ram_with_noise(start):
    device, emulator = start()
    noise = []
    for seed in (1, 1, 2):
        emulator.power_cycle(seed)
        noise.append(emulator.read(0x20002000, 16))
        assert values(device) == OLD
    assert noise[0] == noise[1] != noise[2]


def test_a_reset_runs_a_boot_that_stores_something(start):
    device, _ = start("-DCOUNTS_BOOTS", saves=0)
    for boots in (2, 3):
        device.reset()
        assert device.get().a == boots


def test_a_sound_store_has_the_old_values_until_its_last_write(start):
    device, emulator = start(saves=2)
    assert outcomes(device, emulator) == {"0": OLD, "1": OLD, "2": OLD, "3": OLD, "4": NEW}
    assert values(device) == NEW


def test_one_that_erases_first_loses_both(start):
    assert outcomes(*start("-DERASES_FIRST")) == {"0": OLD, "1": (0, 0), "2": (0, 0), "3": (0, 0), "4": NEW}


def test_a_cut_names_its_operation_and_the_calls_that_started_it(start):
    device, emulator = start("-DERASES_FIRST")
    [cut] = emulator.power_cuts(device.save, only="0")
    first, *chain = cut.lines()
    assert first == "power cut 0: before the erase of 2,048 bytes at 0x0800c000, operation 1 of 4"
    assert [line.split(" at ")[0].split()[-1] for line in chain] == [
        "erase_page",
        "save",
        "serve",
        "reset_handler",
    ]
    assert "store.c:" in chain[0]


def test_writes_that_are_put_off_until_after_the_answer_are_cut_too(start):
    device, emulator = start("-DANSWERS_FIRST")
    seen = [(cut.is_answered, values(device)) for cut in emulator.power_cuts(device.save)]
    assert seen == [(True, OLD)] * 3 + [(True, NEW)]
    device, emulator = start()
    assert [cut.is_answered for cut in emulator.power_cuts(device.save)] == [False, False, False, True]


def test_the_recovery_is_cut_as_well(start):
    seen = outcomes(*start("-DTIDIES_AT_BOOT"))
    assert {seen[name] for name in seen if "+" not in name} == {OLD, NEW}
    assert [seen[name] for name in ("1+1", "1+2", "1+3")] == [(0, 0)] * 3
    assert outcomes(*start("-DTIDIES_AT_BOOT"), only="1+2") == {"1+2": (0, 0)}


def test_a_torn_write_has_only_some_of_its_bits(start):
    device, emulator = start()
    words = set()
    for seed in range(8):
        before = emulator.snapshot()
        for _ in emulator.power_cuts(device.save, only="0t", seed=seed):
            words.add(emulator.get(0x0800C018, "Q"))
            assert values(device) == OLD
        emulator.restore(before)
    assert len(words) == 8
    assert all(word & NEW[0] == NEW[0] for word in words)


def test_torn_cuts_come_after_the_clean_ones(start):
    assert list(outcomes(*start(), torn=True)) == ["0", "1", "2", "3", "0t", "1t", "2t"]


def test_a_boot_that_hangs_after_a_cut_is_the_firmwares_fault(start):
    with pytest.raises(testbench.DeviceTimeout, match=r"(?s)does not boot.*in load at") as caught:
        outcomes(*start("-DHALTS_AT_BOOT"))
    [note] = caught.value.__notes__
    assert note.startswith("power cut 1: before the write of 8 bytes")
    assert note.endswith('give power_cuts only="1"')


@pytest.mark.parametrize(
    ("name", "message"),
    [("x", "not the name"), ("4", "had 3 operations"), ("3t", "had 3"), ("1+1", "recovery had 0")],
)
def test_a_cut_that_does_not_exist(start, name, message):
    with pytest.raises(testbench.UsageError, match=message):
        outcomes(*start(), only=name)


def test_an_action_that_writes_nothing_gets_a_warning(start):
    device, emulator = start()
    with pytest.warns(UserWarning, match="did not change the flash"):
        assert [cut.name for cut in emulator.power_cuts(device.ping)] == ["0"]


def test_a_long_run_is_cut_at_its_ends_and_at_one_sample():
    erase = Operation(0, 4096, None, tuple)
    operations = [erase, *(Operation(4 * index, 4, bytes(4), tuple) for index in range(1000)), erase]
    chosen = places(operations, Plan())
    assert (chosen[:3], len(chosen), chosen[-3:]) == ([0, 1, 2], 7, [1000, 1001, 1002])
    assert places(operations, Plan(every=True)) == list(range(1003))
    few = places([erase] * 100, Plan(limit=10))
    assert (few[0], len(set(few)), few[-1]) == (0, 10, 100)
