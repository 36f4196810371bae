"""The emulator beside QEMU, the release and real time."""

from functools import partial

from benchmarks import workloads
from benchmarks.commits import RELEASE, TODAY
from benchmarks.measure import Comparison, compare
from tests.builds import built
from tests.emulator.firmwares import appliance, scheduler
from tests.emulator.usb_firmwares import server


def _beside_the_release(work, workload, elf):
    ours, theirs = (partial(commit.measure, workload, elf) for commit in (TODAY, RELEASE))
    return Comparison(work, ours, RELEASE.name, theirs, 0.95, 1)


def _beside_a_target(work, workload, target, peer, other, floor, aim):
    ours, theirs = (partial(TODAY.measure, workload, each) for each in (target, other))
    return Comparison(work, ours, peer, theirs, floor, aim)


def _beside_qemu(work, workload, elf, floor, aim):
    return _beside_a_target(work, workload, elf, "The same ELF in QEMU", f"qemu:{elf}", floor, aim)


def _beside_real_time(work, workload, elf, floor, aim):
    return Comparison(work, partial(TODAY.measure, workload, elf), "Real time", lambda: 1, floor, aim)


def main(wanted):
    polled, ticking = built("mps2-an385"), scheduler("m3", "-DQUIET")
    by_interrupt, by_dma = appliance("f4", "-DBY_INTERRUPT"), appliance("f4")
    on_usb, on_uart, slow_boot = server("f4"), server("f4", "-DON_UART"), appliance("f4", "-DSLOW_BOOT")
    echoes, framed = workloads.echoes, workloads.framed_echoes
    table = [
        _beside_qemu("Small calls, polled", workloads.calls_by_the_clock, polled, 2.5, 5),
        _beside_qemu("32-byte echoes by interrupt, Cortex-M3", echoes, ticking, 5, 20),
        _beside_qemu("32-byte echoes by interrupt, STM32F4", framed, by_interrupt, 5, 20),
        _beside_a_target("32-byte echoes by DMA", framed, by_dma, "Ours by interrupt", by_interrupt, 2, 5),
        _beside_a_target("32-byte echoes over USB", echoes, on_usb, "Ours by interrupt", on_uart, 1, 2),
        _beside_the_release("Small calls, in CPU time", workloads.calls, polled),
        _beside_the_release("Restore and replay 1,000 bytes", workloads.replayed_conversations, polled),
        _beside_real_time("Seconds of a boot that waits 8 s", workloads.boot_seconds, slow_boot, 4, 20),
        _beside_real_time("Idle seconds under a 1 kHz tick", workloads.idle_seconds, ticking, 100, 500),
    ]
    compare(table, wanted)
