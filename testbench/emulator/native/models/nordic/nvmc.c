// Nordic's flash controller, with the factory's and the user's words: "NVMC", "FICR" and "UICR" in the
// nRF52840 Product Specification. The ids, keys and addresses in the FICR are made up.
//
// Left out: the time for which the processor is halted, so READY is always set; protected regions; and the
// limit on writes to a word. A partial erase erases all at once. A loss of power takes the UICR back to what
// the firmware's file has for it, and a word of 0 in that file reads as blank.
#include "nordic.h"

enum { READY = 0x400, READYNEXT = 0x408, CONFIG = 0x504, ERASEPAGE = 0x508, ERASEALL = 0x50c };
enum { ERASEPCR0 = 0x510, ERASEUICR = 0x514, ERASEPAGEPARTIAL = 0x518, ERASEPAGEPARTIALCFG = 0x51c };
enum { MAY_WRITE = 1, MAY_ERASE = 2 };  // CONFIG
enum { FICR = 0x10000000, NVMC = 0x4001e000, UICR_SIZE = 0x400, FIRST_PARTIAL_MILLISECONDS = 10 };
enum { CODEPAGESIZE = 0x10, CODESIZE = 0x14, NUMRAMBLOCK = 0x34, SIZERAMBLOCKS = 0x38, DEVICEID = 0x60 };
enum { DEVICEADDRTYPE = 0xa0, DEVICEADDR = 0xa4, PART = 0x100, VARIANT = 0x104, PACKAGE = 0x108 };
enum { RAM = 0x10c, FLASH = 0x110, DIE = 0x130, REVISION = 0x134 };

#define SIGNAL_ERASE_UICR ((Signal)0x110)

static uint32_t bus_word(Peripheral *self, uint32_t address) {
    uint32_t word;
    bus_read(self, address, 4, &word);
    return word;
}

static bool read(Peripheral *self, Transfer *transfer) {
    if (transfer->offset != READY && transfer->offset != READYNEXT)
        return block_read(self, self->state, transfer, false);
    transfer->value = 1;
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Block *block = self->state;
    const uint32_t offset = transfer->offset, value = transfer->value;
    if (!block_write(self, block, transfer)) return false;
    if ((SETTING(block, CONFIG) & 3) != MAY_ERASE) return true;
    if (offset == ERASEPAGE || offset == ERASEPCR0 || offset == ERASEPAGEPARTIAL) {
        const uint32_t page_size = bus_word(self, FICR + CODEPAGESIZE);
        flash_erase(self, value & ~(page_size - 1), page_size);
    }
    if (offset == ERASEALL && value & 1) flash_erase(self, flash_start(self), flash_size(self));
    if ((offset == ERASEALL || offset == ERASEUICR) && value & 1) signal_send(self, SIGNAL_ERASE_UICR, 0);
    return true;
}

// Only whole words can be written.
static bool flash_store(Peripheral *self, uint32_t address, uint32_t size, uint32_t value) {
    const Block *block = self->state;
    if ((SETTING(block, CONFIG) & 3) != MAY_WRITE || size != 4 || address % 4) return false;
    flash_program(self, address, &value, size);
    return true;
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    SETTING((Block *)self->state, ERASEPAGEPARTIALCFG) = FIRST_PARTIAL_MILLISECONDS;
}

const Model nrf_nvmc = {
    .type = "nrf-nvmc",
    .size = BLOCK_SIZE,
    .state_size = sizeof(Block),
    .reset = reset,
    .read = read,
    .write = write,
    .flash_store = flash_store,
};

typedef struct {
    uint32_t cleared[UICR_SIZE / 4];  // the bits that the firmware has programmed
    uint32_t was_erased;
} Uicr;

// What a file has for the UICR lies beneath it, in the board's `settings`.
static bool read_uicr(Peripheral *self, Transfer *transfer) {
    const Uicr *uicr = self->state;
    const uint32_t loaded = uicr->was_erased ? 0 : bus_setting(self, self->start + transfer->offset);
    transfer->value = (loaded ? loaded : UINT32_MAX) & ~uicr->cleared[transfer->offset / 4];
    return true;
}

static bool write_uicr(Peripheral *self, const Transfer *transfer) {
    Uicr *uicr = self->state;
    if ((bus_word(self, NVMC + CONFIG) & 3) == MAY_WRITE)
        uicr->cleared[transfer->offset / 4] |= transfer->lanes & ~transfer->value;
    return true;
}

static void hear_uicr(Peripheral *self, Signal signal, uint32_t value) {
    (void)value;
    if (signal == SIGNAL_ERASE_UICR) *(Uicr *)self->state = (Uicr){.was_erased = true};
}

const Model nrf_uicr = {
    .type = "nrf-uicr",
    .size = UICR_SIZE,
    .state_size = sizeof(Uicr),
    .kept_size = sizeof(Uicr),
    .read = read_uicr,
    .write = write_uicr,
    .hear = hear_uicr,
};

enum { KEY_PAGE_SIZE, KEY_RAM, KEY_PART, KEY_DIE };

static uint32_t factory_word(const Peripheral *self, uint32_t offset) {
    enum { RAM_BLOCK_KIB = 8, VARIANT_AAD0 = 0x41414430, PACKAGE_QF = 0x2000, LATE_REVISION = 3 };
    const uint32_t *keys = self->settings;
    const bool is_nrf52 = keys[KEY_PART] != 0;
    if (offset == CODEPAGESIZE) return keys[KEY_PAGE_SIZE];
    if (offset == CODESIZE) return flash_size(self) / keys[KEY_PAGE_SIZE];
    if (offset >= DEVICEID && offset <= DEVICEADDR + 4 && offset != DEVICEADDRTYPE)
        return offset * 0x9e3779b1u;
    if (!is_nrf52 && offset == NUMRAMBLOCK) return keys[KEY_RAM] / RAM_BLOCK_KIB;
    if (!is_nrf52 && offset == SIZERAMBLOCKS) return RAM_BLOCK_KIB << 10;
    switch (is_nrf52 ? offset : 0) {
    case PART: return keys[KEY_PART];
    case VARIANT: return VARIANT_AAD0;
    case PACKAGE: return PACKAGE_QF;
    case RAM: return keys[KEY_RAM];
    case FLASH: return flash_size(self) >> 10;
    case DIE: return keys[KEY_DIE];  // Nordic's start-up code chooses its workarounds by these two
    case REVISION: return LATE_REVISION;
    default: return UINT32_MAX;
    }
}

static bool read_ficr(Peripheral *self, Transfer *transfer) {
    transfer->value = factory_word(self, transfer->offset);
    return true;
}

const Model nrf_ficr = {
    .type = "nrf-ficr",
    .keys = {[KEY_PAGE_SIZE] = {"page_size", 0, 0x400, 0x1000},
             [KEY_RAM] = {"ram", 0, 8, 1024},
             [KEY_PART] = {"part", 0, 0, 0xfffff},
             [KEY_DIE] = {"die", 0, 0, 0xff}},
    .size = BLOCK_SIZE,
    .read = read_ficr,
};
