"""Arithmetic on whole numbers, as in `(count+7)/8`: `+ - * /` and brackets. Division rounds down."""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

MOST_TERMS = 32  # numbers, names, signs and brackets
LARGEST = 1 << 128  # of any step's result, so that a chain of products cannot take all memory

_TOKEN = re.compile(r"0[xX][0-9a-fA-F]{1,16}|[0-9]{1,20}|[A-Za-z_]\w*|\S", re.ASCII)
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
}


class Expression:
    """Attributes:
    names: The fields that it uses.

    Raises:
        ValueError: The text is no such expression.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._tokens: list[str] = _TOKEN.findall(text)[::-1]
        if len(self._tokens) > MOST_TERMS:
            raise ValueError(f"an expression has at most {MOST_TERMS} numbers, names, signs and brackets")
        self._steps: list[int | str] = []  # in postfix order
        self._sum()
        if self._tokens:
            raise ValueError(f"{self._tokens[-1]} has no place in {text}; the signs are + - * /")
        self.names = frozenset(s for s in self._steps if isinstance(s, str) and s not in _OPERATORS)

    def _chain(self, signs: tuple[str, ...], operand: Callable[[], None]) -> None:
        operand()
        while self._tokens and self._tokens[-1] in signs:
            sign = self._tokens.pop()
            operand()
            self._steps.append(sign)

    def _sum(self) -> None:
        self._chain(("+", "-"), lambda: self._chain(("*", "/"), self._operand))

    def _operand(self) -> None:
        token = self._tokens.pop() if self._tokens else ""
        if token == "(":
            self._sum()
            if not self._tokens or self._tokens.pop() != ")":
                raise ValueError(f"{self.text} lacks a closing bracket")
        elif token == "-":
            self._steps.append(0)
            self._operand()
            self._steps.append(token)
        elif token.isascii() and token[:1].isdigit():
            self._steps.append(int(token, 16 if "x" in token.lower() else 10))
        elif token.isidentifier():
            self._steps.append(token)
        else:
            raise ValueError(
                f"{self.text} lacks a number or a name {f'before {token}' if token else 'at its end'}"
            )

    def value(self, values: Mapping[str, Any]) -> int | None:
        """None if a field that it uses is absent, or if it divides by zero or passes `LARGEST`."""
        stack: list[int] = []
        for step in self._steps:
            if isinstance(step, int):
                stack.append(step)
            elif step in _OPERATORS:
                right, left = stack.pop(), stack.pop()
                if (step == "/" and not right) or abs(result := _OPERATORS[step](left, right)) > LARGEST:
                    return None
                stack.append(result)
            elif isinstance(value := values.get(step), int):
                stack.append(int(value))
            else:
                return None
        return stack[0]

    def span(self, ranges: Mapping[str, tuple[int, int]]) -> tuple[int, int]:
        """Its bounds, given those of its fields. Raises `ValueError` if it always divides by zero."""
        stack: list[tuple[int, int]] = []
        for step in self._steps:
            if isinstance(step, int):
                stack.append((step, step))
            elif step in _OPERATORS:
                (low, high), left = stack.pop(), stack.pop()
                right = [n for n in (low, high, -1, 1) if low <= n <= high and (n or step != "/")]
                if not (ends := [_OPERATORS[step](one, other) for one in left for other in right]):
                    raise ValueError(f"{self.text} divides by zero")
                stack.append((min(ends), max(ends)))
            else:
                stack.append(ranges[step])
        return stack[0]
