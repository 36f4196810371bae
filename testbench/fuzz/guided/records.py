"""Steers conversations towards deeper stacks and longer times.

Coverage cannot: it counts an edge in coarse classes, so one more level of a recursion is seldom new. Here
each request has a record for its time and for each stack, and a case that holds it. Some of the conversations
are such a case with its last request changed, and one that does better takes the holder's place.
"""

import random
from collections import deque
from dataclasses import replace

from testbench.checks.budgets import Subject, Usage
from testbench.fuzz.case import Case
from testbench.fuzz.case_runner import CaseResult
from testbench.fuzz.grammar import Generator

_SHARE, _SHARE_WITH_BUDGET = 0.05, 0.5  # of conversations
_CONTENDERS = 6  # at most, of which the one that has used most is changed
_RISING = 8  # of the latest records, which get half of the tries
_WORTH_STORING = 1.1  # times the figure that was stored last, or noise would fill the corpus
_LONGEST_PIECE = 8


class RecordHolders:
    def __init__(self, usage: Usage, generator: Generator, seed: str) -> None:
        self._usage, self._generator, self._rng = usage, generator, random.Random(f"{seed}/records")
        self._cases: dict[Subject, Case] = {}
        self._rising: deque[Subject] = deque(maxlen=_RISING)
        self._stored: dict[Subject, float] = {}

    def add(self, case: Case, result: CaseResult) -> list[Case]:
        """Take the records that a case has set. Returns the holders that a later run should have."""
        worth_storing = []
        for subject, at in result.records.items():
            self._cases[subject] = case[: at + 1]
            self._rising.append(subject)
            amount = self._usage.records[subject].amount
            if amount > _WORTH_STORING * self._stored.setdefault(subject, amount):
                self._stored[subject] = amount
                worth_storing.append(case[: at + 1])
        return worth_storing

    def challenger(self) -> Case | None:
        """The next conversation, if it is the turn of the records."""
        rng, budgets = self._rng, self._usage.budgets
        if rng.random() >= (_SHARE_WITH_BUDGET if budgets else _SHARE):
            return None
        has_one_budget = bool(budgets.max_stack) != bool(budgets.max_time)
        wants_stack = bool(budgets.max_stack) if has_one_budget else rng.random() < 0.5
        subjects = [subject for subject in self._cases if bool(subject[1]) == wants_stack]
        rising = [subject for subject in self._rising if subject in subjects]
        if not subjects:
            return None
        if rising and rng.random() < 0.5:
            subjects = [rng.choice(rising)]
        contenders = rng.choices(subjects, k=rng.randint(1, _CONTENDERS))
        *earlier, last = self._cases[max(contenders, key=lambda each: self._usage.records[each].amount)]
        if not last.packet:
            return None
        change = rng.choice(
            [self._generator.with_other_value, self._generator.with_other_bytes, self._repeated]
        )
        return (*earlier, replace(last, packet=change(last.packet)))

    def _repeated(self, packet: bytes) -> bytes:
        """With a piece of it once more, as what has made a parser go deeper will often do so again."""
        rng = self._rng
        start = rng.randrange(len(packet))
        end = min(len(packet), start + rng.randint(1, _LONGEST_PIECE))
        longer = packet[:end] + packet[start:]
        return longer if rng.random() < 0.5 else longer[: len(packet)]  # a field may hold its length
