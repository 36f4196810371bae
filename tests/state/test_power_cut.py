"""The check power-cut, on stores in the emulator."""

import pytest

import testbench
from testbench.checks.runner import Outcome
from tests.emulator.firmwares import STORE, store
from tests.state.devices import results


@pytest.fixture
def check(tmp_path):
    text = STORE.read_text("utf-8").replace("version = 1", "version = 2")
    text = text.replace('b:u8"\n', 'b:u8"\nreads_back = "set"\n') + 'saves = "set"\n'
    (path := tmp_path / "store.toml").write_text(text, "utf-8")

    def run(*bugs, **settings):
        with testbench.open_link(
            f"{store(*(f'-D{bug}' for bug in bugs))}?board=stm32g0&protocol={path}"
        ) as link:
            return results(link, "power-cut", **settings)["power-cut"]

    return run


def test_a_sound_store_is_cut_where_it_changes_pages(check):
    result = check(strict=True)
    assert result.outcome is Outcome.PASSED
    assert result.remark.startswith("save (number 1, 2, 3, 5) was cut at 19 of the 19 places")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bug", "words"),
    [
        ("ERASES_FIRST", "it holds a=0, b=0"),
        ("TWO_STEPS", "b=127"),
        ("ANSWERS_FIRST", "since the save had been answered"),
        ("TIDIES_AT_BOOT", "and again while it recovered"),
        ("HALTS_AT_BOOT", "in load"),
        ("STUCK_AFTER_CUT", "after another save and a boot"),
    ],
)
def test_a_broken_store_fails_and_its_cut_can_be_repeated(check, bug, words):
    result = check(bug)
    assert result.outcome is Outcome.FAILED
    assert words in "\n".join(result.lines())
    again = check(bug, cut=result.failure.cut)
    assert (again.outcome, again.failure.happened) == (Outcome.FAILED, result.failure.happened)


def test_a_torn_cut_is_a_warning_unless_strict(check):
    assert check("NO_CHECK").outcome is Outcome.WARNING
    result = check("NO_CHECK", strict=True)
    assert result.outcome is Outcome.FAILED
    assert result.failure.cut.endswith("t")


def test_a_cut_that_no_save_has_is_no_pass(check):
    with pytest.raises(testbench.UsageError, match="there is no cut 99"):
        check(cut="99")


def test_a_pass_names_the_value_that_comes_back_under_another_name(tmp_path):
    text = STORE.read_text("utf-8").replace("version = 1", "version = 2")
    text = text.replace('b:u8"\n', 'other:u8"\nreads_back = "set"\n') + 'saves = "set"\n'
    (path := tmp_path / "store.toml").write_text(text, "utf-8")
    with testbench.open_link(f"{store()}?board=stm32g0&protocol={path}") as link:
        found = results(link, "power-cut", "read-back")
    for name in "power-cut", "read-back":
        assert found[name].remark.endswith("not compared, as no reply has a field of that name: set.b")
