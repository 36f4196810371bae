"""From registers and memory to a `Stop`, in the same words for Unicorn and QEMU."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from testbench.emulator.architecture import CORTEX_M, WORD
from testbench.emulator.image.image import Image
from testbench.emulator.stops.traps import MPU_CAUSES, Cause, Interruption, Trap
from testbench.emulator.symbols.unwind import MAX_FRAMES, ReadMemory, unwinder_for
from testbench.errors import Location, Stop, StopKind

LOOP_STEPS = 600  # steps of a loop that are followed one by one, to find the function that holds it
_MAX_CHAIN = 32
_LOST_CHAIN = 3  # a chain of an overflow that is no longer than this may have broken off
_RECURSION = 3  # calls from one place, all still open, that count as recursion
_NEAR_SP = range(-128, 32)  # where a push, an exception's frame or a new frame's first store lands


class Diagnosis:
    def __init__(self, image: Image, read: ReadMemory) -> None:
        self._image = image
        self._read = read
        self._architecture = image.program.architecture
        self._unwinder = unwinder_for(image.program)

    def call_sites(self, registers: Sequence[int]) -> list[int]:
        return self._unwinder.call_sites(registers, self._read)

    def own_sites(self, registers: Sequence[int], active: Sequence[Interruption]) -> list[int]:
        """The call sites as far as the innermost handler. Past a RISC-V's, the return address is stale."""
        sites, function_at = self.call_sites(registers), self._image.program.function_at
        handler = function_at(active[0].handler) if active else None
        ends = (index + 1 for index, site in enumerate(sites) if handler and function_at(site) == handler)
        return sites[: next(ends, len(sites))]

    def chain(self, registers: Sequence[int], active: Sequence[Interruption]) -> tuple[Location, ...]:
        return (*self._locate(self.own_sites(registers, active)), *self._interrupted(active))

    def outline(self, registers: Sequence[int], active: Sequence[Interruption]) -> tuple[Location, ...]:
        """Like `chain`, with each call site once, so that a recursion does not hide its callers."""
        sites = list(dict.fromkeys(self.own_sites(registers, active)))
        return (*self._locate(sites), *dict.fromkeys(self._interrupted(active)))

    def place(self, address: int) -> Location:
        return self._unwinder.source.locate(address)[0]

    def _interrupted(self, active: Sequence[Interruption]) -> list[Location]:
        chain = []
        for level, exception in enumerate(active):
            first, *callers = self._locate(self.own_sites(exception.registers, active[level + 1 :]))
            chain += [replace(first, interrupted_by=exception.name), *callers]
        return chain

    def crash(self, trap: Trap) -> Stop:
        accessed = None if trap.cause in (Cause.JUMP, Cause.MPU_FETCH) else trap.address
        if trap.cause is Cause.STACK_LIMIT or self._overflowed(trap.registers, accessed):
            return self._overflow(trap.registers)
        sp = trap.registers[self._architecture.sp]
        if trap.cause in MPU_CAUSES and accessed is not None and accessed - sp in _NEAR_SP:
            return self._overflow(trap.registers, guard=accessed)
        sites, interrupted = (
            self.own_sites(trap.registers, trap.interruptions),
            self._interrupted(trap.interruptions),
        )
        if len(sites) + len(interrupted) > 1 and not self._image.program.is_code(sites[0]):
            del sites[0]  # the summary has that address, and no two wild jumps would share it
        return self._stop(*self._describe(trap), self._locate(sites) + interrupted, trap.registers)

    def _overflowed(self, registers: Sequence[int], accessed: int | None = None) -> bool:
        outermost = self._unwinder.outermost_sp(registers, self._read) or self._image.stack_limit
        return self._image.overflowed(registers[self._architecture.sp], accessed, outermost)

    def _overflow(self, registers: Sequence[int], guard: int | None = None) -> Stop:
        """Where a recursion runs out is chance, so its cycle is shown once, from its lowest address."""
        summary, limit, sites = "stack overflow", self._image.stack_limit, self.call_sites(registers)
        if guard is not None:
            summary += f": the stack grew to {guard:#010x}, which the MPU guards"
        elif limit is not None:
            summary += f": the stack grew below {limit:#010x}"
            if not _LOST_CHAIN < len(sites) < MAX_FRAMES:
                sites = self._surviving_sites(limit, sites)
        counts = Counter(sites)
        repeated = [index for index, site in enumerate(sites) if counts[site] >= _RECURSION]
        if repeated:
            first = sites.index(min(sites[index] for index in repeated))
            cycle = dict.fromkeys(sites[index] for index in repeated if index >= first)
            summary += f", in a recursion at least {len(repeated):,} calls deep"
            sites = [*cycle, *sites[repeated[-1] + 1 :]]
        return self._stop(StopKind.STACK_OVERFLOW, summary, self._locate(sites), registers)

    def spin(
        self,
        summary: str,
        samples: Iterable[list[int]],
        registers: Sequence[int],
        active: Sequence[Interruption] = (),
    ) -> Stop:
        """`samples` are chains from all round the loop. The result starts at the function that holds it."""
        if self._overflowed(registers):
            return self._overflow(registers)
        return self._stop(
            StopKind.SPIN, summary, self.loop_chain(samples) + self._interrupted(active), registers
        )

    def loop_chain(self, samples: Iterable[list[int]]) -> list[Location]:
        chains = [self._locate(sites)[::-1] for sites in samples]
        shared: list[Location] = []
        for level in zip(*chains, strict=False):
            if len({place.function for place in level}) > 1:
                break
            shared.append(min(level, key=lambda place: (place.line or 0, place.address)))
            if len({place.line or place.address for place in level}) > 1:
                break
        return shared[::-1] or min(chains, key=lambda chain: chain[-1].address)[::-1]

    def _surviving_sites(self, limit: int, inner: list[int]) -> list[int]:
        """Frames that were pushed where no memory is are gone, but those above the limit can be found."""
        registers = [0] * len(self._architecture.names)
        registers[self._architecture.sp], registers[-1] = limit, WORD
        outer = self.call_sites(registers)[1:]
        if outer and max(Counter(outer).values()) >= _RECURSION:
            return outer
        return [site for site in inner if self._image.program.is_code(site)]

    def _describe(self, trap: Trap) -> tuple[StopKind, str]:
        cause, address, elf = trap.cause, trap.address, self._image.program
        pc = trap.registers[-1]
        at = "an address that the processor did not record" if address is None else f"{address:#010x}"
        if cause is Cause.JUMP:
            lost_thumb_bit = (
                self._architecture is CORTEX_M and address is not None and elf.function_at(address)
            )
            return (
                StopKind.WILD_JUMP,
                f"wild jump: to {at}, {'without the Thumb bit' if lost_thumb_bit else 'not code'}",
            )
        if cause is Cause.READ_ONLY or (
            cause is Cause.WRITE and address is not None and self._read(address, 1)
        ):
            return StopKind.WRITE_TO_FLASH, f"write to flash: {at} is read-only"
        if cause in (Cause.READ, Cause.WRITE, Cause.ACCESS, Cause.UNALIGNED):
            return StopKind.BUS_FAULT, f"bus fault: {cause.value} {at}"
        if cause is Cause.UNPRIVILEGED:
            return StopKind.BUS_FAULT, f"bus fault: access to the system register at {at} without privilege"
        if cause in MPU_CAUSES:
            return StopKind.MPU_FAULT, f"MPU fault: the MPU forbids {cause.value} {at}"
        if cause is Cause.FPU_OFF:
            return (
                StopKind.FPU_OFF,
                f"FPU off: the instruction at {pc:#010x} needs the FPU: enable it in CPACR",
            )
        if cause is Cause.SYSTEM_CALL:
            return StopKind.SYSTEM_CALL, f"system call at {pc:#010x}, where its priority does not let it in"
        return StopKind(cause.value), f"{cause.value} at {pc:#010x}"

    def _locate(self, sites: Sequence[int]) -> list[Location]:
        return [place for site in sites[:_MAX_CHAIN] for place in self._unwinder.source.locate(site)]

    def _stop(
        self, kind: StopKind, summary: str, chain: Sequence[Location], registers: Sequence[int]
    ) -> Stop:
        named = dict(zip(self._architecture.names, registers, strict=True))
        named.pop("zero", None)
        return Stop(kind, summary, tuple(chain), named)
