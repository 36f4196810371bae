"""Running firmware: processors, idling, resets, snapshots, time."""

import signal
import struct

import numpy as np
import pytest

import testbench
from testbench.emulator.image.elf import load
from testbench.emulator.link import EmulatorLink
from testbench.errors import LinkClosed, UsageError
from tests.builds import built
from tests.emulator.probes import STM32_BOARD, ask, crash, hang, probe, word

SPARE_RAM = {"m3": 0x20200000, "rv32": 0x84000000}


@pytest.mark.parametrize("board", ["mps2-an385", "virt-rv32"])
def test_the_server_computes(board):
    values = np.arange(20_000, dtype="float32")  # more than one frame of 64 KiB
    with testbench.connect(built(board), timeout=300) as device:
        a, out = device.array(values), device.empty(values.shape)
        device.system_lib()["add"](a, a, out)
        assert (out.numpy() == 2 * values).all()


@pytest.mark.parametrize("core", ["m0", "m3", "m4", "m7", "m33", "rv32"])
def test_each_core_runs_and_is_idle_after_its_reply(boot, core):
    link = boot(probe(core))
    assert ask(link, b"e\xffe\x00x") == b"\xff\x00\x05"
    assert link.diagnose() is None


@pytest.mark.parametrize("core", ["m4", "m7"])
def test_a_loop_that_changes_only_floating_point_registers_is_no_spin(boot, core):
    assert ask(boot(probe(core)), b"F" + word(100_001)) == word(310_003)


@pytest.mark.parametrize(("core", "sleep"), [("m3", "wfi"), ("m3", "wfe"), ("m0", "yield"), ("rv32", "wfi")])
def test_sleeping_between_polls_is_idle(boot, core, sleep):
    link = boot(probe(core, f'-DSLEEP="{sleep}"'))
    assert ask(link, b"e") == b""
    assert link.diagnose() is None
    assert ask(link, b"!") == b"!"


def test_a_main_loop_gets_many_turns_to_reply(link):
    assert ask(link, b"p") == b"."


def test_an_stm32_needs_only_a_board_file(boot):
    link = boot(probe("m3", "-DSTM32", flash=0x08000000), board=str(STM32_BOARD))
    assert ask(link, b"e!") == b"!"


def test_without_a_vector_table_it_starts_at_the_entry_point(boot):
    assert ask(boot(probe("m3", "-DNO_VECTORS", flash=0x1000)), b"e!") == b"!"


def test_a_large_write_is_taken_whole(boot):
    data = bytes(range(256)) * 300
    message = b"".join(b"e%c" % byte for byte in data)
    link = boot(probe())
    assert link.write(message, 0) == len(message)
    assert ask(link) == data


def test_a_software_reset_boots_again_and_keeps_ram(link, cpu):
    spare = word(SPARE_RAM[cpu])
    assert ask(link, b"w" + spare + b"kept" + b"R" + b"r" + spare) == b">kept"


def test_reset_forgets_memory_a_stop_and_bytes_in_flight(link, cpu):
    spare = word(SPARE_RAM[cpu])
    crash(link, b"w" + spare + b"lost" + b"ue!")
    link.reset()
    assert link.diagnose() is None
    assert ask(link, b"r" + spare) == b">" + word(0)


def test_a_snapshot_holds_all_of_ram_and_the_line(link, cpu):
    near, far = word(SPARE_RAM[cpu]), word(SPARE_RAM[cpu] + 0x100000)
    ask(link, b"w" + near + b"old!")
    link.write(b"e", 0)
    snapshot = link.snapshot()
    for _ in range(2):
        assert ask(link, b"1" + b"r" + near + b"r" + far) == b"1old!" + word(0)
        assert hang(link, b"w" + near + b"new!" + b"w" + far + b"new!" + b"a").kind == "spin"
        link.reset()
        link.restore(snapshot)


def test_restoring_undoes_a_change_to_code_in_ram(boot):
    link = boot(probe())
    snapshot = link.snapshot()
    address = load(probe()).addresses["in_ram"] & ~1
    return_nine = struct.pack("<HH", 0x2009, 0x4770)
    assert ask(link, b"xw" + word(address) + return_nine + b"x") == b"\x05\x09"
    link.restore(snapshot)
    assert ask(link, b"x") == b"\x05"


def test_a_snapshot_is_for_its_own_link(boot):
    with pytest.raises(UsageError, match="only on the link that took it"):
        boot(probe()).restore(boot(probe()).snapshot())


def test_the_clock_follows_the_work_done_and_repeats(link):
    script = b"ttc" + word(100_000) + b"t"
    reply = ask(link, script)
    first, second, third = struct.unpack("<IIxI", reply)
    assert 0 < (second - first) * 50 < third - second
    link.reset()
    assert ask(link, script) == b">" + reply


def test_systick_can_be_polled(boot):
    assert ask(boot(probe()), b"d") == b"."


def test_the_budget_bounds_a_computation(boot, cpu):
    request = b"c" + word(100_000)
    assert "--budget" in hang(boot(probe(cpu), budget=100_000), request).summary
    assert ask(boot(probe(cpu), budget=1_000_000), request * 5) == b"....."


def test_a_small_budget_does_not_cut_the_boot_short():
    with testbench.connect(built("mps2-an385"), budget=20_000) as device:
        assert device.system_lib()["echo"](1) == 1


def test_a_loop_that_changes_only_memory_is_no_spin(boot):
    assert ask(boot(probe()), b"C") == b"."


def test_a_dead_loop_does_not_spend_the_budget(boot, cpu):
    assert hang(boot(probe(cpu), budget=10**15), b"a").summary == "spin: an endless loop"


def test_endless_output_is_handed_over_in_pieces_and_diagnosed(boot):
    link = boot(probe())
    link.write(b"b", 0)
    assert set(link.read(0)) == set(b"b")
    stop = link.diagnose()
    assert (stop.summary, stop.chain[0].function) == ("spin: it keeps sending", "obey")
    assert set(link.read(0)) == set(b"b")


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_ctrl_c_is_not_lost_in_a_callback(boot):
    link = boot(probe())
    link.write(b"b", 0)

    def read_on():
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.005)
        for _ in range(5):
            link.read(0)

    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for _ in range(10):
            with pytest.raises(KeyboardInterrupt):
                read_on()
    finally:
        signal.signal(signal.SIGVTALRM, previous)


def test_a_closed_link_says_so():
    link = EmulatorLink(probe())
    link.close()
    link.close()
    for use in (lambda: link.read(0), lambda: link.write(b"e", 0), link.reset, link.snapshot):
        with pytest.raises(LinkClosed, match="it was closed"):
            use()
    assert link.diagnose() is None
