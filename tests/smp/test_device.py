"""The client, the simulated device and the soak."""

import asyncio
import hashlib
import subprocess
import sys
from contextlib import contextmanager

import pytest
from smpclient import SMPClient
from smpclient.requests.image_management import ImageStatesRead, ImageStatesWrite
from smpclient.requests.os_management import EchoWrite, ResetWrite
from smpclient.transport.serial import SMPSerialRawTransport, SMPSerialTransport

import testbench
from testbench import UsageError
from testbench.cli.main import main
from testbench.protocols.smp.sim.images import make_image, read_image
from testbench.targets.target import parse_target
from testbench.workers.load import Load
from tests.smp import broken

IMAGE = make_image(bytes(range(256)) * 8, (1, 2, 3))
HASH = read_image(IMAGE).hash


@pytest.fixture
def device():
    with testbench.connect("sim://?protocol=smp") as connection:
        yield connection


def upload(device, image):
    device.image_upload(off=0, data=image[:200], len=len(image))
    for off in range(200, len(image), 300):
        assert device.image_upload(off=off, data=image[off : off + 300]).off == min(off + 300, len(image))


def running(device):
    image = device.image_list().images[0]
    return image["version"], image["confirmed"]


def test_requests_by_name_and_by_number(device):
    assert device.echo("héllo") == "héllo"
    assert device.send(0, 6) == vars(device.parameters()) == {"buf_size": 384, "buf_count": 4}
    with pytest.raises(testbench.RemoteError, match="not-supported") as error:
        device.send(64, 1, {"x": 1}, write=True)
    assert error.value.reply.fields == {"rc": 8}
    with pytest.raises(testbench.RemoteError) as error:
        device.file_status(name="/none")
    assert (error.value.reply.name, error.value.reply.fields) == ("not-found", {"err": {"group": 8, "rc": 3}})


def test_what_cannot_be_sent_is_refused(device):
    assert device.echo("x" * 366)
    with pytest.raises(testbench.RequestTooLarge, match="room for 380"):
        device.echo("x" * 367)
    with pytest.raises(UsageError, match="cannot build"):
        device.send(70000, 0)
    with pytest.raises(UsageError, match="image-list"):
        device.call("image-lst")


def test_a_wrong_echo_is_an_error():
    link = broken.link_to(broken.empties_a_long_echo())
    with testbench.connect(link) as device, pytest.raises(testbench.ProtocolError, match="200 characters"):
        device.echo("x" * 200)


@pytest.mark.parametrize("confirms", [False, True])
def test_an_image_on_test_is_reverted_unless_it_is_confirmed(device, confirms):
    upload(device, IMAGE)
    device.image_state(hash=HASH)  # smpclient leaves `confirm` out
    device.os_reset()
    assert running(device) == ("1.2.3", False)
    if confirms:
        device.image_state(confirm=True)
    device.reset()
    assert running(device) == ("1.2.3" if confirms else "0.0.0", True)


def test_a_damaged_image_does_not_boot(device):
    upload(device, IMAGE[:100] + b"!" + IMAGE[101:])
    device.image_state(hash=HASH, confirm=True)
    device.os_reset()
    assert [image["version"] for image in device.image_list().images] == ["0.0.0"]


def test_call_on_the_command_line(capsys, tmp_path):
    (tmp_path / "f.py").write_text("def statistics_list():\n    return {'stat_list': ['a']}\n")
    assert main(["call", "sim://?protocol=smp&buf_size=512", "parameters"]) == 0
    assert main(["call", "sim://", "statistics-list", "--protocol=smp", f"--functions={tmp_path}/f.py"]) == 0
    assert capsys.readouterr().out == 'buf_size=512\nbuf_count=4\nstat_list=["a"]\n'
    assert main(["call", "sim://?protocol=smp", "echo", "text=x"]) == 2
    assert "echo takes d=VALUE" in capsys.readouterr().err


@pytest.mark.parametrize(
    "query", ["buf_size=8", "line_size=100", "rx_buffer=512", "protocol=smp-raw&shell=on"]
)
def test_a_wrong_option_is_named(query):
    with pytest.raises(UsageError, match=query.rpartition("=")[0].rpartition("&")[2]):
        testbench.connect(f"sim://?protocol=smp&{query}")


def soaked(target, size=None, call=None):
    load = Load(parse_target(target), 0.01, size, call, 1.0)
    load.open()
    try:
        return load.run_epoch(0, lambda: None)
    finally:
        load.close()


def test_a_soak_echoes_and_is_never_destructive():
    result = soaked("sim://?protocol=smp", call="tasks")
    assert (result.errors, result.bytes_moved > 0, result.bytes_moved % (2 * 366)) == (0, True, 0)
    for options in {"call": "image-erase"}, {"call": "statistics"}, {"size": 367}:
        with pytest.raises(UsageError, match=r"destructive|needs name|holds 366"):
            soaked("sim://?protocol=smp", **options)


@contextmanager
def served(target, *flags):
    command = [sys.executable, "-m", "testbench", "serve", target, "--pty", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


needs_pty = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pseudo-terminals")


@needs_pty
@pytest.mark.parametrize(
    ("query", "transport"), [("smp&shell=on", SMPSerialTransport), ("smp-raw", SMPSerialRawTransport)]
)
def test_the_stock_client_echoes_and_updates_the_simulated_device(query, transport, tmp_path, capsys):
    async def update(port):
        async with SMPClient(transport(), port, timeout_s=30) as client:
            assert (await client.request(EchoWrite(d="hello" * 40))).r == "hello" * 40
            assert [off async for off in client.upload(IMAGE)][-1] == len(IMAGE)
            await client.request(ImageStatesWrite(hash=HASH, confirm=True))
            await client.request(ResetWrite())
            image = (await client.request(ImageStatesRead())).images[0]
            assert (image.version, image.hash) == ("1.2.3", hashlib.sha256(IMAGE[:-40]).digest())
            assert [off async for off in client.upload_file(IMAGE, "/lfs/a")][-1] == len(IMAGE)
            assert await client.download_file("/lfs/a") == IMAGE

    with served(f"sim://?protocol={query}", "--record", tmp_path / "c.jsonl") as port:
        asyncio.run(update(port))
    assert main(["decode", str(tmp_path / "c.jsonl")]) == 0
    assert f"uploaded an image of {len(IMAGE):,} bytes: " in capsys.readouterr().out


@needs_pty
def test_the_stock_client_resumes_an_upload_on_a_bad_line(tmp_path, capsys):
    async def update(port):
        async with SMPClient(SMPSerialTransport(), port, timeout_s=1) as client:
            for _ in range(5):
                try:
                    return [off async for off in client.upload(IMAGE, first_timeout_s=1)][-1]
                except TimeoutError:
                    continue
        return None

    with served("sim://?protocol=smp&faults=h2d:drop@1200", "--record", tmp_path / "c.jsonl") as port:
        assert asyncio.run(update(port)) == len(IMAGE)
    assert main(["decode", str(tmp_path / "c.jsonl")]) == 1
    output = capsys.readouterr().out
    assert ("! unanswered: " in output, " retries, " in output, " 0 retries" in output) == (True, True, False)
