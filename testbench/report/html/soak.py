"""The page of `testbench soak`."""

from collections import Counter

from testbench.report.html.chart import Pin, Series, chart
from testbench.report.html.page import Block, Note, Page, Section, Stat, Stats, Table, Tone, clipped
from testbench.text import count
from testbench.workers.soak import SoakResult, WorkerReport

_LAST_EPOCHS = 200  # that get a row
_ERROR_EPOCHS = 100  # the first with errors get one too
_HEADINGS = ["Epoch", "Min µs", "Median µs", "p99 µs", "Max µs", "Count", "Bytes/s", "Errors", "First error"]


def _stats(worker: WorkerReport) -> Stats:
    drift, memory = worker.drift, worker.memory
    medians = [epoch.median_us for epoch in worker.epochs if epoch.median_us is not None]
    latency = Stat("Median latency", "n/a", "no request was timed")
    loss = Stat("Memory lost", "n/a", "not measured")
    if drift:
        course = f"{'drifted' if drift.drifted else 'no drift'} from {drift.early_us:,.0f} µs"
        latency = Stat(
            latency.label, f"{drift.late_us:,.0f} µs", course, Tone.WARN if drift.drifted else Tone.PLAIN
        )
    elif medians:
        latency = Stat(latency.label, f"{medians[-1]:,} µs", "too few epochs to judge drift")
    if memory:
        course = (
            "and still shrinking" if memory.leaking else "then it held" if memory.lost_bytes else "it held"
        )
        loss = Stat(
            loss.label, count(memory.lost_bytes, "byte"), course, Tone.BAD if memory.leaking else Tone.PLAIN
        )
    timed = count(sum(epoch.count for epoch in worker.epochs), "timed request")
    beside = f"{count(worker.timeouts, 'timeout')}, beside {timed}" if worker.timeouts else f"beside {timed}"
    errors = Stat("Errors", f"{worker.errors:,}", beside, Tone.BAD if worker.errors else Tone.PLAIN)
    return Stats([latency, errors, loss])


def _error(text: str, tone: Tone = Tone.BAD) -> Note:
    return Note("\n".join(map(clipped, text.splitlines())), tone)


def _section(worker: WorkerReport) -> list[Block]:
    blocks: list[Block] = []
    if failure := worker.failure:
        when = f"in epoch {failure.epoch}" if failure.epoch else "at start-up"
        blocks.append(_error(f"Dropped out {when}: {failure.text}", Tone.of_trouble(failure.exit_status)))
    if worker.epochs:
        blocks += _epochs(worker)
    return blocks or [Note("No load was applied to it.", Tone.WARN)]


def _epochs(worker: WorkerReport) -> list[Block]:
    epochs = list(enumerate(worker.epochs, 1))
    faulty = [(number, epoch) for number, epoch in epochs if epoch.errors]
    blocks: list[Block] = [_stats(worker)]
    if faulty:
        blocks.append(_error(f"First error, in epoch {faulty[0][0]}: {faulty[0][1].first_error}"))
    medians = [(number, epoch.median_us) for number, epoch in epochs if epoch.median_us is not None]
    tails = [(number, epoch.p99_us) for number, epoch in epochs if epoch.p99_us is not None]
    if medians:
        pins = [Pin(number, f"epoch {number}: {count(epoch.errors, 'error')}") for number, epoch in faulty]
        # On one scale, a single slow request would flatten the median, and hide its drift.
        median = [Series("median", medians)]
        blocks.append(chart("Median latency by epoch, in µs", "epoch", median, pins=pins, pin_name="errors"))
        blocks.append(chart("Slowest 1% by epoch, in µs", "epoch", [Series("p99", tails)]))
    if worker.memory and worker.memory.lost_bytes:
        free = [(number, epoch.free_bytes) for number, epoch in epochs if epoch.free_bytes is not None]
        tops = [(number, epoch.heap_top) for number, epoch in epochs if epoch.heap_top is not None]
        rise = [(number, max(0, top - tops[0][1])) for number, top in tops]
        memory = Series("largest free block", free) if free else Series("rise of the heap's top", rise)
        blocks.append(chart("Memory by epoch, in bytes", "epoch", [memory]))
    rows = [
        (
            n,
            e.min_us,
            e.median_us,
            e.p99_us,
            e.max_us,
            e.count,
            round(e.throughput),
            e.errors,
            clipped(e.first_error),
        )
        for n, e in sorted(dict(faulty[:_ERROR_EPOCHS] + epochs[-_LAST_EPOCHS:]).items())
    ]
    fold = "Every epoch" if len(rows) == len(epochs) else f"{len(rows):,} of {count(len(epochs), 'epoch')}"
    return [*blocks, Table(_HEADINGS, rows, fold)]


def _trouble(worker: WorkerReport) -> str:
    if worker.failure:
        return "dropped out"
    return "had errors" if worker.errors else "leaks memory" if worker.exit_status == 1 else ""


def _verdict(result: SoakResult) -> tuple[Tone, str]:
    workers = result.workers
    troubles = [_trouble(worker) for worker in workers if worker.exit_status == 1 or worker.errors]
    if troubles and len(workers) == 1:
        return Tone.BAD, f"The device {troubles[0]}"
    if troubles:
        return Tone.BAD, f"{len(troubles)} of {len(workers)} devices failed"
    if any(worker.failure for worker in workers):
        return Tone.WARN, "No verdict"
    if any(worker.exit_status for worker in workers):
        return Tone.WARN, "Too little ran to judge"
    if any(worker.drift and worker.drift.drifted for worker in workers):
        return Tone.WARN, "No errors, but latency drifted"
    return Tone.GOOD, "No errors"


def soak_page(result: SoakResult) -> Page:
    workers = result.workers
    sections, notes = [], []
    targets = Counter(worker.target for worker in workers)
    for number, worker in enumerate(workers, 1):
        name = f"{worker.target} (worker {number})" if targets[worker.target] > 1 else worker.target
        sections.append(Section(name, _section(worker)))
        if worker.failure:
            notes.append(
                Note(clipped(str(worker.failure).splitlines()[0]), Tone.of_trouble(worker.exit_status))
            )
        elif _trouble(worker) and len(workers) > 1:
            notes.append(Note(f"{name} {_trouble(worker)}", Tone.BAD))
    summary = (
        f"{count(max(len(worker.epochs) for worker in workers), 'epoch')} on {count(len(workers), 'device')}"
    )
    subject = ", ".join(dict.fromkeys(worker.target for worker in workers))
    return Page("soak", subject, *_verdict(result), summary, notes, sections)
