"""Shared helpers live in modules of their own."""

import re
from pathlib import Path

IMPORT = re.compile(r"(?m)^\s*(?:from|import) tests\b.*\btest_\w+")


def test_nothing_imports_a_test_module():
    sources = Path(__file__).parent.rglob("*.py")
    assert [path for path in sources if IMPORT.search(path.read_text("utf-8"))] == []
