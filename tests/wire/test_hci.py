"""The description of Bluetooth's HCI, against Bumble."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbench import Message
from tests.wire.real_protocols import (
    U8,
    U16,
    assert_same,
    described,
    framed,
)


@pytest.fixture(scope="module")
def bluetooth():
    return described("hci"), pytest.importorskip("bumble.hci")


def assert_same_packet(bluetooth, message, packet):
    protocol, hci = bluetooth
    assert_same(protocol, message, bytes(packet))
    assert type(hci.HCI_Packet.from_bytes(framed(protocol, message))) is type(packet)


def assert_same_command(bluetooth, name, command, credits, returned, fields):
    complete = bluetooth[1].HCI_Command_Complete_Event(
        num_hci_command_packets=credits,
        command_opcode=command.op_code,
        return_parameters=command.return_parameters_class(status=0, **returned),
    )
    assert_same_packet(bluetooth, Message("request", name, {}), command)
    assert_same_packet(bluetooth, Message("reply", name, {"credits": credits, **fields}), complete)


@given(credits=U8, numbers=st.tuples(U8, U16, U8, U16, U16), address=st.binary(min_size=6, max_size=6))
def test_hci_agrees_with_bumble_on_each_command(bluetooth, credits, numbers, address):
    _, hci = bluetooth
    theirs, ours = (
        dict(zip(names.split(), numbers, strict=True))
        for names in (
            "hci_version hci_subversion lmp_version company_identifier lmp_subversion",
            "version revision lmp_version company lmp_subversion",
        )
    )
    assert_same_command(
        bluetooth, "ping", hci.HCI_Read_Local_Version_Information_Command(), credits, theirs, ours
    )
    theirs, ours = {"bd_addr": hci.Address(address)}, {"address": address}
    assert_same_command(bluetooth, "read_bd_addr", hci.HCI_Read_BD_ADDR_Command(), credits, theirs, ours)
    assert_same_command(bluetooth, "reset", hci.HCI_Reset_Command(), credits, {}, {})


@given(status=st.integers(1, 255), credits=U8, address=st.binary(min_size=6, max_size=6))
def test_hci_agrees_with_bumble_on_each_way_to_fail(bluetooth, status, credits, address):
    _, hci = bluetooth
    command = hci.HCI_Read_BD_ADDR_Command
    ours = {"status": status, "credits": credits, "opcode": command.op_code}
    theirs = {"num_hci_command_packets": credits, "command_opcode": command.op_code}
    event = hci.HCI_Command_Status_Event(status=status, **theirs)
    assert_same_packet(bluetooth, Message("error", "status", ours), event)
    for returned, more in [
        (hci.HCI_StatusReturnParameters(status=status), b""),
        (command.return_parameters_class(status=status, bd_addr=hci.Address(address)), address),
    ]:
        event = hci.HCI_Command_Complete_Event(return_parameters=returned, **theirs)
        assert_same_packet(bluetooth, Message("error", "failed", ours | {"more": more}), event)


@pytest.mark.parametrize(("role", "most"), [("request", 251), ("event", 1021)])
@given(
    connection=st.integers(0, 0xEFF), boundary=st.integers(0, 3), broadcast=st.integers(0, 1), data=st.data()
)
def test_hci_agrees_with_bumble_on_data(bluetooth, role, most, connection, boundary, broadcast, data):
    size = data.draw(st.integers(0, most))
    body = random.Random(size).randbytes(size)
    packet = bluetooth[1].HCI_AclDataPacket(connection, boundary, broadcast, size, body)
    fields = {"connection": connection, "boundary": boundary, "broadcast": broadcast, "data": body}
    assert_same_packet(bluetooth, Message(role, "acl", fields), packet)
