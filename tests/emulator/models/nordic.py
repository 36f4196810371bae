"""What the tests of Nordic's models share."""

SHORTS, INTENSET, INTENCLR, ENABLE = 0x200, 0x304, 0x308, 0x500
PPI, AIRCR, RESTART = 0x4001F000, 0xE000ED0C, 0x05FA0004
_FLASH = "flash = [{ start = 0, size = 0x30000 }, { start = 0x08000000, size = 0x10000 }]"


def start(chip, folder, board):
    """Its `Registers`. The firmware that serves them gets a flash of its own."""
    path = folder / "nordic.toml"
    path.write_text(f'version = 3\nextends = "{board}"\n{_FLASH}')
    return chip(path.as_posix())


def connect(chip, channel, event, task):
    chip[PPI + 0x510 + 8 * channel], chip[PPI + 0x514 + 8 * channel] = event, task
    chip[PPI + 0x504] = 1 << channel
