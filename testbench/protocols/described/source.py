"""Where a description comes from: its text, those that it extends, and the files that it names."""

import base64
import tomllib
from pathlib import Path
from typing import Any

from testbench.errors import UsageError
from testbench.files import read_text
from testbench.table import merged
from testbench.wire import options

_BUILT_IN = Path(__file__).with_name("builtin")
_LARGEST_FILE = 1 << 17
_LARGEST_STORED = 1 << 22  # with all that it extends and names
_LARGEST_NAMED = 1 << 20
_MOST_EXTENDED = 8
_STORED = "# Merged with all that it extends and names.\n"


def built_in_files() -> dict[str, Path]:
    """The descriptions in the package, by name."""
    return {path.stem: path for path in sorted(_BUILT_IN.glob("*.toml"))}


def read_description(path: Path) -> str:
    """The text of a file. Raises `UsageError`."""
    try:
        if not path.is_file():
            raise UsageError(f"there is no description at {path}")
        if path.stat().st_size > 2 * _LARGEST_FILE:  # UTF-16 takes twice the room
            raise UsageError(f"{path}: a description has at most {_LARGEST_FILE:,} characters")
        return read_text(path)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error


def _parse(text: str, largest: int) -> dict[str, Any]:
    if len(text) > largest:
        raise UsageError(f"a description has at most {largest:,} characters")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        why = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise UsageError(f"this is not TOML: {why}") from None


def _drop_replaced_framing(base: dict[str, Any], own: dict[str, Any]) -> None:
    """The options of one kind of framing mean nothing to another."""
    old, new = base.get("framing"), own.get("framing")
    if isinstance(own.get("frame"), dict) and "layout" in own["frame"]:
        base.pop("framing", None)
    elif new is not None and isinstance(base.get("frame"), dict) and "layout" in base["frame"]:
        del base["frame"]
    elif isinstance(old, dict) and isinstance(new, dict) and new.get("kind") not in (None, old.get("kind")):
        del base["framing"]


def _require_known_messages(base: dict[str, Any], own: dict[str, Any]) -> None:
    """An entry that has no bytes of its own changes one that it inherits, so its name may be misspelt."""
    for section, words in ("requests", "send"), ("errors", "reply"), ("events", "reply"):
        inherited, entries = base.get(section), own.get(section)
        if not (isinstance(inherited, dict) and isinstance(entries, dict)):
            continue
        for name, entry in entries.items():
            if name not in inherited and (entry is False or (isinstance(entry, dict) and words not in entry)):
                hint = options.suggestion(name, inherited)
                raise UsageError(f"{section}.{name}: none is inherited, and it has no `{words}`; {hint}")


class Source:
    """A description's table, merged with those that it extends.

    Args:
        text: Its TOML.
        folder: Where the files that it names are. With None it can name none: text from a capture or a
            finding has travelled, and must not make us read a file.

    Raises:
        UsageError: It is no TOML, or `extends` is wrong.
    """

    def __init__(self, text: str, folder: Path | None) -> None:
        self._text = text
        self._folders = [folder] if folder else []
        is_stored = folder is None and text.startswith(_STORED)
        self._own = _parse(text, _LARGEST_STORED if is_stored else _LARGEST_FILE)
        self.table = self._extended(self._own, folder, 0)

    def _extended(self, table: dict[str, Any], folder: Path | None, depth: int) -> dict[str, Any]:
        own = dict(table)
        if (name := own.pop("extends", None)) is None:
            return own
        if not isinstance(name, str):
            raise options.wrong("extends", 'a name such as "modbus", or a file', name)
        if depth == _MOST_EXTENDED:
            raise UsageError(f"extends: at most {_MOST_EXTENDED} files may extend each other. Is it a loop?")
        if name.lower() in built_in_files():
            path = built_in_files()[name.lower()]
        elif folder and name.lower().endswith(".toml"):
            path = folder / name
        else:
            hint = options.suggestion(name, built_in_files())
            raise UsageError(f"extends: {name!r} is no built-in description, nor a FILE.toml here; {hint}")
        try:
            base = _parse(read_description(path), _LARGEST_FILE)
        except UsageError as error:
            raise UsageError(f"extends: {name}: {error}") from None
        self._folders.append(path.parent)
        base = self._extended(base, path.parent, depth + 1)
        base.pop("name", None)  # it is another protocol now
        _drop_replaced_framing(base, own)
        _require_known_messages(base, own)
        return merged(base, own)

    def read_file(self, name: str) -> bytes:
        """A file beside the description, or beside one that it extends. It becomes part of `text`."""
        files = self.table.get("files", {})
        try:
            if name in files:
                return base64.b64decode(files[name], validate=True)
        except (TypeError, ValueError):
            raise UsageError(f"files.{name}: expected the file's bytes in base64") from None
        path = next((folder / name for folder in self._folders if (folder / name).is_file()), None)
        if path is None:
            raise UsageError(f"there is no file {name} beside the description")
        try:
            if path.stat().st_size > _LARGEST_NAMED:
                raise UsageError(f"{name} has more than {_LARGEST_NAMED:,} bytes")
            data = path.read_bytes()
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from error
        self.table["files"] = {**files, name: base64.b64encode(data).decode()}
        return data

    @property
    def text(self) -> str:
        """TOML that says it all, so that a capture or a finding opens with no other file."""
        if self.table == self._own:
            return self._text
        import tomli_w  # few runs need it

        return _STORED + tomli_w.dumps(self.table)
