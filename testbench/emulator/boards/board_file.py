"""Reads a board file of any version. Those before 3 have a key for each kind of peripheral."""

import bisect
from collections.abc import Iterable, Iterator
from itertools import pairwise

from testbench.emulator.architecture import CORES, WORD
from testbench.emulator.boards.board import (
    ATOMIC_BLOCK,
    SYSTEM_SPACE,
    Board,
    Clock,
    Peripheral,
    interrupts_of,
)
from testbench.emulator.native import MAX_PERIPHERALS, MAX_PORTS
from testbench.emulator.native.models import Model, models
from testbench.errors import UsageError
from testbench.table import Table

ALIGNMENT = 0x400  # Unicorn's smallest page
DEFAULT_HERTZ = 100_000_000

_CLINT_SIZE, _PLIC_SIZE = 0xC000, 0x201000
_KEYS_BY_VERSION = {
    1: ("version", "cpu", "qemu", "flash", "ram", "settings", "uart", "clock", "reset", "constants"),
    2: (
        *("uarts", "unmodelled", "initial", "hertz", "priority_bits", "systick_divider"),
        *("timers", "bit_bands", "clint", "plic", "flash_programming"),
    ),
    3: (
        *("extends", "peripherals", "erased", "flash_alias", "flash_size_register", "uf2_family"),
        *("rom", "atomic_aliases"),
    ),
}


def read_board(top: Table) -> Board:
    """Raises `UsageError`, which names the key."""
    _check_version(top)
    if top.get("cpu") not in ("cortex-m", *CORES):
        raise top.error("cpu", f"must be one of cortex-m, {', '.join(CORES)}")
    flash = _ranges(top, "flash", ALIGNMENT)
    clint = top.table("clint").only("start", "hertz") if "clint" in top else None
    peripherals = dict(_peripherals(top, interrupts_of(top.get("cpu"))[-1]))
    for key in "flash_alias", "flash_size_register":
        if key in top and not flash:
            raise top.error(key, "needs a region of flash")
    board = Board(
        name=top.file,
        cpu=top.get("cpu"),
        qemu=_qemu_machines(top),
        hertz=top.number("hertz", DEFAULT_HERTZ, least=1000),
        priority_bits=top.number("priority_bits", 8, least=2, most=8),
        systick_divider=top.number("systick_divider", 1, least=1),
        flash=flash,
        erased=top.number("erased", 0, most=0xFF),
        flash_aliases=_flash_aliases(top, len(flash[0])) if "flash_alias" in top else (),
        rom=_ranges(top, "rom", ALIGNMENT),
        ram=_ranges(top, "ram", ALIGNMENT),
        peripherals=tuple(peripherals.values()),
        clock=_clock(top.table("clock")) if "clock" in top else None,
        reset=_register_and(top, "reset", "value"),
        flash_programming=_register_and(top, "flash_programming", "mask"),
        constants=_values(top.table("constants", {})),
        settings=_ranges(top, "settings"),
        unmodelled=_ranges(top, "unmodelled"),
        initial=_flash_size(top, flash) | _values(top.table("initial", {})),
        bit_bands=tuple(
            (_span(table, 32 * table.number("size", least=1), "alias"), table.number("start"))
            for table in top.tables("bit_bands", "start", "size", "alias")
        ),
        atomic_aliases=_ranges(top, "atomic_aliases", ATOMIC_BLOCK),
        clint=(_span(clint, _CLINT_SIZE), clint.number("hertz", least=1)) if clint else None,
        plic=_span(top.table("plic").only("start"), _PLIC_SIZE) if "plic" in top else None,
        uf2_family=top.number("uf2_family") if "uf2_family" in top else None,
    )
    _check_layout(board, top)
    _check_overlaps(board, peripherals)
    return board


def _check_version(top: Table) -> None:
    version = top.number("version")
    if version not in _KEYS_BY_VERSION:
        raise top.error("version", f"is {version}, and this testbench reads versions 1 to 3")
    since = {key: first for first, keys in _KEYS_BY_VERSION.items() for key in keys}
    for key in top.only(*since).content:
        if since[key] > version:
            raise top.error(key, f"needs version = {since[key]}")


def _peripherals(top: Table, last_interrupt: int) -> Iterator[tuple[str, Peripheral]]:
    """Each with the key that an error names."""
    uarts, listed = top.table("uarts", {}), top.table("peripherals", {})
    if "uart" in top or not (uarts.content or listed.content):
        yield "uart", _plain_uart("uart", top.table("uart"))
    for name in uarts.content:
        yield f"uarts.{name}", _uart_of_version_2(name, uarts.table(name), last_interrupt)
    for index, table in enumerate(top.tables("timers", "start", "interrupt")):
        interrupts = [table.number("interrupt", most=last_interrupt)]
        wide = Table(table.content | {"bits": 32}, table.file, table.prefix)
        yield f"timers[{index}]", _instance(f"timer {index}", wide, models()["stm32-timer"], interrupts)
    for name in listed.content:
        table = listed.table(name)
        model = _model(table, models().values())
        if model.type == "plain":
            yield f"peripherals.{name}", _plain_uart(name, table)
            continue
        table.only("type", "start", "interrupts", *(key.name for key in model.keys))
        interrupts = table.numbers("interrupts", most=last_interrupt)
        if len(interrupts) > model.outputs:
            raise table.error("interrupts", f"may have {model.outputs} at most for a {model.type}")
        yield f"peripherals.{name}", _instance(name, table, model, interrupts)


def _model(table: Table, choices: Iterable[Model]) -> Model:
    known = {model.type: model for model in choices}
    if not isinstance(kind := table.get("type"), str) or kind not in known:
        raise table.error("type", f"must be one of {', '.join(sorted(known))}")
    return known[kind]


def _instance(name: str, table: Table, model: Model, interrupts: list[int]) -> Peripheral:
    span = _span(table, model.size, alignment=1 if model.has_byte_registers else 4)
    settings = {key.name: table.number(key.name, key.default, key.least, key.most) for key in model.keys}
    return Peripheral(name, model, span.start, tuple(interrupts), settings, (span,))


def _uart_of_version_2(name: str, table: Table, last_interrupt: int) -> Peripheral:
    if "type" not in table:
        return _plain_uart(name, table)
    table.only("type", "start", "interrupt", "tx_interrupt")
    model = _model(table, (each for each in models().values() if each.is_serial and each.size))
    interrupt = table.number("interrupt", most=last_interrupt)
    interrupts = [interrupt, table.number("tx_interrupt", interrupt, most=last_interrupt)]
    return _instance(name, table, model, interrupts[: model.outputs])


def _plain_uart(name: str, table: Table) -> Peripheral:
    registers, masks = ("receive", "transmit", "status"), ("rx_ready", "rx_empty", "tx_ready")
    table.only("type", *registers, *masks, "divisor_latch")
    settings = {key: table.number(key) for key in registers} | {key: table.number(key, 0) for key in masks}
    addresses = [settings[key] for key in registers]
    latch = _register_and(table, "divisor_latch", "mask")
    settings["latch_register"], settings["latch_mask"] = latch or (0, 0)
    if latch:
        addresses.append(latch[0])
    if settings["rx_ready"] | settings["tx_ready"] == settings["rx_empty"] | settings["tx_ready"]:
        raise table.error(
            "rx_ready", "or rx_empty must have a bit of its own, which tells whether a byte waits"
        )
    if settings["status"] == settings["receive"]:
        raise table.error("status", "must be another register than uart.receive")
    spans = tuple(range(address, address + 1) for address in addresses)
    return Peripheral(name, models()["plain"], 0, (), settings, spans)


def _check_layout(board: Board, top: Table) -> None:
    if not board.ram:
        raise top.error("ram", "is missing")
    if not 1 <= len(board.uarts) <= MAX_PORTS or len(board.peripherals) > MAX_PERIPHERALS:
        raise UsageError(
            f"{top.file}: a board has 1 to {MAX_PORTS} UARTs, and {MAX_PERIPHERALS} peripherals at most"
        )
    if board.erased not in (0, 0xFF):
        raise top.error("erased", "must be 0xff or 0")
    if board.cpu != "rv32" and (board.clint or board.plic):
        raise top.error("clint" if board.clint else "plic", "is for an RV32 board")
    for address in board.initial:
        if not any(address in block for block in board.settings + board.unmodelled):
            raise top.error("initial", f"has {address:#010x}, which is not in settings or unmodelled")
    for alias, start in board.bit_bands:
        if any(start < other.stop and other.start < start + len(alias) // 32 for other, _ in board.bit_bands):
            raise top.error("bit_bands", f"has an alias among the addresses from {start:#010x}")


def _check_overlaps(board: Board, peripherals: dict[str, Peripheral]) -> None:
    """Loose registers and UARTs may lie over a wider part, and are tried first. Nothing may lie on memory."""

    def numbered(key: str, spans: Iterable[range]) -> list[tuple[str, range]]:
        return [(key.format(index), span) for index, span in enumerate(spans)]

    memory = numbered("flash[{}]", board.flash) + numbered("ram[{}]", board.ram)
    memory += numbered("rom[{}]", board.rom)
    parts = [(key, each.registers[0]) for key, each in peripherals.items() if not each.model.is_serial]
    parts += numbered("bit_bands[{}].alias", (span for span, _ in board.bit_bands))
    if board.cpu != "rv32":
        parts.insert(0, ("the processor's own registers", SYSTEM_SPACE))
    if board.clint:
        parts.append(("clint", board.clint[0]))
    if board.plic:
        parts.append(("plic", board.plic))
    parts += numbered("flash_alias", board.flash_aliases)
    _check_apart(board, memory + parts)
    uarts = {key: each for key, each in peripherals.items() if each.model.is_serial}
    _check_apart(board, [(key, uart.registers[0]) for key, uart in uarts.items() if uart.model.size])

    single = [("constants", address) for address in board.constants]
    if board.reset:
        single.append(("reset", board.reset[0]))
    if board.clock:
        single += [("clock", board.clock.register), ("clock", board.clock.high or board.clock.register)]
    registers = [(key, range(address, address + 1)) for key, address in single]
    registers += numbered("settings[{}]", board.settings) + numbered("unmodelled[{}]", board.unmodelled)
    registers += numbered("atomic_aliases[{}]", board.atomic_aliases)
    registers += [(key, span) for key, uart in uarts.items() for span in uart.registers]
    memory.sort(key=lambda region: region[1].start)
    for key, span in registers:  # if it overlaps any memory, it overlaps the last that starts before its end
        after = bisect.bisect_left(memory, span.stop, key=lambda region: region[1].start)
        _check_apart(board, [*memory[max(after - 1, 0) : after], (key, span)])


def _check_apart(board: Board, regions: list[tuple[str, range]]) -> None:
    for (lower, below), (upper, above) in pairwise(sorted(regions, key=lambda region: region[1].start)):
        if above.start < below.stop:
            raise UsageError(f"{board.name}: {lower} and {upper} overlap at {above.start:#010x}")


def _span(table: Table, size: int, key: str = "start", alignment: int = 1) -> range:
    start = table.number(key)
    if start % alignment or size % alignment:
        raise table.error(key, f"and size must be multiples of {alignment:#x}")
    if start + size > WORD + 1:
        raise table.error(key, "and size reach past the end of the address space")
    return range(start, start + size)


def _ranges(top: Table, key: str, alignment: int = 1) -> tuple[range, ...]:
    tables = top.tables(key, "start", "size")
    return tuple(_span(table, table.number("size", least=1), alignment=alignment) for table in tables)


def _flash_aliases(top: Table, size: int) -> tuple[range, ...]:
    """One address, or a list of them."""
    key = "flash_alias"
    starts = top.numbers(key) if isinstance(top.get(key), list) else [top.number(key)]
    return tuple(_span(Table({key: start}, top.file), size, key, ALIGNMENT) for start in starts)


def _register_and(top: Table, key: str, other: str) -> tuple[int, int] | None:
    if key not in top:
        return None
    table = top.table(key).only("register", other)
    return table.number("register"), table.number(other)


def _qemu_machines(top: Table) -> dict[str, str]:
    value = top.get("qemu", {})
    machines = (
        dict.fromkeys(CORES, value) if isinstance(value, str) else top.table("qemu", {}).only(*CORES).content
    )
    # A comma would add options, and some of those write files.
    if not all(
        isinstance(name, str) and name[:1].isalnum() and "," not in name for name in machines.values()
    ):
        raise top.error("qemu", "must be the name of a QEMU machine, or a table of them by core")
    return machines


def _clock(table: Table) -> Clock:
    table.only("register", "high", "hertz")
    high = table.number("high") if "high" in table else None
    return Clock(table.number("register"), high, table.number("hertz", least=1))


def _flash_size(top: Table, flash: tuple[range, ...]) -> dict[int, int]:
    """The word with the 16 bits in which the factory notes the KiB of flash."""
    if "flash_size_register" not in top:
        return {}
    address = top.number("flash_size_register")
    if address % 2 or not any(address in span for span in _ranges(top, "settings")):
        raise top.error("flash_size_register", "must be an even address in settings")
    return {address & ~3: (len(flash[0]) >> 10 & 0xFFFF) << 8 * (address % 4)}


def _values(table: Table) -> dict[int, int]:
    values = {}
    for key in table.content:
        try:
            address = int(key, 0)
        except ValueError:
            address = -1
        if not 0 <= address <= WORD:
            raise table.error(key, "is not an address, such as 0x40021000")
        values[address] = table.number(key)
    return values
