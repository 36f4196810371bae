"""How far a campaign's calls got. Of a function that refused them all, only the checks were tested."""

from collections import Counter
from dataclasses import dataclass

from testbench.fuzz.fuzzer import Plan
from testbench.text import count, printable


@dataclass(frozen=True)
class CallSummary:
    plan: Plan
    calls: Counter[tuple[str, bool]]  # by function, and by whether it accepted them

    @property
    def _typed(self) -> dict[str, bool]:
        """For each function, whether it was given a signature."""
        typed: dict[str, bool] = {}
        for text in self.plan.may_call:
            name, bracket, _ = map(str.strip, text.partition("("))
            typed[name] = typed.get(name, False) or bool(bracket)
        return typed

    @property
    def untested(self) -> list[str]:
        return [name for name in self._typed if not self.calls[name, True]]

    def _made(self, name: str) -> int:
        return self.calls[name, True] + self.calls[name, False]

    def rows(self) -> list[tuple[str, int, int]]:
        """Each function, the calls that it accepted, and those that it answered."""
        return [(name, self.calls[name, True], self._made(name)) for name in self._typed]

    def table(self) -> list[str]:
        rows = [f"  {accepted:7,} of {made:<7,} {printable(name)}" for name, accepted, made in self.rows()]
        return ["calls accepted:", *rows] if rows else []

    def _warning(self, name: str) -> str:
        if not self._made(name):
            return f"{name} answered no call"  # it was never called, or each call ended in a finding
        refused = f"{name} accepted none of {count(self._made(name), 'call')}, so it was not tested"
        if self.plan.callee != "function":
            return refused
        example = f"--call '{name}(int8[n], int)'"
        advice = "check its signature" if self._typed[name] else f"give its signature, as in {example}"
        return f"{refused}: {advice}"

    def warnings(self) -> list[str]:
        warnings = [self._warning(name) for name in self.untested]
        if uncalled := ",".join(sorted(self.plan.seeds.uncalled)):
            warnings.append(f"some calls in the seeds were left out: to make them, add --call {uncalled}")
        return warnings

    def caveat(self) -> str:
        """What the campaign's last line must add to its count of findings."""
        return f"; {count(len(self.untested), self.plan.callee)} accepted no call" if self.untested else ""

    def doubt(self) -> str:
        """Why no finding is no pass. One bare name among others may be of a function that always fails."""
        untested, typed = self.untested, self._typed
        if untested and (len(untested) == len(typed) or any(typed[name] for name in untested)):
            return f"no call of {printable(', '.join(untested))} was accepted, so this is no pass"
        return ""
