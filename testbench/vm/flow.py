"""Which registers hold a value, and which will still be needed, at each point of a function."""

import heapq
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

from testbench.errors import UsageError
from testbench.vm.instructions import Op, Operands

MAX_STATE = 1 << 30  # basic blocks times registers, which is the number of bits that an analysis keeps


def successors(pc: int, operands: Operands) -> list[int]:
    match operands.op:
        case Op.Ret | Op.Fatal:
            return []
        case Op.Goto:
            return [pc + operands.jump]
        case Op.If:
            return [pc + operands.if_equal, pc + operands.if_not]
    return [pc + 1]


class Flow:
    """The basic blocks of code whose jumps all land inside it. A set of registers is a bit mask."""

    def __init__(self, code: Sequence[Operands]) -> None:
        self._code = code
        read = {register for operands in code for register in operands.reads}
        self._bits = {register: bit for bit, register in enumerate(read)}
        starts = {0, len(code)}
        for pc, operands in enumerate(code):
            if (targets := successors(pc, operands)) != [pc + 1]:
                starts.update(targets, [pc + 1])
        ordered = sorted(starts)
        self._blocks = {start: range(start, end) for start, end in itertools.pairwise(ordered)}
        if len(self._blocks) * len(read) > MAX_STATE:
            raise UsageError(
                f"a function of {len(self._blocks):,} blocks and {len(read):,} registers is too large"
            )
        self._next = {start: successors(pcs[-1], code[pcs[-1]]) for start, pcs in self._blocks.items()}

    def _mask(self, *registers: int | None) -> int:
        return sum(1 << self._bits[register] for register in set(registers) if register in self._bits)

    def _solve(
        self,
        states: dict[int, int],
        edges: Mapping[int, list[int]],
        step: Callable[[int, int], int],
        order: int,
    ) -> dict[int, int]:
        """Spread the states along the edges until none grows. `order` is 1 forwards and -1 backwards."""
        pending = sorted(order * start for start in states)
        waiting = set(states)
        while pending:
            start = order * heapq.heappop(pending)
            waiting.remove(start)
            state = states[start]
            for pc in self._blocks[start][::order]:
                state = step(pc, state)
            for neighbour in edges[start]:
                if (merged := states.get(neighbour, 0) | state) != states.get(neighbour):
                    states[neighbour] = merged
                    if neighbour not in waiting:
                        waiting.add(neighbour)
                        heapq.heappush(pending, order * neighbour)
        return states

    def empty_reads(self, params: int) -> Iterator[tuple[int, int]]:
        """Each reachable instruction, and register, for which some path reads it while it is empty."""

        def step(pc: int, empty: int) -> int:
            return empty & ~self._mask(self._code[pc].dst) | self._mask(self._code[pc].dead)

        entry = {0: ~self._mask(*range(params))}
        for start, empty in sorted(self._solve(entry, self._next, step, 1).items()):
            for pc in self._blocks[start]:
                yield from ((pc, read) for read in set(self._code[pc].reads) if empty & self._mask(read))
                empty = step(pc, empty)

    def last_uses(self) -> list[list[int]]:
        """For each instruction, the registers that it reads or writes and that no path will read again."""

        def step(pc: int, needed: int) -> int:
            return needed & ~self._mask(self._code[pc].dst) | self._mask(*self._code[pc].reads)

        previous: dict[int, list[int]] = {start: [] for start in self._blocks}
        for start, targets in self._next.items():
            for target in targets:
                previous[target].append(start)
        dying: list[list[int]] = [[] for _ in self._code]
        for start, needed in self._solve(dict.fromkeys(self._blocks, 0), previous, step, -1).items():
            for pc in reversed(self._blocks[start]):
                touched = {*self._code[pc].reads, self._code[pc].dst}
                dying[pc] = [each for each in touched if each is not None and not needed & self._mask(each)]
                needed = step(pc, needed)
        return dying
