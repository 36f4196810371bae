"""The description of an STM32's ROM loader, against stm32loader."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbench import Message
from tests.wire.real_protocols import REPLIES, REQUESTS, U8, U16, U24, U32, described, framed
from tests.wire.streams import payloads, read


@pytest.fixture(scope="module")
def rom():
    return described("stm32-loader"), pytest.importorskip("stm32loader.bootloader")


class LoaderPort:
    """A serial port to our simulated ROM loader, which keeps the bytes of each direction."""

    def __init__(self, protocol, **functions):
        self.protocol, self.device = protocol, protocol.simulator(functions)
        self.sent, self.replies, self.unread = b"", [], b""

    def write(self, data):
        self.sent += data
        self.device.feed(bytes(data))
        if reply := self.device.take_output():
            self.replies.append(reply)
            self.unread += reply

    def read(self, size=1):
        data, self.unread = self.unread[:size], self.unread[size:]
        return data

    def requests(self):
        """As the device reads them."""
        found = payloads(read(self.protocol.framing.decoder(64), self.sent))
        return [self.protocol.parse(payload, REQUESTS) for payload in found]


@given(product=U16, version=U8, commands=st.binary(min_size=3, max_size=20), offset=U24, word=U32)
def test_stm32loader_talks_to_our_simulated_device(rom, product, version, commands, offset, word):
    protocol, library = rom
    port = LoaderPort(
        protocol,
        ping=lambda: {"product": product},
        get=lambda: {"version": version, "commands": commands},
        four_bytes=lambda: {"word": word},
    )
    client = library.Stm32Bootloader(port, verbosity=0)
    client.reset_from_system_memory()
    assert client.get_id() == product
    assert (client.get(), client.extended_erase) == (version, client.Command.EXTENDED_ERASE in commands)
    assert client.read_memory(0x0800_0000 + offset, 4) == word.to_bytes(4, "little")
    client.command(client.Command.ERASE, "erase")
    assert port.unread == b""

    names = ["start", "ping", "get", "read_memory", "flash_address", "four_bytes", "erase"]
    requests = port.requests()
    assert ([each.name for each in requests], requests[4].fields) == (names, {"offset": offset})
    assert b"".join(framed(protocol, each) for each in requests) == port.sent
    for reply in port.replies:  # they have no frame, so each must end by its own fields
        assert payloads(read(protocol.decoder(REPLIES, 64), reply, 1)) == [reply]


def test_stm32loader_reads_our_refusal(rom):
    protocol, library = rom
    port = LoaderPort(protocol, read_memory=lambda: Message("error", "refused", {}))
    with pytest.raises(library.CommandError, match="NACK"):
        library.Stm32Bootloader(port, verbosity=0).read_memory(0x0800_0000, 4)


def test_the_rom_loaders_steps_end_by_their_own_fields():
    decoder = described("stm32-loader").decoder(REPLIES, 64)
    assert decoder.feed(b"\x79") == []  # it may be the start of a longer reply
    assert payloads(decoder.idle()) == [b"\x79"]
    assert payloads(decoder.feed(bytes.fromhex("79 01 04 10 79"))) == [bytes.fromhex("79 01 04 10 79")]


@pytest.mark.parametrize("size", [1, 5])
def test_a_frame_with_no_checksum_does_not_win_inside_one_that_has_one(size):
    """`08 0a` could be console text, and `7f` is a whole request."""
    wire = bytes.fromhex("08 0a 7f 00 7d")
    assert payloads(read(described("stm32-loader").decoder(REQUESTS, 64), wire, size)) == [wire[:-1]]
