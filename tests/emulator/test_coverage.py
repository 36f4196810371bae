import pickle

from testbench.emulator.coverage.coverage import Coverage, summarize
from tests.emulator.probes import FOLDER, ask, hang, line_of, probe, word


def test_new_code_is_counted_once_and_survives_a_restore(link):
    booted = link.instruments.blocks
    assert booted == len(link.coverage()) > 0
    snapshot = link.snapshot()
    ask(link, b"t")
    reached = link.instruments.blocks
    assert reached > booted
    link.restore(snapshot)
    ask(link, b"t")
    assert link.instruments.blocks == reached


def test_pauses_add_no_coverage(boot, cpu, monkeypatch):
    link = boot(probe(cpu))
    ask(link, b"c" + word(50))
    reached = link.instruments.blocks
    monkeypatch.setattr("testbench.emulator.running.runner.SLICE", 1)
    assert ask(link, b"c" + word(50)) == b"."
    assert link.instruments.blocks == reached


def test_workers_merge_their_coverage(boot):
    first, second = boot(probe()), boot(probe())
    ask(first, b"t")
    ask(second, b"x")
    merged = pickle.loads(pickle.dumps(first.coverage())) | second.coverage()
    assert max(len(first.coverage()), len(second.coverage())) < len(merged)
    assert merged | Coverage() == merged


def test_functions_and_lines(link, cpu):
    hang(link, b"a")
    summary = summarize(probe(cpu), link.coverage())
    rows = {row.name: row for row in summary.functions}
    assert rows["start"].lines_hit == rows["start"].lines
    assert 0 < rows["obey"].lines_hit < rows["obey"].lines
    assert rows["load"].lines_hit == rows["drive::Motor::set"].lines_hit == 0
    record = next(part for part in summary.lcov().split("end_of_record\n") if "probe.c" in part).splitlines()
    expected = [
        f"SF:{FOLDER / 'probe.c'}",
        f"DA:{line_of('load')},0",
        "FNDA:0,peek",
    ]
    assert set(expected) <= set(record)
    assert summary.counts.lines[str(FOLDER / "probe.c"), line_of("halt")] > 1  # it has gone round
    assert f"LH:{sum(row.startswith('DA:') and not row.endswith(',0') for row in record)}" in record


def test_a_stripped_file_has_blocks_but_no_lines(boot):
    path = probe("m3", link=("--strip-all",))
    coverage = boot(path).coverage()
    assert len(coverage) > 0
    assert summarize(path, coverage).lcov() == ""
