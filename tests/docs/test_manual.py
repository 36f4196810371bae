"""The manual's commands and snippets work, its links lead somewhere, and it covers the public API."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import testbench
from tests.docs.manual import PAGES, ROOT, text_of

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
FILE_NAME = re.compile(r"(?:#|//) (\w+\.\w+)\n")


def is_runnable(page):
    return any(language in ("console", "python") for language, _ in BLOCK.findall(text_of(page)))


def run_command(line):
    command, _, status = line.removeprefix("$ ").partition("  # exits ")
    program, *arguments = shlex.split(command)
    if program in ("mkdir", "cd"):
        (folder,) = arguments
        (os.mkdir if program == "mkdir" else os.chdir)(folder)
        return
    beside_python = shutil.which(program, path=Path(sys.executable).parent)
    done = subprocess.run([beside_python, *arguments], capture_output=True, encoding="utf-8", timeout=300)
    assert done.returncode == int(status or 0), f"{line}\n{done.stdout}{done.stderr}"
    assert "Traceback" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(is_runnable, PAGES)], ids=lambda page: page.name)
def test_a_page_runs(page, tmp_path, monkeypatch):
    for folder in "examples", "tests/data":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("PYTEST_")]:
        monkeypatch.delenv(name)
    names = {"__name__": "manual"}
    for language, body in BLOCK.findall(text_of(page)):
        if named := FILE_NAME.match(body):
            Path(named[1]).write_text(body, "utf-8")
        elif language == "python":
            exec(compile(body, page.name, "exec"), names)
        elif language == "console":
            for line in body.splitlines():
                run_command(line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", text_of(page))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose)):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_each_public_name_is_in_the_manual():
    manual = "\n".join(map(text_of, PAGES))
    for name in testbench.__all__:
        assert getattr(testbench, name)
        assert re.search(rf"(`|testbench\.|import ){name}\b", manual), name
