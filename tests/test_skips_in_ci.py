"""With `CI` set, a test that lacks a program fails."""

from pathlib import Path

import pytest

from tests.plugin.conftest import suite  # noqa: F401

SOURCE = """
@pytest.mark.skipif(True, reason="needs lcov")
def test_marked(): pass

def test_in_the_body(): pytest.skip("QEMU is not installed")

def test_given_firmware(): pytest.skip("needs the ELF that TESTBENCH_SOME_ELF names")

def test_other_environment(): pytest.skip("it runs in `tox -e pigweed`")
"""


@pytest.mark.slow
@pytest.mark.parametrize(("ci", "status", "others"), [("true", 1, 0), ("", 0, 3)])
def test_only_what_ci_cannot_have_may_skip_there(suite, tmp_path, ci, status, others):  # noqa: F811
    conftest = Path(__file__).with_name("conftest.py").read_text("utf-8")
    (tmp_path / "conftest.py").write_text(f"{conftest}\nos.environ['CI'] = {ci!r}\n", "utf-8")
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('no_such_module')\n")
    run = suite("--continue-on-collection-errors", source=SOURCE)
    assert (run.status, len(run.outcomes)) == (status, 5), run.output
    assert run.having("skipped") >= {"test_given_firmware", "test_other_environment"}
    assert len(run.having("skipped")) == 2 + others
