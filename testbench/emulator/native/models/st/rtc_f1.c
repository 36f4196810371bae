// The counter of seconds of the STM32F1: RM0008, section 18.
//
// Its clock has 32,768 Hz, or is taken to give one count a second if the prescaler is larger. After a reset
// it goes on from the count that was last set, so that every reset leads to the same state.
//
// Left out: the alarm, the overflow, the choice of a clock, and write protection.
#include "model.h"

enum { CRH = 0x00, CRL = 0x04, PRLH = 0x08, PRLL = 0x0c, DIVH = 0x10, DIVL = 0x14, CNTH = 0x18, CNTL = 0x1c };
enum { ALRH = 0x20, ALRL = 0x24, SIZE = 0x28 };
enum {
    SECOND = 1,
    ALARM = 2,
    SYNCHRONISED = 8,
    CONFIGURING = 0x10,
    WRITTEN = 0x20
};  // CRL, and the first in CRH
enum { CRYSTAL = 32768 };

typedef struct {
    uint32_t count, prescaler;  // as they were set
    uint64_t set_at;            // a reset clears this, and what follows
    uint32_t cleared_at;        // the count at which SECOND was cleared
    uint32_t enabled, configuring, alarm;
} Rtc;

static uint32_t hertz(const Rtc *rtc) {
    return (uint32_t)later(CRYSTAL, rtc->prescaler + 1);
}

static uint64_t ticks(const Peripheral *self) {
    const Rtc *rtc = self->state;
    return clock_ticks(self, hertz(rtc)) - rtc->set_at;
}

static uint32_t count(const Peripheral *self) {
    const Rtc *rtc = self->state;
    return rtc->count + (uint32_t)(ticks(self) / (rtc->prescaler + 1));
}

static uint32_t divider(const Peripheral *self) {
    const Rtc *rtc = self->state;
    return rtc->prescaler - (uint32_t)(ticks(self) % (rtc->prescaler + 1));
}

static void update(Peripheral *self, uint32_t slot) {
    const Rtc *rtc = self->state;
    const bool has_counted = count(self) != rtc->cleared_at;
    output_set(self, 0, rtc->enabled & SECOND && has_counted);
    if (rtc->enabled & SECOND && !has_counted) alarm_after(self, slot, divider(self) + 1, hertz(rtc));
    else alarm_at(self, slot, NEVER);
}

// A number of 32 bits is in two registers, with its upper half first.
static uint32_t half_at(uint32_t offset, uint32_t number) {
    return offset & 4 ? number & 0xffff : number >> 16;
}

static uint32_t with_half(uint32_t number, const Transfer *transfer) {
    const uint32_t half = transfer->value & 0xffff;
    return transfer->offset & 4 ? (number & 0xffff0000) | half : (number & 0xffff) | half << 16;
}

static bool read(Peripheral *self, Transfer *transfer) {
    const Rtc *rtc = self->state;
    const uint32_t offset = transfer->offset;
    if (offset != CRH) clock_observed(self);
    if (offset == CRH) transfer->value = rtc->enabled;
    if (offset == CRL)
        transfer->value =
            WRITTEN | SYNCHRONISED | rtc->configuring | (count(self) != rtc->cleared_at ? SECOND : 0);
    if (offset == DIVH || offset == DIVL) transfer->value = half_at(offset, divider(self));
    if (offset == CNTH || offset == CNTL) transfer->value = half_at(offset, count(self));
    if (offset == ALRH || offset == ALRL) transfer->value = half_at(offset, rtc->alarm);
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Rtc *rtc = self->state;
    const uint32_t offset = transfer->offset;
    const bool is_count = offset == CNTH || offset == CNTL, is_prescaler = offset == PRLH || offset == PRLL;
    if (offset == CRH) rtc->enabled = merged(rtc->enabled, transfer);
    if (offset == CRH && rtc->enabled & ALARM) left_out(self, "uses the RTC's alarm");
    if (offset == CRL) rtc->configuring = transfer->value & CONFIGURING;
    if (offset == CRL && !(transfer->value & SECOND)) rtc->cleared_at = count(self);
    if (offset == ALRH || offset == ALRL) rtc->alarm = with_half(rtc->alarm, transfer);
    if (rtc->configuring && (is_count || is_prescaler)) {
        rtc->cleared_at = rtc->count = is_count ? with_half(count(self), transfer) : count(self);
        if (is_prescaler) rtc->prescaler = with_half(rtc->prescaler, transfer) & 0xfffff;
        rtc->set_at = clock_ticks(self, hertz(rtc));
    }
    update(self, 0);
    return true;
}

static void reset(Peripheral *self, ResetCause cause) {
    Rtc *rtc = self->state;
    if (cause == RESET_POWER) rtc->prescaler = CRYSTAL;
    rtc->set_at = clock_ticks(self, hertz(rtc));
    rtc->cleared_at = rtc->count;
    rtc->alarm = UINT32_MAX;
}

const Model stm32_rtc_f1 = {
    .type = "stm32-rtc-f1",
    .size = SIZE,
    .outputs = 1,
    .state_size = sizeof(Rtc),
    .kept_size = offsetof(Rtc, set_at),
    .reset = reset,
    .read = read,
    .write = write,
    .alarm = update,
};
