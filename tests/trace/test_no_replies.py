"""Where nothing is ever answered, one direction is the whole capture."""

SENTENCE = b"$GPVTG,054.7,T,034.4,M,005.5,N,010.2,K*48\r\n"


def test_sound_sentences_pass_and_a_damaged_one_fails(decode_files):
    sound = decode_files("--protocol=nmea", a=SENTENCE * 3)
    assert (sound.status, sound.errors) == (0, "")
    damaged = decode_files("--protocol=nmea", a=SENTENCE + SENTENCE.replace(b"48", b"49") + SENTENCE)
    assert (damaged.status, "1 bad-crc" in damaged.errors) == (1, True)
