"""Board files: a chip's memory, its UARTs and timers, and where its other registers are."""

import bisect
import difflib
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from testbench.emulator.architecture import CORES, WORD
from testbench.errors import UsageError
from testbench.files import read_text

VERSIONS = (1, 2)
MAX_FILE_SIZE = 1 << 20
MAX_UARTS = MAX_TIMERS = 16
ALIGNMENT = 0x400  # Unicorn's smallest page
SYSTEM_SPACE = range(0xE0000000, 0xE000F000)  # a Cortex-M's own registers
DEFAULT_HERTZ = 100_000_000
_BUILT_IN = Path(__file__).parent / "boards"

# The UARTs that are modelled whole: the offset of the status register, and the size of all the registers.
UART_TYPES = {"cmsdk": (4, 0x14), "stm32-sr": (0, 0x1C), "stm32-isr": (0x1C, 0x30), "ns16550": (5, 8)}
_TIMER_SIZE, _CLINT_SIZE, _PLIC_SIZE = 0x400, 0xC000, 0x201000
_KEYS = ("version", "cpu", "qemu", "flash", "ram", "settings", "uart", "clock", "reset", "constants")
_KEYS_OF_VERSION_2 = (
    *("uarts", "unmodelled", "initial", "hertz", "priority_bits", "systick_divider"),
    *("timers", "bit_bands", "clint", "plic", "flash_programming", "uf2_family"),
)


@dataclass(frozen=True)
class Uart:
    """Either one of `UART_TYPES` in `span`, or a plain one, which is polled and described bit by bit."""

    name: str
    status: int
    type: str = "plain"
    span: range = range(0)
    interrupt: int | None = None
    tx_interrupt: int | None = None
    receive: int = 0
    transmit: int = 0
    rx_ready: int = 0  # bits of `status` that are set while a byte waits
    rx_empty: int = 0  # and while none does
    tx_ready: int = 0  # and always, since sending takes no time
    divisor_latch: tuple[int, int] | None = None  # a register and mask; while set, nothing is sent

    @property
    def registers(self) -> list[range]:
        if self.span:
            return [self.span]
        single = [self.status, self.receive, self.transmit, *(self.divisor_latch or ())[:1]]
        return [range(address, address + 1) for address in single]


@dataclass(frozen=True)
class Clock:
    register: int
    high: int | None
    hertz: int


@dataclass(frozen=True)
class Board:
    name: str
    cpu: str  # a core, or "cortex-m" for the one that the firmware was built for
    qemu: dict[str, str]  # QEMU's machine, by core
    hertz: int
    priority_bits: int
    systick_divider: int
    flash: tuple[range, ...]
    ram: tuple[range, ...]
    uarts: tuple[Uart, ...]  # in the order of QEMU's serial ports
    clock: Clock | None
    reset: tuple[int, int] | None  # a register, and the value that resets the board
    flash_programming: tuple[int, int] | None  # a register, and its bits that let flash be written
    constants: dict[int, int]
    settings: tuple[range, ...]  # registers that read back what was written
    unmodelled: tuple[range, ...]  # likewise, and a wait on one is ended by an assumption
    initial: dict[int, int]  # the values of such registers after a reset, where they are not 0
    timers: tuple[tuple[range, int], ...]  # each with its interrupt
    bit_bands: tuple[tuple[range, int], ...]  # each alias, with the address of its first bit
    clint: tuple[range, int] | None  # with the hertz of its timer
    plic: range | None
    uf2_family: int | None

    @property
    def interrupts(self) -> range:
        return _interrupts(self.cpu)

    @property
    def uart(self) -> Uart:
        return self.uarts[0]

    def uart_index(self, name: str) -> int:
        """Raises `UsageError` if the board has no UART of that name, in either case."""
        names = [uart.name for uart in self.uarts]
        for index, known in enumerate(names):
            if known.lower() == name.lower():
                return index
        raise UsageError(f"the board {self.name} has no UART {name}: it has {', '.join(names)}")


def within(regions: Iterable[range], start: int, size: int) -> bool:
    """Whether the regions together hold all `size` bytes from `start`."""
    for region in sorted(regions, key=lambda region: region.start):
        if region.start <= start <= region.stop:
            if start + size <= region.stop:
                return True
            start, size = region.stop, start + size - region.stop  # the rest may be in the next one
    return False


def _interrupts(cpu: str) -> range:
    return range(1, 64) if cpu == "rv32" else range(240)


def built_in_boards() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def load_board(name: str) -> Board:
    """A built-in board by its name, or a board file by its path."""
    path = _BUILT_IN / f"{name}.toml" if name in built_in_boards() else Path(name)
    try:
        if not path.is_file():
            raise UsageError(
                f"there is no board {name}: give a TOML file, or one of {', '.join(built_in_boards())}"
            )
        if path.stat().st_size > MAX_FILE_SIZE:
            raise UsageError(f"{name} is larger than the limit for a board file, {MAX_FILE_SIZE >> 20} MiB")
        document = tomllib.loads(read_text(path))
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} is not a TOML file: {error}") from error
    return _board(_Table(document, name, ""))


class _Table:
    """A table of a board file, whose errors name the file and the key."""

    def __init__(self, content: object, file: str, prefix: str) -> None:
        self.file = file
        self._prefix = prefix
        if not isinstance(content, dict):
            raise UsageError(f"{file}: {prefix.rstrip('.')} must be a table")
        self.content: dict[str, Any] = content

    def error(self, key: str, complaint: str) -> UsageError:
        return UsageError(f"{self.file}: {self._prefix}{key} {complaint}")

    def only(self, *keys: str) -> "_Table":
        for key in self.content:
            if key not in keys:
                close = difflib.get_close_matches(key, keys, n=1)
                advice = f"did you mean {close[0]}?" if close else f"there are {', '.join(keys)}"
                raise self.error(key, f"is not a known key; {advice}")
        return self

    def get(self, key: str, default: object = None) -> Any:
        if key not in self.content and default is None:
            raise self.error(key, "is missing")
        return self.content.get(key, default)

    def number(self, key: str, default: int | None = None, least: int = 0, most: int = WORD) -> int:
        value = self.get(key, default)
        if type(value) is not int or not least <= value <= most:
            raise self.error(key, f"must be a whole number from {least} to {most:#x}")
        return value

    def table(self, key: str, default: object = None) -> "_Table":
        return _Table(self.get(key, default), self.file, f"{self._prefix}{key}.")

    def register_and(self, key: str, other: str) -> tuple[int, int] | None:
        if key not in self.content:
            return None
        table = self.table(key).only("register", other)
        return table.number("register"), table.number(other)

    def tables(self, key: str, *keys: str) -> list["_Table"]:
        items = self.get(key, [])
        if not isinstance(items, list):
            raise self.error(key, f"must be a list of tables, each with {' and '.join(keys)}")
        return [_Table(item, self.file, f"{key}[{index}].").only(*keys) for index, item in enumerate(items)]

    def span(self, size: int, key: str = "start", alignment: int = 1) -> range:
        start = self.number(key)
        if start % alignment or size % alignment:
            raise self.error(key, f"and size must be multiples of {alignment:#x}")
        if start + size > WORD + 1:
            raise self.error(key, "and size reach past the end of the address space")
        return range(start, start + size)

    def ranges(self, key: str, alignment: int = 1) -> tuple[range, ...]:
        tables = self.tables(key, "start", "size")
        return tuple(table.span(table.number("size", least=1), alignment=alignment) for table in tables)


def _board(top: _Table) -> Board:
    version = top.number("version")
    if version not in VERSIONS:
        raise top.error("version", f"is {version}, and this testbench reads versions 1 and 2")
    top.only(*_KEYS, *_KEYS_OF_VERSION_2)
    if version == 1 and (newer := next((key for key in top.content if key not in _KEYS), None)):
        raise top.error(newer, "needs version = 2")
    if top.get("cpu") not in ("cortex-m", *CORES):
        raise top.error("cpu", f"must be one of cortex-m, {', '.join(CORES)}")
    last_interrupt = _interrupts(top.get("cpu"))[-1]
    clint = top.table("clint").only("start", "hertz") if "clint" in top.content else None
    board = Board(
        name=top.file,
        cpu=top.get("cpu"),
        qemu=_qemu_machines(top),
        hertz=top.number("hertz", DEFAULT_HERTZ, least=1000),
        priority_bits=top.number("priority_bits", 8, least=2, most=8),
        systick_divider=top.number("systick_divider", 1, least=1),
        flash=top.ranges("flash", ALIGNMENT),
        ram=top.ranges("ram", ALIGNMENT),
        uarts=_uarts(top, last_interrupt),
        clock=_clock(top.table("clock")) if "clock" in top.content else None,
        reset=top.register_and("reset", "value"),
        flash_programming=top.register_and("flash_programming", "mask"),
        constants=_values(top.table("constants", {})),
        settings=top.ranges("settings"),
        unmodelled=top.ranges("unmodelled"),
        initial=_values(top.table("initial", {})),
        timers=tuple(
            (table.span(_TIMER_SIZE, alignment=_TIMER_SIZE), table.number("interrupt", most=last_interrupt))
            for table in top.tables("timers", "start", "interrupt")
        ),
        bit_bands=tuple(
            (table.span(32 * table.number("size", least=1), "alias"), table.number("start"))
            for table in top.tables("bit_bands", "start", "size", "alias")
        ),
        clint=(clint.span(_CLINT_SIZE), clint.number("hertz", least=1)) if clint else None,
        plic=top.table("plic").only("start").span(_PLIC_SIZE) if "plic" in top.content else None,
        uf2_family=top.number("uf2_family") if "uf2_family" in top.content else None,
    )
    _check_layout(board, top)
    return board


def _check_layout(board: Board, top: _Table) -> None:
    if not board.ram:
        raise top.error("ram", "is missing")
    if len(board.timers) > MAX_TIMERS:
        raise top.error("timers", f"may have {MAX_TIMERS} entries at most")
    if board.cpu != "rv32" and (board.clint or board.plic):
        raise top.error("clint" if board.clint else "plic", "is for an RV32 board")
    _check_overlaps(board)
    for address in board.initial:
        if not any(address in block for block in board.settings + board.unmodelled):
            raise top.error("initial", f"has {address:#010x}, which is not in settings or unmodelled")
    for alias, start in board.bit_bands:
        if any(start < other.stop and other.start < start + len(alias) // 32 for other, _ in board.bit_bands):
            raise top.error("bit_bands", f"has an alias among the addresses from {start:#010x}")


def _check_overlaps(board: Board) -> None:
    """Loose registers and UARTs may lie over a wider part, and are tried first. Nothing may lie on memory."""

    def numbered(key: str, spans: Iterable[range]) -> list[tuple[str, range]]:
        return [(key.format(index), span) for index, span in enumerate(spans)]

    memory = numbered("flash[{}]", board.flash) + numbered("ram[{}]", board.ram)
    parts = numbered("timers[{}]", (span for span, _ in board.timers))
    parts += numbered("bit_bands[{}].alias", (span for span, _ in board.bit_bands))
    if board.cpu != "rv32":
        parts.insert(0, ("the processor's own registers", SYSTEM_SPACE))
    if board.clint:
        parts.append(("clint", board.clint[0]))
    if board.plic:
        parts.append(("plic", board.plic))
    _check_apart(board, memory + parts)
    _check_apart(board, [(f"uarts.{uart.name}", uart.span) for uart in board.uarts if uart.span])

    single = [("constants", address) for address in board.constants]
    if board.reset:
        single.append(("reset", board.reset[0]))
    if board.clock:
        single += [("clock", board.clock.register), ("clock", board.clock.high or board.clock.register)]
    registers = [(key, range(address, address + 1)) for key, address in single]
    registers += numbered("settings[{}]", board.settings) + numbered("unmodelled[{}]", board.unmodelled)
    for uart in board.uarts:
        registers += [("uart" if uart.name == "uart" else f"uarts.{uart.name}", s) for s in uart.registers]
    memory.sort(key=lambda region: region[1].start)
    for key, span in registers:  # if it overlaps any memory, it overlaps the last that starts before its end
        after = bisect.bisect_left(memory, span.stop, key=lambda region: region[1].start)
        _check_apart(board, [*memory[max(after - 1, 0) : after], (key, span)])


def _check_apart(board: Board, regions: list[tuple[str, range]]) -> None:
    for (lower, below), (upper, above) in pairwise(sorted(regions, key=lambda region: region[1].start)):
        if above.start < below.stop:
            raise UsageError(f"{board.name}: {lower} and {upper} overlap at {above.start:#010x}")


def _uarts(top: _Table, last_interrupt: int) -> tuple[Uart, ...]:
    named = top.table("uarts", {})
    uarts = [_plain_uart("uart", top.table("uart"))] if "uart" in top.content or not named.content else []
    for name in named.content:
        table = named.table(name)
        if "type" not in table.content:
            uarts.append(_plain_uart(name, table))
            continue
        kind = table.only("type", "start", "interrupt", "tx_interrupt").get("type")
        if not isinstance(kind, str) or kind not in UART_TYPES:
            raise table.error("type", f"must be one of {', '.join(UART_TYPES)}")
        status, size = UART_TYPES[kind]
        span, interrupt = table.span(size), table.number("interrupt", most=last_interrupt)
        tx_interrupt = table.number("tx_interrupt", interrupt, most=last_interrupt)
        uarts.append(Uart(name, span.start + status, kind, span, interrupt, tx_interrupt))
    if len(uarts) > MAX_UARTS:
        raise top.error("uarts", f"may have {MAX_UARTS} entries at most")
    return tuple(uarts)


def _qemu_machines(top: _Table) -> dict[str, str]:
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


def _plain_uart(name: str, table: _Table) -> Uart:
    table.only("receive", "transmit", "status", "rx_ready", "rx_empty", "tx_ready", "divisor_latch")
    uart = Uart(
        name=name,
        receive=table.number("receive"),
        transmit=table.number("transmit"),
        status=table.number("status"),
        rx_ready=table.number("rx_ready", 0),
        rx_empty=table.number("rx_empty", 0),
        tx_ready=table.number("tx_ready", 0),
        divisor_latch=table.register_and("divisor_latch", "mask"),
    )
    if uart.rx_ready | uart.tx_ready == uart.rx_empty | uart.tx_ready:
        raise table.error(
            "rx_ready", "or rx_empty must have a bit of its own, which tells whether a byte waits"
        )
    if uart.status == uart.receive:
        raise table.error("status", "must be another register than uart.receive")
    return uart


def _clock(table: _Table) -> Clock:
    table.only("register", "high", "hertz")
    high = table.number("high") if "high" in table.content else None
    return Clock(table.number("register"), high, table.number("hertz", least=1))


def _values(table: _Table) -> dict[int, int]:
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
