"""The deepest stack and the longest time of each request, for a terminal and as JSON."""

from dataclasses import asdict
from typing import Any

from testbench.checks.budgets import TIME_CAVEAT, Record, Usage
from testbench.text import count, printable

_ROWS, _STACKS = 6, 2


def by_request(usage: Usage) -> dict[str, tuple[list[Record], Record | None]]:
    """Each request's stacks, deepest first, and its time. The request with the deepest stack is first."""
    stacks: dict[str, list[Record]] = {}
    for record in sorted(usage.records.values(), key=lambda r: (not r.stack, -r.amount, r.request, r.stack)):
        stacks.setdefault(record.request, []).extend([record] if record.stack else [])
    return {name: (records, usage.records.get((name, ""))) for name, records in stacks.items()}


def _deepest(stacks: list[Record]) -> str:
    others = len(stacks) - _STACKS
    more = [f"and {count(others, 'other stack')}"] if others > 0 else []
    return ", ".join([*(f"{each} of {each.stack}" for each in stacks[:_STACKS]), *more])


def usage_table(usage: Usage) -> list[str]:
    """The requests with the deepest stacks, and those with the longest times. Empty if none was measured."""
    requests = by_request(usage)
    times = {name: time.amount for name, (_, time) in requests.items() if time}
    slowest = sorted(times, key=times.__getitem__, reverse=True)[: _ROWS // 2]
    shown = [*slowest, *(name for name in requests if name not in slowest)][:_ROWS]
    rows = [
        (printable(name), str(time or "no reply"), _deepest(stacks))
        for name, (stacks, time) in requests.items()
        if name in shown
    ]
    if not rows:
        return []
    width = max(len(name) for name, _, _ in rows)
    lines = [f"longest time and deepest stack ({TIME_CAVEAT}):"]
    lines += [f"  {name:{width}} {time:>11}  {printable(stacks)}" for name, time, stacks in rows]
    if others := len(requests) - len(rows):
        lines.append(f"  and {count(others, 'other kind')} of request; --html shows all, with call chains")
    return lines


def _entry(usage: Usage, record: Record) -> dict[str, Any]:
    figure = {"stack": record.stack, "bytes": record.amount} if record.stack else {"seconds": record.amount}
    return figure | {
        "over_budget": usage.is_over(record),
        "sent": record.step.sent.hex(),
        "said": record.step.said,
        "chain": [asdict(place) for place in record.chain],
    }


def usage_json(usage: Usage) -> dict[str, Any] | None:
    """None if nothing was measured."""
    requests = {
        name: {"stacks": [_entry(usage, each) for each in stacks], "time": time and _entry(usage, time)}
        for name, (stacks, time) in by_request(usage).items()
    }
    return asdict(usage.budgets) | {"note": TIME_CAVEAT, "requests": requests} if requests else None
