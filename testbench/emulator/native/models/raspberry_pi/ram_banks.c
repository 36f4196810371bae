// The four banks of RAM one after another, whose words the usual addresses take in turn: RP2040 Datasheet,
// section 2.6.2.
//
// Left out: code, a stack or variables that are linked for these addresses.
#include "model.h"

enum { BANKS = 4, BANK_SIZE = 0x10000, KEY_STRIPED = 0 };

static uint32_t striped(const Peripheral *self, uint32_t offset) {
    return self->settings[KEY_STRIPED] + offset % BANK_SIZE * BANKS + offset / BANK_SIZE * 4;
}

static bool read(Peripheral *self, Transfer *transfer) {
    return bus_read(self, striped(self, transfer->offset), 4, &transfer->value);
}

static bool write(Peripheral *self, const Transfer *transfer) {
    const uint32_t address = striped(self, transfer->offset);
    uint32_t old;
    return bus_read(self, address, 4, &old) && bus_write(self, address, 4, merged(old, transfer));
}

const Model rp2040_ram_banks = {
    .type = "rp2040-ram-banks",
    .keys = {{"striped", 0x20000000, 0x20000000, 0x3fffffff}},
    .size = BANKS * BANK_SIZE,
    .read = read,
    .write = write,
};
