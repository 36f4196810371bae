"""The framings that a description can name."""

import inspect
from collections.abc import Callable, Mapping

from testbench.errors import UsageError
from testbench.wire import options
from testbench.wire.framing import Framing
from testbench.wire.framings.checksummed import ChecksummedFraming
from testbench.wire.framings.cobs import Cobs
from testbench.wire.framings.escaped import Hdlc, Slip
from testbench.wire.framings.length_prefix import LengthPrefix
from testbench.wire.framings.line import Line
from testbench.wire.framings.modbus import ModbusRtu

# Each takes `checksum` and `byte_order`. Its other keywords are the options of its table.
KINDS: dict[str, Callable[..., ChecksummedFraming]] = {
    "cobs": Cobs,
    "slip": Slip,
    "hdlc": Hdlc,
    "length-prefix": LengthPrefix,
    "line": Line,
    "modbus-rtu": ModbusRtu,
}


def build_framing(framing: object, checksum: object = None, byte_order: object = "big") -> Framing:
    """The framing that a description's three values stand for.

    Args:
        framing: One of `KINDS`, or a table with that `kind` and its options.
        checksum: As `checksums.checksum` takes it.
        byte_order: "big" or "little".

    Raises:
        UsageError: It starts with the key that is wrong, such as `framing.start`.
    """
    table = dict(framing) if isinstance(framing, Mapping) else {"kind": framing}
    key, kind = "framing.kind" if isinstance(framing, Mapping) else "framing", table.pop("kind", None)
    if not isinstance(kind, str) or kind not in KINDS:
        what = "missing" if kind is None else f"{kind!r} is unknown"
        raise UsageError(f"{key}: {what}; {options.suggestion(str(kind or '').lower(), [*KINDS, 'none'])}")
    shared = {"checksum": checksum, "byte_order": byte_order}
    own = [name for name in inspect.signature(KINDS[kind]).parameters if name not in shared]
    options.known_keys(table, own, "framing.")
    built = KINDS[kind](**shared, **table)
    if built.checksum.is_decimal and kind != "line":
        raise UsageError(f"checksum.text: only a line has its checksum as text, and this is {kind}")
    return built
