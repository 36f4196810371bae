// The 32 spinlocks in the SIO: RP2040 Datasheet, section 2.3.1.3. SPINLOCK_ST lies apart from them, so it is
// a setting, whose address is `status`.
//
// Left out: the second core, so a lock that is taken twice is never let go.
#include "model.h"

enum { LOCKS = 32, KEY_STATUS = 0 };

static void change(Peripheral *self, uint32_t taken) {
    *(uint32_t *)self->state = taken;
    bus_set(self, self->settings[KEY_STATUS], taken);
}

static bool read(Peripheral *self, Transfer *transfer) {
    const uint32_t taken = *(uint32_t *)self->state, lock = 1u << transfer->offset / 4;
    transfer->value = lock & ~taken;
    change(self, taken | lock);
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    change(self, *(uint32_t *)self->state & ~(1u << transfer->offset / 4));
    return true;
}

const Model rp2040_spinlocks = {
    .type = "rp2040-spinlocks",
    .keys = {{"status", 0, 1, UINT32_MAX}},
    .size = 4 * LOCKS,
    .state_size = sizeof(uint32_t),
    .read = read,
    .write = write,
};
