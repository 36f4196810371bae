"""The names of registers in reports, with an SVD file and without."""

import pytest

import testbench
from testbench.emulator.boards import svd
from testbench.emulator.boards.catalog import load_board
from testbench.emulator.image.image import load_image
from testbench.errors import UsageError
from tests.emulator.firmwares import chip, stm32f4

SVD = """<?xml version="1.0"?>
<device><name>CHIP</name><peripherals>
  <peripheral><name>RCC</name><baseAddress>0x40023800</baseAddress><registers>
    <register><name>CR</name><addressOffset>0</addressOffset><fields>
      <field><name>PLLON</name><bitOffset>24</bitOffset><bitWidth>1</bitWidth></field>
      <field><name>PLLRDY</name><bitOffset>25</bitOffset><bitWidth>1</bitWidth></field>
    </fields></register>
    <register><name>CFGR</name><addressOffset>8</addressOffset><fields>
      <field><name>SWS</name><bitRange>[3:2]</bitRange></field>
    </fields></register>
    <register><name>KEY%s</name><addressOffset>0x20</addressOffset>
      <dim>2</dim><dimIncrement>4</dimIncrement></register>
  </registers></peripheral>
  <peripheral derivedFrom="RCC"><name>RCC2</name><baseAddress>0x50000000</baseAddress></peripheral>
</peripherals></device>
"""


@pytest.fixture
def write(tmp_path):
    def write(text=SVD, encoding="utf-8"):
        path = tmp_path / "chip.svd"
        path.write_bytes(text.encode(encoding))
        return path

    return write


def test_assumptions_name_the_register_and_its_field(write):
    with testbench.open_link(chip("f4"), board="stm32f4", svd=write()) as link:
        changes = [text.partition(",")[0] for text in link.assumptions()]
    assert changes[0] == "bit 25 of 0x40023800 (RCC.CR.PLLRDY) becomes 1"
    assert changes[-1] == "bits 0xc of 0x40023808 (RCC.CFGR.SWS) become 0xc"


def test_the_flag(cli, write):
    target = stm32f4("-DPLL"), "--board", "STM32F407VGT6", "--svd", write()
    done = cli("check", *target, "--only", "standard-globals")
    assert "assumed: bit 25 of 0x40023800 (RCC.CR.PLLRDY) becomes 1" in done.stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_arrays_copies_and_bits_of_several_fields(write, encoding):
    board = load_image(chip("f4"), "stm32f4", svd=write(SVD.replace("\n", "\r\n"), encoding)).board
    assert board.register(0x50000024) == "0x50000024 (RCC2.KEY1)"
    assert board.register(0x40023800, 3 << 24) == "0x40023800 (RCC.CR)"


def test_without_a_file_the_peripheral_of_the_board_is_named():
    board = load_board("stm32f4")
    assert board.register(0x40004404) == "0x40004404 (USART2)"
    assert board.register(0x40023800) == "0x40023800"


def test_a_name_stays_text(write):
    names = svd.read_svd(write(SVD.replace(">CR<", ">C&#10;&#x9b;R<")))
    assert names[0x40023800].name.isprintable()


def test_an_entity_does_not_bring_in_another_file(write, tmp_path):
    (other := tmp_path / "other.txt").write_text("OTHER")
    declared = f'<!DOCTYPE device [<!ENTITY other SYSTEM "{other.as_uri()}">]><device>'
    names = svd.read_svd(write(SVD.replace("<device>", declared).replace(">CR<", ">CR&other;<")))
    assert names[0x40023800].name == "RCC.CR"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not an SVD file"),
        (SVD[:300], "is not an SVD file: .* line"),
        ("<html/>", "describes no register"),
        (SVD.replace("0x40023800", "soon"), "not a valid SVD file: a name, an address"),
        (SVD.replace("<name>CR</name>", ""), "not a valid SVD file"),
        (SVD.replace("<dim>2", "<dim>0x40000000"), "more than the limit of 500,000 registers"),
        (SVD.replace("<dim>2", "<dim>300000"), "more than the limit"),  # with its copy
        ("<a>" * 5000 + "</a>" * 5000, "is not an SVD file"),
    ],
    ids=range(8),
)
def test_a_bad_file(write, text, message):
    with pytest.raises(UsageError, match=message):
        svd.read_svd(write(text))


def test_a_file_that_is_missing_or_too_large(write, tmp_path, monkeypatch):
    with pytest.raises(UsageError, match=r"cannot read .*absent.svd: No such file"):
        svd.read_svd(tmp_path / "absent.svd")
    with pytest.raises(UsageError, match="not a regular file"):
        svd.read_svd(tmp_path)
    monkeypatch.setattr(svd, "MAX_FILE_SIZE", len(SVD) - 1)
    with pytest.raises(UsageError, match="larger than the limit"):
        svd.read_svd(write())
