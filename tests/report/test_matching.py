"""`--html-match` looks at all of a message, and not only at what its row shows."""

import cbor2
import pytest

from testbench.protocols.minrpc.wire.packets import Call, Result
from testbench.protocols.smp import PROTOCOL
from testbench.protocols.smp.messages import Header
from testbench.trace.capture import Chunk
from testbench.wire.frames import Direction
from tests.report.conftest import saved, texts
from tests.trace.traffic import BOOT, ask

FILL = "x" * 300


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (f"{FILL}needle{FILL}", "needle"),
        (f"{FILL}größe{FILL}", "größe"),
        (b"needle", "needle"),
        (bytes(300) + b"\xde\xff\xad" + bytes(300), "de ff ad"),  # on the wire, ff is doubled
    ],
    ids=["long text", "not ASCII", "text in bytes", "hex"],
)
def test_a_request_is_found_with_its_reply(report, tmp_path, value, text):
    calls = ask(Call(1, (FILL,)), Result(1)) + ask(Call(2, (value,)), Result(2)) + ask(Call(3), Result(3))
    page = report("decode", saved(tmp_path / "c", BOOT + calls), "--html-match", text, status=0)
    shown = [row.split("(")[0] for row in texts(page, ".arrow > code") if row.startswith(("Call", "Return"))]
    assert shown == ["CallFunc 0x2", "Return 2"]


@pytest.mark.parametrize(("value", "text"), [(b"needle", "needle"), ([*range(300), 987654], "987654")])
def test_base64_and_a_long_list_hide_nothing(report, tmp_path, value, text):
    chunks = []
    for sequence, fields in enumerate([{}, {"v": value}, {}]):
        header = Header.of("parameters", sequence)
        request, reply = header.pack(b"\xa0"), header._replace(op=1).pack(cbor2.dumps(fields))
        for direction, message in (Direction.TO_DEVICE, request), (Direction.TO_HOST, reply):
            chunks.append(Chunk(direction, PROTOCOL.framing.encode(message), None))
    capture = saved(tmp_path / "c", chunks)
    page = report("decode", capture, "--protocol", "smp", "--html-match", text, status=0)
    [shown] = texts(page, ".arrow > code")
    assert shown.startswith("#1 parameters reply")
