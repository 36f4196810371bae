"""SMP's groups, commands and error codes."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from testbench.protocols.base.fields import Field
from testbench.protocols.base.types.base import FieldType
from testbench.protocols.base.types.data import Array, Bytes, Text
from testbench.protocols.base.types.numbers import Bool, Integer

_U32 = Integer(32, is_signed=False, order="big")
TYPES: dict[str, FieldType] = {
    "str": Text(),
    "bytes": Bytes(),
    "bool": Bool(),
    "u8": Integer(8, is_signed=False, order="big"),
    "u32": _U32,
    "strings": Array(Text(), "big"),
    "numbers": Array(_U32, "big"),
}


class Op(IntEnum):
    READ = 0
    READ_REPLY = 1
    WRITE = 2
    WRITE_REPLY = 3


class Group(IntEnum):
    OS = 0
    IMAGE = 1
    STATISTICS = 2
    SETTINGS = 3
    FILE = 8
    SHELL = 9
    ENUMERATION = 10
    TRANSPORT = 11
    ZEPHYR = 63


UNASSIGNED_GROUPS = range(12, 63)
UNASSIGNED_COMMAND = 255  # of the OS group
FIRST_VENDOR_GROUP = 64


class Code(IntEnum):
    """The plain `rc`."""

    UNKNOWN = 1
    NO_MEMORY = 2
    INVALID = 3
    TIMEOUT = 4
    NO_SUCH_ENTRY = 5
    BAD_STATE = 6
    REPLY_TOO_LARGE = 7
    NOT_SUPPORTED = 8
    CORRUPT = 9
    BUSY = 10
    ACCESS_DENIED = 11
    VERSION_TOO_OLD = 12
    VERSION_TOO_NEW = 13


@dataclass(frozen=True)
class Request:
    """One kind of request.

    Attributes:
        keys: Its map, as `name:type` words. A `?` after the name marks an optional key.
        destructive: It changes the device.
    """

    name: str
    group: Group
    command: int
    op: Op
    keys: str = ""
    destructive: bool = False

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        pairs = (word.split(":") for word in self.keys.split())
        return tuple(
            Field(name, TYPES[kind], absent_with=(name,) if key != name else ())
            for key, kind in pairs
            for name in [key.rstrip("?")]
        )

    def types(self, optional: bool = True) -> dict[str, FieldType]:
        return {field.name: field.kind for field in self.fields if optional or not field.optional}


_R, _W = Op.READ, Op.WRITE
_UPLOAD = "off:u32 data:bytes len?:u32"
REQUESTS = {
    request.name: request
    for request in [
        Request("echo", Group.OS, 0, _W, "d:str"),
        Request("echo-read", Group.OS, 0, _R, "d:str"),
        Request("console-echo", Group.OS, 1, _W, "echo:bool", True),
        Request("tasks", Group.OS, 2, _R),
        Request("memory-pools", Group.OS, 3, _R),
        Request("date", Group.OS, 4, _R),
        Request("set-date", Group.OS, 4, _W, "datetime:str", True),
        Request("os-reset", Group.OS, 5, _W, "force?:bool boot_mode?:u8", True),
        Request("parameters", Group.OS, 6, _R),
        Request("info", Group.OS, 7, _R, "format?:str"),
        Request("bootloader", Group.OS, 8, _R, "query?:str"),
        Request("image-list", Group.IMAGE, 0, _R),
        Request("image-state", Group.IMAGE, 0, _W, "hash?:bytes confirm?:bool", True),
        Request("image-upload", Group.IMAGE, 1, _W, f"{_UPLOAD} image?:u32 sha?:bytes upgrade?:bool", True),
        Request("image-erase", Group.IMAGE, 5, _W, "slot?:u32", True),
        Request("image-slots", Group.IMAGE, 6, _R),
        Request("statistics", Group.STATISTICS, 0, _R, "name:str"),
        Request("statistics-list", Group.STATISTICS, 1, _R),
        Request("setting", Group.SETTINGS, 0, _R, "name:str max_size?:u32"),
        Request("setting-write", Group.SETTINGS, 0, _W, "name:str val:bytes", True),
        Request("setting-delete", Group.SETTINGS, 1, _W, "name:str", True),
        Request("settings-commit", Group.SETTINGS, 2, _W, "", True),
        Request("settings-load", Group.SETTINGS, 3, _R, "", True),
        Request("settings-save", Group.SETTINGS, 3, _W, "name?:str", True),
        Request("file-download", Group.FILE, 0, _R, "name:str off:u32"),
        Request("file-upload", Group.FILE, 0, _W, f"name:str {_UPLOAD}", True),
        Request("file-status", Group.FILE, 1, _R, "name:str"),
        Request("file-hash", Group.FILE, 2, _R, "name:str type?:str off?:u32 len?:u32"),
        Request("file-hash-types", Group.FILE, 3, _R),
        Request("file-close", Group.FILE, 4, _W, "", True),
        Request("shell", Group.SHELL, 0, _W, "argv:strings", True),
        Request("group-count", Group.ENUMERATION, 0, _R),
        Request("group-list", Group.ENUMERATION, 1, _R),
        Request("group-id", Group.ENUMERATION, 2, _R, "index?:u32"),
        Request("group-details", Group.ENUMERATION, 3, _R, "groups?:numbers"),
        Request("transport-connect", Group.TRANSPORT, 0, _W, "transport:u32 mode?:u32", True),
        Request("transport-disconnect", Group.TRANSPORT, 1, _W, "transport?:u32 all?:bool", True),
        Request("transport-status", Group.TRANSPORT, 2, _R),
        Request("transport-list", Group.TRANSPORT, 6, _R),
        Request("transport-modes", Group.TRANSPORT, 7, _R, "transport:u32"),
        Request("transport-details", Group.TRANSPORT, 8, _R, "transport:u32 mode:u32"),
        Request("storage-erase", Group.ZEPHYR, 0, _W, "", True),
    ]
}
BY_NUMBERS: dict[tuple[int, int, int], Request] = {(r.group, r.command, r.op): r for r in REQUESTS.values()}

# Each group's own codes in SMP version 2, from 2 up. 1 is "unknown" in all.
_GROUP_ERRORS = {
    Group.OS: "invalid-format no-answer clock-not-set clock-failed no-valid-value heap-statistics-failed",
    Group.IMAGE: """flash-query-failed no-image no-tlvs invalid-tlv several-hashes invalid-tlv-size
        hash-not-found no-free-slot flash-open-failed flash-read-failed flash-write-failed
        flash-erase-failed invalid-slot no-memory flash-context-set flash-context-not-set no-flash-device
        invalid-page-offset invalid-offset invalid-length invalid-header invalid-magic invalid-hash
        invalid-flash-address version-unreadable current-version-is-newer already-pending
        invalid-vector-table image-too-large data-overrun confirmation-denied test-of-active-denied
        active-slot-not-known""",
    Group.STATISTICS: "invalid-group invalid-name invalid-size walk-aborted",
    Group.SETTINGS: """key-too-long key-not-found read-not-supported root-key-not-found write-not-supported
        delete-not-supported save-not-supported value-too-long-to-save""",
    Group.FILE: """invalid-name not-found is-a-directory open-failed seek-failed read-failed truncate-failed
        delete-failed write-failed invalid-offset offset-past-end hash-type-not-found mount-point-not-found
        read-only empty-file""",
    Group.SHELL: "command-too-long empty-command",
    Group.ENUMERATION: "too-many-entries no-memory index-too-large",
    Group.TRANSPORT: """missing-required-functions missing-info-functions invalid-transport invalid-mode
        all-contexts-used both-transport-and-all not-bridged same-device-disallowed incoming-not-supported
        outgoing-not-supported incoming-already-bridged outgoing-already-bridged missing-parameter
        invalid-parameter unsupported-parameter connect-failed""",
    Group.ZEPHYR: "flash-open-failed flash-query-failed flash-erase-failed",
}
GROUP_ERRORS: dict[int, list[str]] = {group: names.split() for group, names in _GROUP_ERRORS.items()}
GROUP_NAMES: dict[int, str] = {group: group.name.lower() for group in Group}
_CODE_NAMES: dict[int, str] = {code: code.name.lower().replace("_", "-") for code in Code}


def request_name(group: int, command: int, op: int) -> str:
    """For a request or its reply. One that has no name is called as in `group-64-command-1-read`."""
    if request := BY_NUMBERS.get((group, command, op & ~1)):
        return request.name
    where = GROUP_NAMES.get(group, f"group-{group}")
    return f"{where}-command-{command}-{'write' if op & Op.WRITE else 'read'}"


def error_name(code: int, group: int | None = None) -> str:
    """For a plain `rc`, or for a group's own."""
    if group is None or code == Code.UNKNOWN:
        return _CODE_NAMES.get(code, f"code-{code}")
    names = GROUP_ERRORS.get(group, [])
    return names[code - 2] if 0 <= code - 2 < len(names) else f"code-{code}"
