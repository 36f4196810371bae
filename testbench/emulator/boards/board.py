"""A chip as a board file gives it: its memory, its peripherals, and where its other registers are."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from testbench.emulator.native.models import Model
from testbench.errors import UsageError
from testbench.text import printable

SYSTEM_SPACE = range(0xE0000000, 0xE000F000)  # a Cortex-M's own registers
ATOMIC_BLOCK = 0x4000  # 4 KiB of registers, and then the aliases that toggle, set and clear their bits


@dataclass(frozen=True)
class Peripheral:
    """An instance of one of the models in native/models."""

    name: str
    model: Model
    start: int
    interrupts: tuple[int, ...]  # for the model's outputs; the last serves those that are left
    settings: dict[str, int]  # by the model's keys
    registers: tuple[range, ...]


@dataclass(frozen=True)
class Clock:
    register: int
    high: int | None
    hertz: int


@dataclass(frozen=True)
class RegisterName:
    name: str  # RCC.CR
    fields: tuple[tuple[str, int], ...]  # each with its mask


@dataclass(frozen=True)
class Board:
    name: str
    cpu: str  # a core, or "cortex-m" for the one that the firmware was built for
    qemu: dict[str, str]  # QEMU's machine, by core
    hertz: int
    priority_bits: int
    systick_divider: int
    flash: tuple[range, ...]
    erased: int  # what a byte of blank flash reads
    flash_aliases: tuple[range, ...]  # where the first region of flash is seen as well
    rom: tuple[range, ...]  # which a model fills
    ram: tuple[range, ...]
    peripherals: tuple[Peripheral, ...]
    clock: Clock | None
    reset: tuple[int, int] | None  # a register, and the value that resets the board
    flash_programming: tuple[int, int] | None  # of a controller with no model: its bits that allow a write
    constants: dict[int, int]
    settings: tuple[range, ...]  # registers that read back what was written
    unmodelled: tuple[range, ...]  # likewise, and a wait on one is ended by an assumption
    initial: dict[int, int]  # the values of such registers after a reset, where they are not 0
    bit_bands: tuple[tuple[range, int], ...]  # each alias, with the address of its first bit
    atomic_aliases: tuple[range, ...]  # blocks of registers, each with three aliases above it
    clint: tuple[range, int] | None  # with the hertz of its timer
    plic: range | None
    uf2_family: int | None
    register_names: dict[int, RegisterName] = field(default_factory=dict)  # from an SVD file

    @property
    def interrupts(self) -> range:
        return interrupts_of(self.cpu)

    @property
    def uarts(self) -> tuple[Peripheral, ...]:
        """The serial ports, as the core numbers them."""
        return tuple(each for each in self.peripherals if each.model.is_serial)

    def uart_index(self, name: str) -> int:
        """Raises `UsageError` if the board has no UART of that name, in either case."""
        names = [uart.name for uart in self.uarts]
        for index, known in enumerate(names):
            if known.lower() == name.lower():
                return index
        raise UsageError(f"the board {self.name} has no UART {name}: it has {', '.join(names)}")

    def peripheral_at(self, address: int) -> Peripheral | None:
        owners = (each for each in self.peripherals if any(address in span for span in each.registers))
        return next(owners, None)

    def register(self, address: int, mask: int = 0) -> str:
        """For a report: the address with what is known of its name, and of the field that holds `mask`."""
        name = ""
        if known := self.register_names.get(address):
            fields = [f".{name}" for name, bits in known.fields if mask and not mask & ~bits]
            name = known.name + "".join(fields[:1])
        elif peripheral := self.peripheral_at(address):
            name = printable(peripheral.name)
        return f"{address:#010x} ({name})" if name else f"{address:#010x}"


def within(regions: Iterable[range], start: int, size: int) -> bool:
    """Whether the regions together hold all `size` bytes from `start`."""
    for region in sorted(regions, key=lambda region: region.start):
        if region.start <= start <= region.stop:
            if start + size <= region.stop:
                return True
            start, size = region.stop, start + size - region.stop  # the rest may be in the next one
    return False


def interrupts_of(cpu: str) -> range:
    return range(1, 64) if cpu == "rv32" else range(240)
