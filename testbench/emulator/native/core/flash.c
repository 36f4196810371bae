// Flash that the firmware erases and programs through a controller.
//
// Unicorn has flash as read-only memory, so a store to it comes to us as a bad access. If the controller
// takes it, Unicorn goes on, and may then store the raw value itself. So what the bytes must hold is noted,
// and put back before anything else looks at them. Code that was translated from them is forgotten once
// Unicorn has stopped, since the block that runs must stay.
#include <string.h>

#include "internal.h"

uint32_t flash_start(const Peripheral *self) {
    return instance_of(self)->core->setup.flash_start;
}

uint32_t flash_size(const Peripheral *self) {
    return instance_of(self)->core->setup.flash_size;
}

void undo_raw_store(Core *core) {
    FlashChange *change = &core->flash_change;
    if (change->store_size) overwrite(core, change->store_address, change->right_bytes, change->store_size);
    change->store_size = 0;
}

// While Unicorn does not run.
void settle_flash(Core *core) {
    FlashChange *change = &core->flash_change;
    undo_raw_store(core);
    if (change->start < change->end) forget_code(core, change->start, change->end - change->start);
    *change = (FlashChange){0};
}

static void start_change(Core *core, uint32_t address, uint32_t size, const void *bytes) {
    FlashChange *change = &core->flash_change;
    undo_raw_store(core);
    change->start = change->is_pending ? (uint32_t)earlier(change->start, address) : address;
    change->end = (uint32_t)later(change->end, address + size);
    change->is_pending = true;
    core->state.status.flash_operations++;
    if (core->controls.on_flash) core->controls.on_flash(address, size, bytes);
    request_slow_path(core);
}

static bool is_in_flash(const Core *core, uint32_t address, uint32_t size) {
    const uint32_t offset = address - core->setup.flash_start;
    return offset < core->setup.flash_size && size <= core->setup.flash_size - offset;
}

void flash_program(Peripheral *self, uint32_t address, const void *bytes, uint32_t size) {
    Core *core = instance_of(self)->core;
    if (!is_in_flash(core, address, size)) return;
    start_change(core, address, size, bytes);
    for (uint32_t at = 0; at < size; at++) {
        const uint8_t old = (uint8_t)stored(core, address + at, 1), given = ((const uint8_t *)bytes)[at];
        const uint8_t byte = core->setup.erased ? old & given : old | given;
        overwrite(core, address + at, &byte, 1);
    }
    core_flag_pages(core, address & ~(core->setup.page_size - 1), address + size - 1,
                    PAGE_MAY_EXECUTE | PAGE_PROGRAMMED);
}

void flash_erase(Peripheral *self, uint32_t address, uint32_t size) {
    Core *core = instance_of(self)->core;
    uint8_t blank[256];
    if (!is_in_flash(core, address, size)) return;
    start_change(core, address, size, NULL);
    memset(blank, (int)core->setup.erased, sizeof blank);
    for (uint32_t at = 0; at < size; at += sizeof blank)
        overwrite(core, address + at, blank, (uint32_t)earlier(sizeof blank, size - at));
}

// Whether a controller has taken the store.
bool offer_flash_store(Core *core, uint32_t address, uint32_t size, uint32_t value) {
    if (size > sizeof value || !is_in_flash(core, address, size)) return false;
    undo_raw_store(core);
    for (Instance *each = core->instances; each < core->instances + core->instance_count; each++)
        if (each->model->flash_store && each->model->flash_store(&each->peripheral, address, size, value))
            return true;
    return false;
}

// A ROM at address 0 ignores a store. We take one through a null pointer for a crash, but the USB driver in
// Raspberry Pi's SDK makes one in each control transfer, and no request of the host's can be to blame then.
static bool is_ignored_store(const Core *core, uint32_t address, uint32_t size) {
    return !address && !is_in_flash(core, address, size) && usb_is_enumerating(core);
}

// Like `offer_flash_store`, for a store that Unicorn is about to make.
bool take_raw_store(Core *core, uint32_t address, uint32_t size, uint64_t value) {
    FlashChange *change = &core->flash_change;
    undo_raw_store(core);
    for (uint32_t at = 0; at < size && !is_ignored_store(core, address, size); at += 4)
        if (!offer_flash_store(core, address + at, (uint32_t)earlier(size, 4), (uint32_t)(value >> 8 * at)))
            return false;
    read_memory(core, address, change->right_bytes, size);
    overwrite(core, address, change->right_bytes, size);  // so that snapshots know of the page
    if (!change->is_pending) change->start = change->end = address;
    change->store_address = address;
    change->store_size = size;
    change->is_pending = true;
    request_slow_path(core);
    return true;
}
