"""Calls of the firmware's own functions: arguments that mostly keep to a signature, and their requests."""

import random
import string
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from testbench.fuzz.case import Action
from testbench.fuzz.grammar import EDGES, Generator
from testbench.protocols.minrpc.checks import requests
from testbench.protocols.minrpc.fuzz import placeholders
from testbench.protocols.minrpc.fuzz.canaries import CANARY_SIZE
from testbench.protocols.minrpc.fuzz.placeholders import STEP, number
from testbench.protocols.minrpc.fuzz.signature import Parameter, Signature, TensorType
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.packets import Call
from testbench.protocols.minrpc.wire.values import FLOAT32, UINT8, DType, ModuleRef, TensorRef, Value

UPLOADED = 1024  # bytes at the start of a tensor that a case gives it

_MOST_UPLOADS = 8  # so that one call fits a case
_USUAL_BYTES = 4096  # of a call's tensors, beyond what its signature fixes
_BREAKS = 0.12  # of calls do not keep to their signature
_SCALARS = int, int, str, bytes, float
_DTYPES = [FLOAT32, FLOAT32, DType(0, 8), DType(0, 8), UINT8, DType(0, 16), DType(0, 32), DType(2, 64)]
_FLOATS = 0.0, -0.0, 1.0, -1.5, 0.5, 1e-38, 3e38, -3e38, float("inf"), float("nan")
_FLOAT_FORMATS = {32: "<f", 64: "<d"}


@dataclass(frozen=True)
class Tensor:
    """An argument that has no place on the device yet."""

    dtype: DType
    shape: tuple[int, ...]
    data: bytes  # its first bytes


Argument = Value | Tensor


def signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def member_lookup(name: str) -> Call:
    return Call(number(placeholders.GET_FUNCTION), (ModuleRef(number(placeholders.LIBRARY)), name, 1))


def lay_out(arguments: Sequence[Argument], block: str) -> tuple[list[Action], tuple[Value, ...], int]:
    """Puts the tensors in one block, with room for guard bytes around each.

    Returns the requests that make and fill the block, the arguments as they are sent, and the block's size.
    """
    uploads, values, end = [], list[Value](), STEP
    for argument in arguments:
        if not isinstance(argument, Tensor):
            values.append(argument)
            continue
        tensor = TensorRef(number(placeholders.inside(block, end)), argument.shape, argument.dtype)
        values.append(tensor)
        if argument.data:
            uploads.append(Action(CLASSIC.encode(requests.upload(tensor.address, argument.data))))
        end += -(-(tensor.nbytes + CANARY_SIZE) // STEP) * STEP
    if end == STEP:
        return [], tuple(values), 0
    allocation = Action(CLASSIC.encode(requests.allocation(end, STEP)), block)
    return [allocation, *uploads[:_MOST_UPLOADS]], tuple(values), end


class ArgumentMaker:
    def __init__(self, rng: random.Random, generator: Generator) -> None:
        self._rng, self._generator = rng, generator

    def arguments(self, signature: Signature) -> list[Argument]:
        rng = self._rng
        if signature.parameters is None:
            signature = self._guess(signature.name)
        letters = self._letters(signature)
        arguments = [self._argument(parameter, letters) for parameter in signature.parameters or ()]
        return self._broken(arguments) if rng.random() < _BREAKS else arguments

    def _guess(self, name: str) -> Signature:
        """Most functions take a scalar or two, or tensors of one type and shape."""
        rng = self._rng
        scalars: list[Parameter] = [rng.choice(_SCALARS) for _ in range(rng.choice([1, 1, 1, 1, 2, 2, 3]))]
        if rng.random() < 0.5:
            return Signature(name, tuple(scalars))
        dtype, ranks = rng.choice(_DTYPES), rng.choice([[1], [1], [2], [1, 2], [3], [4]])
        tensors = [
            TensorType(dtype, ("n",) * rng.choice(ranks)) for _ in range(rng.choice([1, 1, 2, 3, 3, 4]))
        ]
        return Signature(name, (*tensors, *(scalars if rng.random() < 0.2 else ())))

    def _letters(self, signature: Signature) -> dict[str, int]:
        """Unlike letters are often equal too, since a function may ask for more than its signature says."""
        rng, names = self._rng, signature.letters
        least = dict.fromkeys(names, 1)
        for _ in range(4):
            letters: dict[str, int] = {}
            for name in names:
                letters[name] = (
                    rng.choice([*letters.values()]) if letters and rng.random() < 0.2 else self._extent()
                )
            if signature.tensor_bytes(letters) <= signature.tensor_bytes(least) + _USUAL_BYTES:
                return letters
        return least | dict.fromkeys(rng.sample(names, 1), 2)

    def _extent(self) -> int:
        rng, size = self._rng, self._generator.size
        return (
            0
            if rng.random() < 0.02
            else rng.choice([rng.randint(1, 9), rng.randint(1, 20), size(6), size(10)])
        )

    def _argument(self, parameter: Parameter, letters: dict[str, int]) -> Argument:
        if isinstance(parameter, TensorType):
            return self._tensor(parameter.dtype, parameter.shape(letters))
        return self.scalar(parameter, [*letters.values()])

    def _tensor(self, dtype: DType, shape: tuple[int, ...]) -> Tensor:
        rng, width = self._rng, dtype.itemsize or 1
        elements = min(prod(shape), UPLOADED // width) if dtype.itemsize else 0
        if rng.random() < 0.4:
            return Tensor(dtype, shape, rng.randbytes(elements * width))
        # Small numbers pass for indices and counts, and extremes overflow sums.
        if dtype.kind == FLOAT32.kind and dtype.lanes == 1 and dtype.bits in _FLOAT_FORMATS:
            pool = [struct.pack(_FLOAT_FORMATS[dtype.bits], value) for value in _FLOATS]
        else:
            top = 256**width
            numbers = rng.choice([range(rng.randint(1, 40)), [0, 1, top // 2 - 1, top // 2, top - 1]])
            pool = [value.to_bytes(width, "little") for value in numbers]
        pool = rng.sample(pool, rng.choice([1, len(pool)]))
        return Tensor(dtype, shape, b"".join(rng.choices(pool, k=elements)))

    def _length(self) -> int:
        rng = self._rng
        return rng.choice([rng.randrange(12), rng.randrange(40), rng.randrange(140), self._generator.size(9)])

    def scalar(self, kind: type, extents: Sequence[int] = ()) -> Value:
        """An `int` is often near one of the call's `extents`, as a count or an index is."""
        rng, size = self._rng, self._generator.size
        if kind is int:
            near = rng.choice(extents) + rng.choice([-1, 0, 1]) if extents else rng.randint(-2, 70)
            wide = rng.choice([-size(8), size(32), signed(rng.choice(EDGES))])
            return rng.choice([rng.randint(-1, 4), rng.randrange(20), near, size(10), wide])
        if kind is float:
            return rng.choice([rng.choice(_FLOATS), rng.uniform(-2, 2), float(size(32)), 1e300])
        if kind is str:
            alphabet = rng.choice([string.ascii_letters, string.digits, string.printable, "%sn ,=:/.-a1"])
            return "".join(rng.choices(alphabet, k=self._length()))
        if kind is bytes:
            length = self._length()
            if rng.random() < 0.3:  # so that a field which holds a length is often plausible
                return bytes(
                    rng.choices([0, 1, rng.randint(0, length) % 256, max(0, length - 4) % 256], k=length)
                )
            return self._generator.data(length)
        return rng.random() < 0.5

    def _broken(self, arguments: list[Argument]) -> list[Argument]:
        """One thing is wrong, since a second would hide whether the first is checked."""
        rng = self._rng
        at = rng.randrange(len(arguments) or 1)
        old = arguments[at] if arguments else None
        if isinstance(old, Tensor) and rng.random() < 0.8:
            dtype, shape = old.dtype, self._other_shape(old.shape)
            if rng.random() < 0.25:
                dtype, shape = rng.choice(_DTYPES), old.shape
            new: list[Argument] = [self._tensor(dtype, shape)]
        else:
            other = self.scalar(rng.choice(_SCALARS))
            new = rng.choice([[], [None], [other], [old, other], [self._tensor(UINT8, (4,))]])
        return [*arguments[:at], *new, *arguments[at + 1 :]]

    def _other_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        rng = self._rng
        if not shape or rng.random() < 0.2:
            return rng.choice([shape[1:], (1, *shape), shape[::-1]])
        axis = rng.randrange(len(shape))
        extent = rng.choice([max(0, shape[axis] - 1), shape[axis] // 2, shape[axis] + 1, 1])
        return (*shape[:axis], extent, *shape[axis + 1 :])

    def changed(self, value: Value) -> Value:
        """Another argument of the same type, for a call that has been made."""
        rng = self._rng
        if isinstance(value, TensorRef):
            return replace(value, shape=self._other_shape(value.shape))
        if isinstance(value, str | bytes) and value and rng.random() < 0.7:
            at, other = rng.randrange(len(value) + 1), self.scalar(type(value))
            assert isinstance(other, type(value))
            tail = rng.choice([other, other[:1] + value[at + 1 :], other[:0]])  # type: ignore[operator]
            return value[:at] + tail  # type: ignore[operator]
        return self.scalar(type(value)) if isinstance(value, int | float | str | bytes) else value
