// The flash chip behind the SSI, for firmware that sends it commands itself, as a second-stage loader and a
// read of the unique id do: RP2040 Datasheet, section 4.10, and Winbond's W25Q128JV. Its chip select, in
// IO_QSPI, is a model of its own.
//
// Left out: the SSI's modes and clock, and all that stops code from running from flash, which it always can.
// Commands other than those below get no verdict. Firmware erases and programs through the ROM.
#include "model.h"

enum {
    CTRLR0 = 0x00,
    CTRLR1 = 0x04,
    SSIENR = 0x08,
    TXFLR = 0x20,
    RXFLR = 0x24,
    SR = 0x28,
    DR0 = 0x60,
    SIZE = 0x100
};
enum { TFNF = 2, TFE = 4, RFNE = 8, FRAME_FORMAT = 3 << 21, TRANSFER_MODE = 3 << 8, FIFO_DEPTH = 16 };
enum { OUTOVER_SHIFT = 8, FORCED_LOW = 2, KEY_SELECT = 0 };
enum { WRITE_STATUS = 0x01, READ = 0x03, WRITE_DISABLE = 0x04, STATUS_1 = 0x05, WRITE_ENABLE = 0x06 };
enum { STATUS_2 = 0x35, UNIQUE_ID = 0x4b, JEDEC_ID = 0x9f, QUAD_ENABLED = 2 };

static const uint8_t MADE_UP_ID[] = {0xe6, 0x60, 0x58, 0x38, 0x83, 0x2b, 0x47, 0x2f};

typedef struct {
    uint32_t registers[SIZE / 4];
    uint32_t position, address;  // in the command
    uint8_t command, received[FIFO_DEPTH], first, count;
    bool is_held;  // the firmware keeps the chip selected
} Ssi;

#define REGISTER(offset) ssi->registers[(offset) / 4]

// What the chip sends while it gets `byte`.
static uint8_t exchange(Peripheral *self, uint8_t byte) {
    Ssi *ssi = self->state;
    const uint32_t position = ssi->position++;
    if (!position) ssi->command = byte;
    uint32_t value = 0;
    switch (ssi->command) {
    case STATUS_1:
    case WRITE_STATUS:
    case WRITE_ENABLE:
    case WRITE_DISABLE: break;
    case STATUS_2: value = QUAD_ENABLED; break;
    case UNIQUE_ID: value = position >= 5 ? MADE_UP_ID[(position - 5) % sizeof MADE_UP_ID] : 0; break;
    case JEDEC_ID:
        value = position == 1 ? 0xef : position == 2 ? 0x40 : 31 - __builtin_clz(flash_size(self) | 1);
        break;
    case READ:
        if (position < 4) ssi->address = (ssi->address << 8 | byte) & 0xffffff;
        else bus_read(self, flash_start(self) + ssi->address++, 1, &value);
        break;
    default: unsupported(self, "sends the flash chip a command of its own");
    }
    return position ? (uint8_t)value : 0;
}

static bool read(Peripheral *self, Transfer *transfer) {
    Ssi *ssi = self->state;
    if (!ssi->is_held) ssi->position = 0;  // the SSI lets go of the chip once it has sent all
    if (transfer->offset == SR) {
        transfer->value = TFNF | TFE | (ssi->count ? RFNE : 0);
    } else if (transfer->offset == RXFLR) {
        transfer->value = ssi->count;
    } else if (transfer->offset == DR0 && ssi->count) {
        transfer->value = ssi->received[ssi->first];
        ssi->first = (ssi->first + 1) % FIFO_DEPTH;
        ssi->count--;
    } else if (transfer->offset != TXFLR) {
        transfer->value = REGISTER(transfer->offset);
    }
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Ssi *ssi = self->state;
    if (transfer->offset != DR0) {
        REGISTER(transfer->offset) = merged(REGISTER(transfer->offset), transfer);
        if (transfer->offset == SSIENR) ssi->count = 0;
    } else if (REGISTER(CTRLR0) & (FRAME_FORMAT | TRANSFER_MODE)) {  // as a loader starts continuous reads
        if (REGISTER(CTRLR1)) unsupported(self, "streams from the flash chip");
    } else {
        const uint8_t answer = exchange(self, (uint8_t)transfer->value);
        if (ssi->count < FIFO_DEPTH) ssi->received[(ssi->first + ssi->count++) % FIFO_DEPTH] = answer;
    }
    return true;
}

static void hear(Peripheral *self, Signal signal, uint32_t start) {
    Ssi *ssi = self->state;
    uint32_t control;
    if (signal != SIGNAL_SETTINGS || start != self->settings[KEY_SELECT]) return;
    bus_read(self, start, 4, &control);
    ssi->is_held = (control >> OUTOVER_SHIFT & 3) == FORCED_LOW;
    ssi->position = 0;
}

static bool read_select(Peripheral *self, Transfer *transfer) {
    transfer->value = *(uint32_t *)self->state;
    return true;
}

static bool write_select(Peripheral *self, const Transfer *transfer) {
    uint32_t *control = self->state;
    *control = merged(*control, transfer);
    signal_send(self, SIGNAL_SETTINGS, self->start);
    return true;
}

const Model rp2040_ssi = {
    .type = "rp2040-ssi",
    .keys = {{"select", 0, 1, UINT32_MAX}},
    .size = SIZE,
    .state_size = sizeof(Ssi),
    .read = read,
    .write = write,
    .hear = hear,
};

const Model rp2040_flash_select = {
    .type = "rp2040-flash-select",
    .size = 4,
    .state_size = sizeof(uint32_t),
    .read = read_select,
    .write = write_select,
};
