import random

import pytest

from testbench.wire.damage import Damage, DamageKind
from tests.described.protocols import app


@pytest.mark.parametrize("checksum", ["xor-8", "crc-16/xmodem", "crc-24/ble", "crc-32", "crc-64/xz"])
def test_damage_to_a_checksum_flips_one_of_its_bits_and_can_flip_any(checksum):
    protocol = app("length-prefix", checksum=f'"{checksum}"')
    generator, framing = protocol.grammar().generator(random.Random(0), []), protocol.framing
    damages = {Damage(DamageKind.CRC, *generator.damage(DamageKind.CRC, 0, 1)) for _ in range(3000)}
    sound = int.from_bytes(framing.encode(b"a"))
    flipped = {int.from_bytes(framing.encode(b"a", [damage])) ^ sound for damage in damages}
    assert flipped == {1 << bit for bit in range(8 * framing.checksum_size)}
