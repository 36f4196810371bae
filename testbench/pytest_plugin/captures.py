"""Where each test's capture is. The name depends on the test alone, not on the target or the worker."""

import hashlib
import re
from pathlib import Path

import pytest

from testbench.pytest_plugin import target_names

_NAME_LIMIT = 120  # file systems take 255 bytes


def target_id(target: str) -> str:
    """A target as it shows in a test's id, in characters that `-k` takes."""
    plain = re.sub(r"[^A-Za-z0-9.]+", "_", target).strip("_")
    return plain if len(plain) <= _NAME_LIMIT else f"{plain[:_NAME_LIMIT]}_{_digest(target)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "backslashreplace")).hexdigest()[:8]


def capture_name(item: pytest.Item, target: str) -> str:
    test, bracket, ids = item.nodeid.removesuffix("]").partition("[")
    parts = ids.split("-") if bracket else []
    if len(target_names(item.config)) > 1 and target_id(target) in parts:
        parts.remove(target_id(target))
    test += f"[{'-'.join(parts)}]" if parts else ""
    # The digest keeps apart the ids that differ only in case, or in what a file name cannot hold.
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", test.replace(".py::", "-"))[-_NAME_LIMIT:].strip("-")
    return f"{readable}-{_digest(test)}.jsonl"


def capture_folder(config: pytest.Config, setting: str, target: str, default: str = "") -> Path | None:
    """A flag's folder is relative to where pytest was started, and the ini file's to the root."""
    if given := config.getoption(setting):
        folder = config.invocation_params.dir / str(given)
    elif given := config.getini(setting) or default:
        folder = config.rootpath / str(given)
    else:
        return None
    return folder / target_id(target) if len(target_names(config)) > 1 else folder
