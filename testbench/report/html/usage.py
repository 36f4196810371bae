"""The section of a page that has each request's deepest stack and longest time."""

from testbench.checks.budgets import TIME_CAVEAT, Record, Usage
from testbench.report.html.page import Block, Label, Section, Table, Tone, clipped
from testbench.report.usage import by_request
from testbench.text import short_hex


def _figure(usage: Usage, record: Record) -> Label:
    return Label(f"{record}, over budget", Tone.BAD) if usage.is_over(record) else Label(str(record))


def _details(record: Record) -> Table:
    rows = [("sent", clipped("; then ".join(record.step.said))), ("bytes", short_hex(record.step.sent, 160))]
    for depth, place in enumerate(record.chain):
        relation = "called from" if depth else "in"
        rows.append((f"{place.interrupted_by} interrupted" if place.interrupted_by else relation, str(place)))
    title = f"{record.request}: {record} of {record.stack or 'time'}"
    return Table(["", "Input and call chain"], rows, fold=title)


def usage_section(usage: Usage) -> Section:
    requests = by_request(usage)
    records = [each for stacks, time in requests.values() for each in filter(None, (time, *stacks))]
    rows = [
        (
            Label(name, code=True) if row == 0 else None,
            (_figure(usage, time) if time else "no reply") if row == 0 else None,
            stack.stack,
            _figure(usage, stack),
        )
        for name, (stacks, time) in requests.items()
        for row, stack in enumerate(stacks)
    ]
    blocks: list[Block] = [Table(["Request", "Longest time", "Stack", "Deepest"], rows)] if rows else []
    return Section("Stack and time", [*blocks, *map(_details, records)], f"The {TIME_CAVEAT}.")
