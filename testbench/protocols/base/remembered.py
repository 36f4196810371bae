"""A cache for what follows from a payload alone. A fuzzer sends the same few all the time."""

from collections.abc import Callable
from functools import lru_cache
from typing import Concatenate, ParamSpec, TypeVar

_KEPT, _LONGEST = 4096, 512  # results, and the bytes of a payload

_Rest = ParamSpec("_Rest")
_Result = TypeVar("_Result")


def remembered(
    work: Callable[Concatenate[bytes, _Rest], _Result],
) -> Callable[Concatenate[bytes, _Rest], _Result]:
    """`work`, which is then done once for each short payload. Nobody may change a result."""
    kept: Callable[..., _Result] = lru_cache(_KEPT)(work)

    def recall(payload: bytes, /, *rest: _Rest.args, **named: _Rest.kwargs) -> _Result:
        # A reply of several frames is equal to its plain bytes, and does not mean the same.
        is_kept = type(payload) is bytes and len(payload) <= _LONGEST
        return (kept if is_kept else work)(payload, *rest, **named)

    return recall
