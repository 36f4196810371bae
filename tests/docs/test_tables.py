"""The manual's tables are whole: what the code has is in them."""

import re

from testbench.emulator.boards.board_file import _KEYS_BY_VERSION
from testbench.emulator.native.models import models
from tests.docs.manual import PAGES, ROOT, text_of


def rows_of(*names):
    return [row for name in names for row in re.findall(r"^\|.*", text_of(ROOT / name), re.M)]


def test_the_readme_lists_each_page():
    rows = "".join(rows_of("README.md"))
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in rows] == []


def test_each_key_of_a_board_file_has_a_row():
    first_cells = "".join(row.split("|")[1] for row in rows_of("docs/boards.md"))
    keys = [key for added in _KEYS_BY_VERSION.values() for key in added]
    assert [key for key in keys if f"`{key}`" not in first_cells] == []


def test_each_type_of_peripheral_has_a_row():
    rows = rows_of("docs/boards.md", "docs/rp2040.md", "docs/usb.md")
    first_cells = "".join(row.split("|")[1] for row in rows)
    assert [kind for kind in models() if f"`{kind}`" not in first_cells] == []


def test_each_key_of_a_peripheral_is_in_a_row():
    rows = "".join(rows_of("docs/boards.md", "docs/rp2040.md", "docs/usb.md"))
    keys = [(kind, key.name) for kind, model in models().items() if kind != "plain" for key in model.keys]
    assert [(kind, key) for kind, key in keys if f"`{key}`" not in rows] == []
