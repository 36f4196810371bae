import cbor2
import pytest

from testbench.protocols.base.safety_filter import Hazard
from testbench.protocols.smp import PROTOCOL
from testbench.protocols.smp.allowed import AllowList
from testbench.protocols.smp.messages import Header
from testbench.protocols.smp.names import Op
from testbench.wire.frames import Direction


@pytest.mark.parametrize(
    ("group", "code", "name"),
    [
        (0, 6, "no-valid-value"),
        (0, 7, "heap-statistics-failed"),
        (1, 34, "active-slot-not-known"),
        (3, 8, "save-not-supported"),
        (3, 9, "value-too-long-to-save"),
        (11, 4, "invalid-transport"),
        (11, 17, "connect-failed"),
    ],
)
def test_a_groups_own_error_is_named(group, code, name):
    reply = Header(Op.READ_REPLY, group, 0, 0, 1).pack(cbor2.dumps({"err": {"group": group, "rc": code}}))
    assert name in PROTOCOL.describe(reply, Direction.TO_HOST)


@pytest.mark.parametrize(
    ("op", "command", "name", "hazard"),
    [
        (Op.WRITE, 0, "transport-connect", Hazard.DESTRUCTIVE),
        (Op.WRITE, 1, "transport-disconnect", Hazard.DESTRUCTIVE),
        (Op.READ, 2, "transport-status", Hazard.NONE),
        (Op.READ, 6, "transport-list", Hazard.NONE),
    ],
)
def test_the_transport_group_is_named_and_a_bridge_is_never_built_unasked(op, command, name, hazard):
    header = Header(op, 11, command, 0, 1)
    assert (header.name, AllowList().of_header(header).hazard) == (name, hazard)
