"""The models of peripherals that the native core has, as it describes them itself."""

import functools
from dataclasses import dataclass
from enum import IntEnum
from itertools import count

from testbench.emulator import native


class Connector(IntEnum):
    """What a test can connect to a peripheral."""

    NONE = 0
    PINS = 1
    CHANNELS = 2
    I2C = 3


@dataclass(frozen=True)
class Key:
    """A number that a board file gives to an instance. With no default, it must."""

    name: str
    default: int | None
    least: int
    most: int


@dataclass(frozen=True)
class Model:
    index: int
    type: str
    keys: tuple[Key, ...]
    size: int  # of its block of registers
    outputs: int
    has_byte_registers: bool
    is_serial: bool
    connector: Connector
    inputs: int  # how many pins or channels it has


def _key(key: native.Key) -> Key:
    default = key.fallback if key.least <= key.fallback <= key.most else None
    return Key(key.name.decode(), default, key.least, key.most)


@functools.cache
def models() -> dict[str, Model]:
    """By their types."""
    found: dict[str, Model] = {}
    for index in count():
        if not (pointer := native.library().core_model(index)):
            break
        model, kind = pointer.contents, pointer.contents.type.decode()
        keys = tuple(_key(key) for key in model.keys if key.name)
        found[kind] = Model(
            index,
            kind,
            keys,
            model.size,
            model.outputs,
            bool(model.byte_registers),
            bool(model.serial),
            Connector(model.connector),
            model.inputs,
        )
    return found
