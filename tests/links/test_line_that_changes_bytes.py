"""A line that translates, strips, swallows or echoes bytes is named as the cause, and a glitch is not."""

import os
import select
import threading
from contextlib import contextmanager, suppress

import pytest

import testbench
from testbench.cli.main import main
from testbench.links.base import LinkWrapper
from tests.links.peers import Board, Scripted, echoes, posix_only, pty, simulated, tcp, telnet

CHANGES = {
    "turns LF (0a) into CR LF (0d 0a)": lambda data: data.replace(b"\n", b"\r\n"),
    "turns LF (0a) into CR (0d)": lambda data: data.replace(b"\n", b"\r"),
    "turns CR (0d) into LF (0a)": lambda data: data.replace(b"\r", b"\n"),
    "turns CR (0d) into CR LF (0d 0a)": lambda data: data.replace(b"\r", b"\r\n"),
    "drops CR (0d)": lambda data: data.replace(b"\r", b""),
    "swallows XON (11) and XOFF (13)": lambda data: data.translate(None, b"\x11\x13"),
}
SPECIAL = b"<\r.\n.\x11.\x13.\x11>"


def seven_bits(data):
    return bytes(byte & 0x7F for byte in data)


class Changing(LinkWrapper):
    def __init__(self, to=bytes, back=bytes):
        super().__init__(simulated())
        self.to, self.back = to, back

    def write(self, data, timeout):
        self.inner.write(self.to(data), timeout)
        return len(data)

    def read(self, timeout):
        return self.back(self.inner.read(timeout))


def error_of_a_call(link, **options):
    with pytest.raises(testbench.DeviceError) as caught, testbench.connect(link, **options) as device:
        device.system_lib()["echo"](SPECIAL)
    return str(caught.value)


@pytest.mark.parametrize("does", CHANGES)
@pytest.mark.parametrize("way", ["to", "from"])
def test_a_translation_is_named_with_its_direction_and_a_frame(does, way):
    change = CHANGES[does]
    text = error_of_a_call(Changing(to=change) if way == "to" else Changing(back=change))
    assert f"the line {does} on the way {way} the device" in text
    shown = dict(line.strip().split(": ", 1) for line in text.splitlines())
    if "..." not in shown["this frame"]:
        assert change(bytes.fromhex(shown["this frame"])) == bytes.fromhex(shown["arrives as"])
    assert shown["this frame"] != shown["arrives as"]


@pytest.mark.parametrize("does", CHANGES)
def test_a_translation_in_both_directions_is_named(does):
    assert f"the line {does}" in error_of_a_call(Changing(CHANGES[does], CHANGES[does]))


def test_a_line_is_named_when_only_a_late_frame_holds_the_byte():
    link = Changing()
    with testbench.connect(link) as device:
        echo = device.system_lib()["echo"]
        link.back = lambda data: data.replace(b"\n", b"\r\n")
        with pytest.raises(testbench.DeviceTimeout, match=r"(?s)into CR LF.*damaged reply: .* 61 0d 0a 62"):
            echo("a\nb")


@pytest.mark.parametrize("to", [bytes, seven_bits])
def test_a_stripped_top_bit_is_named(to):
    text = error_of_a_call(Changing(to, seven_bits))
    assert "strips the top bit of each byte on the way from the device" in text
    assert "arrives as: 7f 7d" in text


def test_a_device_that_greets_but_never_answers_may_not_hear():
    assert "all 8 bits" in error_of_a_call(Changing(to=seven_bits))


@pytest.mark.parametrize("does", CHANGES)
@pytest.mark.parametrize("way", ["to", "back"])
def test_a_glitch_that_looks_like_a_translation_is_not_called_one(does, way):
    link = Changing()
    with testbench.connect(link) as device:
        echo = device.system_lib()["echo"]

        def once(data):
            setattr(link, way, bytes)
            return CHANGES[does](data)

        setattr(link, way, once)
        with pytest.raises(testbench.DeviceTimeout) as caught:
            echo(SPECIAL)
        assert "the line" not in str(caught.value)
        assert echo(SPECIAL) == SPECIAL


def test_a_second_glitch_in_the_test_of_the_line_is_no_proof_either():
    link = Changing()
    with testbench.connect(link) as device:
        echo, glitches = device.system_lib()["echo"], [b"a\rb", b"\x04\0\0\0\r"]

        def glitch(data):
            if glitches and glitches[0] in data:
                return data.replace(glitches[0], glitches.pop(0).replace(b"\r", b""))
            return data

        link.back = glitch
        with pytest.raises(testbench.DeviceTimeout) as caught:
            echo("a\rb")
    assert not glitches
    assert "the line" not in str(caught.value)


def test_a_sound_line_is_sent_no_damaged_frame_by_its_test():
    link = Changing()
    with testbench.connect(link) as device:
        echo = device.system_lib()["echo"]
        link.to = lambda data: b"" if SPECIAL in data else data
        with pytest.raises(testbench.DeviceTimeout):
            echo(SPECIAL)
    assert link.inner.simulator.counters.drops == {}


@contextmanager
def behind_a_terminal(field, flag):
    """A port whose device reads and writes through the kernel's own terminal driver."""
    import termios
    import tty

    master, slave = os.openpty()
    tty.setraw(slave)
    settings = termios.tcgetattr(slave)
    settings[field] |= sum(getattr(termios, name) for name in flag.split())
    termios.tcsetattr(slave, termios.TCSANOW, settings)
    os.set_blocking(slave, False)
    simulator, stop = testbench.Simulator(), threading.Event()

    def serve():
        output = b""
        while not stop.is_set():
            if select.select([slave], [], [], 0.01)[0]:
                simulator.feed(os.read(slave, 4096))
            output += simulator.take_output()
            with suppress(BlockingIOError):
                output = output[os.write(slave, output) :]

    class Master(Scripted):
        def read(self, timeout):
            return os.read(master, 4096) if select.select([master], [], [], timeout)[0] else b""

        def write(self, data, timeout):
            return os.write(master, data)

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield Master()
    finally:
        stop.set()
        thread.join()
        os.close(master)
        os.close(slave)


@posix_only
@pytest.mark.parametrize(
    ("field", "flag", "named"),
    [
        (1, "OPOST ONLCR", "into CR LF (0d 0a) on the way from"),
        (0, "ICRNL", "into LF (0a) on the way to"),
        (0, "IXON", "XOFF (13) on the way to"),
    ],
)
def test_the_kernels_own_translations_are_named(field, flag, named):
    with behind_a_terminal(field, flag) as link:
        assert named in error_of_a_call(link, timeout=0.7)


@pytest.mark.parametrize("way", ["to", "back"])
def test_check_names_the_line_once_and_runs_no_further(way, monkeypatch, capsys):
    link = Changing(**{way: CHANGES["turns LF (0a) into CR LF (0d 0a)"]})
    monkeypatch.setattr("testbench.targets.target.Target.open", lambda target: link)
    assert main(["check"]) == 1
    out = capsys.readouterr().out
    assert out.count("the line turns LF (0a) into CR LF") == out.count("arrives as: ") == 1
    assert "1 failed" in out
    assert "not-run" in out


class TwoWires(LinkWrapper):
    """The host hears its own bytes. Reads give `size` bytes at most."""

    def __init__(self, size=1 << 20):
        super().__init__(simulated())
        self.size, self.heard, self.echo = size, self.inner.read(0), bytes

    def write(self, data, timeout):
        self.inner.write(data, timeout)
        self.heard += self.echo(data) + self.inner.read(0)
        return len(data)

    def read(self, timeout):
        data, self.heard = self.heard[: self.size], self.heard[self.size :]
        return data


def test_local_echo_is_named_with_its_option():
    with pytest.raises(testbench.HandshakeError, match=r"echoes what is sent.*--local-echo on"):
        testbench.connect(TwoWires())


@posix_only
def test_the_option_drops_the_echo(capsys):
    with pty(TwoWires()) as path:
        assert main(["call", path, "echo", "hello", "--local-echo", "on"]) == 0
    assert capsys.readouterr().out == "hello\n"


@pytest.mark.parametrize("size", [1, 7, 1 << 20])
def test_the_echo_is_dropped_however_it_is_split_and_a_damaged_one_does_no_lasting_harm(size):
    from testbench.links.wrappers.echo import EchoDroppingLink

    line = TwoWires(size)
    with testbench.connect(EchoDroppingLink(line)) as device:
        assert echoes(device, bytes(range(256)) * 20)
        line.echo = lambda data: data[:20] + data[21:]
        assert echoes(device)
        line.echo = bytes
        assert echoes(device)


@posix_only
def test_a_port_in_telnet_mode_is_named():
    greetings = [bytes.fromhex("fffb01fffb03")]
    greeter = Scripted(lambda data: greetings.pop() if greetings else b"")
    for peer in tcp(greeter), telnet(Board(Scripted())):
        with peer as url, pytest.raises(testbench.HandshakeError, match=r"speaks telnet.*rfc2217://"):
            testbench.connect(url.replace("rfc2217", "socket"), timeout=1)
