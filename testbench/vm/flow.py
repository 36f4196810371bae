"""Which registers hold a value, and which will still be needed, at each point of a function."""

import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from testbench.errors import UsageError
from testbench.vm.instructions import Op, Operands

MAX_STATE = 1 << 30  # basic blocks times the registers that cross them: the bits that an analysis keeps


def successors(pc: int, operands: Operands) -> list[int]:
    match operands.op:
        case Op.Ret | Op.Fatal:
            return []
        case Op.Goto:
            return [pc + operands.jump]
        case Op.If:
            return [pc + operands.if_equal, pc + operands.if_not]
    return [pc + 1]


def _changes(operands: Operands) -> dict[int, bool]:
    """Whether each register that it changes holds a value afterwards."""
    if operands.dst is not None:
        return {operands.dst: True}
    return {} if operands.dead is None else {operands.dead: False}


class _Block:
    """Instructions that always run one after the other, and their effect as a whole."""

    def __init__(self, code: Sequence[Operands], pcs: range) -> None:
        self.pcs = pcs
        self.next = successors(pcs[-1], code[pcs[-1]])
        self.inputs: set[int] = set()  # registers that it reads as it found them
        self.changes: dict[int, bool] = {}
        for pc in pcs:
            self.inputs.update(read for read in code[pc].reads if read not in self.changes)
            self.changes |= _changes(code[pc])


class Flow:
    """For code whose jumps all land inside it. Between blocks, a set of registers is a bit mask."""

    def __init__(self, code: Sequence[Operands]) -> None:
        self._code = code
        starts = {0, len(code)}
        for pc, operands in enumerate(code):
            if (targets := successors(pc, operands)) != [pc + 1]:
                starts.update(targets, [pc + 1])
        self._blocks = {
            start: _Block(code, range(start, end)) for start, end in itertools.pairwise(sorted(starts))
        }
        crossing = {register for block in self._blocks.values() for register in block.inputs}
        if len(self._blocks) * len(crossing) > MAX_STATE:
            raise UsageError(
                f"a function has {len(crossing):,} registers across {len(self._blocks):,} blocks: too many"
            )
        self._bits = {register: bit for bit, register in enumerate(crossing)}

    def _mask(self, registers: Iterable[int]) -> int:
        return sum(1 << self._bits[register] for register in registers if register in self._bits)

    def _solve(
        self,
        states: dict[int, int],
        edges: Mapping[int, list[int]],
        through: Callable[[_Block, int], int],
        order: int,
    ) -> dict[int, int]:
        """Spread the states along the edges until none grows. `order` is 1 forwards and -1 backwards."""
        pending = sorted(order * start for start in states)
        waiting = set(states)
        while pending:
            start = order * heapq.heappop(pending)
            waiting.remove(start)
            state = through(self._blocks[start], states[start])
            for neighbour in edges[start]:
                if (merged := states.get(neighbour, 0) | state) != states.get(neighbour):
                    states[neighbour] = merged
                    if neighbour not in waiting:
                        waiting.add(neighbour)
                        heapq.heappush(pending, order * neighbour)
        return states

    def empty_reads(self, params: int) -> Iterator[tuple[int, int]]:
        """Each reachable instruction, and register, for which some path reads it while it is empty."""

        def through(block: _Block, empty: int) -> int:
            killed = (register for register, filled in block.changes.items() if not filled)
            return empty & ~self._mask(block.changes) | self._mask(killed)

        edges = {start: block.next for start, block in self._blocks.items()}
        for start, empty in sorted(self._solve({0: ~self._mask(range(params))}, edges, through, 1).items()):
            block = self._blocks[start]
            filled = {register: not empty & self._mask([register]) for register in block.inputs}
            for pc in block.pcs:
                yield from ((pc, read) for read in set(self._code[pc].reads) if not filled[read])
                filled |= _changes(self._code[pc])

    def last_uses(self) -> list[list[int]]:
        """For each instruction, the registers that it reads or changes and that no path will read again."""

        def through(block: _Block, needed: int) -> int:
            return needed & ~self._mask(block.changes) | self._mask(block.inputs)

        edges: dict[int, list[int]] = {start: [] for start in self._blocks}
        for start, block in self._blocks.items():
            for target in block.next:
                edges[target].append(start)
        dying: list[list[int]] = [[] for _ in self._code]
        for start, after in self._solve(dict.fromkeys(self._blocks, 0), edges, through, -1).items():
            block = self._blocks[start]
            needed = {each for each in (*block.inputs, *block.changes) if after & self._mask([each])}
            for pc in reversed(block.pcs):
                reads, changed = self._code[pc].reads, _changes(self._code[pc])
                dying[pc] = list({*reads, *changed} - needed)
                needed.difference_update(changed)
                needed.update(reads)
        return dying
