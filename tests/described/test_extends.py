"""`extends`, the built-in descriptions by name, and `testbench protocols`."""

import pytest

import testbench
from testbench import UsageError
from testbench.protocols.described import built_in_files, load
from testbench.wire.loader import load_protocol, stored_protocol


def test_tables_are_merged_and_this_files_keys_win(tmp_path):
    (tmp_path / "family").mkdir()
    (tmp_path / "family" / "base.toml").write_text(
        'extends = "modbus"\nmax_payload = 100\n[requests.id]\nsend = "station:u8 11"\n'
    )
    (tmp_path / "meter.toml").write_text(
        'extends = "family/base.toml"\n[address]\nours = 9\n[requests]\nread_coils = false\n'
        "write_coil = { destructive = true }\nwrite_register = { reply = false }\n"
    )
    protocol = load(tmp_path / "meter.toml")
    assert (protocol.name, protocol.max_payload) == ("meter", 100)
    assert (protocol.address.ours, protocol.address.broadcast) == (9, 0)
    assert protocol.encode(protocol.request("id")) == b"\x09\x11"
    assert "read_coils" not in protocol.requests
    assert protocol.requests["write_coil"].destructive
    assert protocol.requests["write_register"].reply is None


def test_a_capture_opens_without_the_files_that_its_description_extends(tmp_path, cli):
    (tmp_path / "base.toml").write_text('extends = "modbus"\n')
    (tmp_path / "meter.toml").write_text('extends = "base.toml"\n')
    with testbench.connect(
        "sim://", protocol=f"{tmp_path}/meter.toml:17", record=tmp_path / "c.jsonl"
    ) as device:
        device.read_coils(address=2, count=9)
    for path in tmp_path.glob("*.toml"):
        path.unlink()
    done = cli("decode", tmp_path / "c.jsonl")
    assert done.returncode == 0
    assert "read_coils(station=17, address=2, count=9)" in done.stdout


def test_a_stored_description_cannot_name_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "base.toml").write_text('extends = "modbus"\n')
    with pytest.raises(UsageError, match="is no built-in description"):
        stored_protocol({"name": "x", "description": 'extends = "base.toml"'}, None, "finding.json")


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ('"modbuss"', "extends: 'modbuss' is no built-in.*did you mean modbus"),
        ('"gone.toml"', "extends: gone.toml: there is no description at"),
        ('"own.toml"', "extends: at most 8 files.*loop"),
        ("3", "extends: expected a name"),
    ],
)
def test_a_wrong_extends_is_named(value, problem, tmp_path):
    (tmp_path / "own.toml").write_text(f"extends = {value}")
    with pytest.raises(UsageError, match=f"own.toml: {problem}"):
        load(tmp_path / "own.toml")


def test_a_station_follows_the_name():
    assert [load_protocol(each).address.ours for each in ("modbus", "MODBUS:17", "modbus:0x20")] == [
        1,
        17,
        32,
    ]
    with pytest.raises(UsageError, match=r"no \[address\], so :3 names no station"):
        load_protocol("scpi:3")
    with pytest.raises(UsageError, match=r"address\.ours: 0 is the broadcast"):
        load_protocol("modbus:0")


def test_a_target_string_takes_a_station():
    with testbench.connect("sim://?protocol=modbus:17") as device:
        assert device.ping().station == 17


def test_protocols_lists_each_and_prints_one_to_start_from(cli, tmp_path):
    listed = cli("protocols").stdout
    assert {"modbus", "scpi", "at", "gcode"} <= built_in_files().keys()
    for name in built_in_files():
        assert f"\n{name} " in f"\n{listed}"
        (tmp_path / "own.toml").write_text(cli("protocols", name).stdout, "utf-8")
        assert load(tmp_path / "own.toml").requests.keys() == load_protocol(name).requests.keys()
    assert "minrpc" in listed
    assert "built in as code" in cli("protocols", "smp").stderr
    assert "did you mean modbus?" in cli("protocols", "modbsu").stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "modbus"\n[requests]\nread_coil = false', "did you mean read_coils"),
        ('extends = "modbus"\n[requests.write_registr]\ndestructive = true', "did you mean write_register"),
        ('[address]\nours = 17\nextends = "modbus"', "address.extends: no such key; move it above"),
        ('extends = "scpi"\n[requests.volt]\nsend = "MEAS:VOLT?"', "Fixed text goes in 'quotes'"),
    ],
)
def test_a_typical_mistake_gets_its_remedy(tmp_path, text, message):
    (tmp_path / "meter.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        load(tmp_path / "meter.toml")
