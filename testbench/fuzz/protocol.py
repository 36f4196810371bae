"""What `fuzz` asks of a protocol, beside its rig."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

from testbench.checks.protocol import CheckProtocol

if TYPE_CHECKING:
    from testbench.fuzz.grammar import Grammar


class FuzzProtocol(CheckProtocol):
    @abstractmethod
    def grammar(self) -> Grammar:
        """Return what makes, mutates, shrinks and stores the fuzzer's cases."""
