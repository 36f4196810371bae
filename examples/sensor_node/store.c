// The settings, as records in two pages of flash. Each save adds a record. When a page is full the other is erased
// and takes over, so the newest whole record is never erased.
#include "node.h"

typedef struct {
    uint32_t values, values_inverted;
    uint32_t number, number_inverted;  // written last, so a record counts only once all of it is there
} Record;

enum { PER_PAGE = FLASH_PAGE_SIZE / sizeof(Record), SLOTS = 2 * PER_PAGE };

extern const volatile Record settings_pages[SLOTS];
static uint32_t last_number;
static size_t next_slot;

static bool is_whole(const volatile Record *record) {
    return record->values == ~record->values_inverted && record->number == ~record->number_inverted;
}

static bool is_erased(const volatile Record *record) {
    return (record->values & record->values_inverted & record->number & record->number_inverted) == UINT32_MAX;
}

bool store_load(Config *config) {
    for (size_t slot = 0; slot < SLOTS; slot++) {
        const volatile Record *record = &settings_pages[slot];
        if (!is_whole(record) || record->number <= last_number) continue;
        *config = (Config){(uint16_t)record->values, (int16_t)(record->values >> 16)};
        last_number = record->number;
        next_slot = slot + 1;
    }
    return last_number != 0;
}

void store_save(Config config) {
    // A loss of power may have left a part of a record, which cannot be written over.
    while (next_slot % PER_PAGE && !is_erased(&settings_pages[next_slot])) next_slot++;
    next_slot %= SLOTS;
    const volatile Record *record = &settings_pages[next_slot];
    if (next_slot++ % PER_PAGE == 0) flash_erase(record);
    const uint32_t values = config.period | (uint32_t)(uint16_t)config.trim << 16;
    last_number++;
    flash_program(&record->values, values, ~values);
    flash_program(&record->number, last_number, ~last_number);
}
