import os
import subprocess
import sys
from dataclasses import dataclass
from xml.etree import ElementTree

import pytest


@dataclass
class Run:
    status: int
    output: str
    outcomes: dict  # by test: passed, failure, error or skipped
    texts: dict

    def having(self, outcome):
        return {name for name, its in self.outcomes.items() if its == outcome}


@pytest.fixture
def suite(tmp_path, pytestconfig):
    """Runs pytest in another process on the test's folder, as a user would, and reads its JUnit report."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    # Hypothesis takes seconds to fill its caches in a new folder.
    environment["HYPOTHESIS_STORAGE_DIRECTORY"] = str(pytestconfig.rootpath / ".hypothesis")

    def run(*args, source=None):
        if source:
            (tmp_path / "test_it.py").write_text("import os, pytest, testbench\n" + source)
        (tmp_path / "pytest.ini").touch()
        report = tmp_path / "junit.xml"
        report.unlink(missing_ok=True)
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "--strict-markers", f"--junitxml={report}", *map(str, args)],
            cwd=tmp_path,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=900,
        )
        outcomes, texts = {}, {}
        for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
            verdict = next(iter(case), None)
            outcomes[case.get("name")] = "passed" if verdict is None else verdict.tag
            texts[case.get("name")] = "" if verdict is None else verdict.text
        return Run(done.returncode, done.stdout, outcomes, texts)

    return run
