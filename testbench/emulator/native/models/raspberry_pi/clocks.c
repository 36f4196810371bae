// The clock generators and the frequency counter: RP2040 Datasheet, section 2.15.
//
// Left out: the gating of clocks, clocks from and to pins, and resuscitation. The processor takes on the
// frequency of clk_sys whenever that comes from a PLL, and keeps it through the slow steps in between.
#include "model.h"

enum { REF = 0x30, SYS = 0x3c, PERI = 0x48, GENERATORS_END = 0x78 };
enum { CTRL = 0, DIV = 4, SELECTED = 8, STRIDE = 12 };  // of each generator
enum { FC0_SRC = 0x94, FC0_STATUS = 0x98, FC0_RESULT = 0x9c, SIZE = 0xc8 };
enum { ENABLE = 1 << 11, DIVIDE_BY_ONE = 0x100, PASS_AND_DONE = 0x11, RING_HERTZ = 6500000 };
enum { PLL_CS = 0x0, PLL_FBDIV = 0x8, PLL_PRIM = 0xc };
enum { LEAST_HERTZ = 1000000, MOST_HERTZ = 1000000000 };
enum { KEY_CRYSTAL, KEY_PLL_SYS, KEY_PLL_USB };

// As the frequency counter numbers them.
typedef enum {
    NONE,
    PLL_SYS,
    PLL_USB,
    ROSC,
    ROSC_PHASE,
    XOSC,
    CLK_REF = 8,
    CLK_SYS,
    CLK_PERI,
    CLK_RTC = 13
} Clock;

#define REGISTER(offset) ((uint32_t *)self->state)[(offset) / 4]

static uint32_t generator_of(Clock clock) {
    return REF + STRIDE * (clock - CLK_REF);
}

static Clock source_of(Peripheral *self, uint32_t generator) {
    static const Clock of_sys[8] = {PLL_SYS, PLL_USB, ROSC, XOSC};
    static const Clock of_peri[8] = {CLK_SYS, PLL_SYS, PLL_USB, ROSC, XOSC};
    static const Clock of_others[8] = {PLL_USB, PLL_SYS, ROSC, XOSC};
    const uint32_t control = REGISTER(generator), auxiliary = control >> 5 & 7;
    if (generator == REF) return control & 2 ? XOSC : !(control & 1) ? ROSC : auxiliary ? NONE : PLL_USB;
    if (generator == SYS) return control & 1 ? of_sys[auxiliary] : CLK_REF;
    if (!(control & ENABLE)) return NONE;
    return generator == PERI ? of_peri[auxiliary] : of_others[auxiliary];
}

static uint64_t pll_hertz(Peripheral *self, uint32_t pll) {
    uint32_t control, feedback, post;
    bus_read(self, pll + PLL_CS, 4, &control);
    bus_read(self, pll + PLL_FBDIV, 4, &feedback);
    bus_read(self, pll + PLL_PRIM, 4, &post);
    const uint32_t divisor = (control & 0x3f) * (post >> 16 & 7) * (post >> 12 & 7);
    return divisor ? (uint64_t)self->settings[KEY_CRYSTAL] * (feedback & 0xfff) / divisor : 0;
}

static uint64_t hertz_of(Peripheral *self, Clock clock) {
    if (clock == PLL_SYS) return pll_hertz(self, self->settings[KEY_PLL_SYS]);
    if (clock == PLL_USB) return pll_hertz(self, self->settings[KEY_PLL_USB]);
    if (clock == ROSC || clock == ROSC_PHASE) return RING_HERTZ;
    if (clock == XOSC) return self->settings[KEY_CRYSTAL];
    if (clock < CLK_REF || clock > CLK_RTC) return 0;
    const uint32_t generator = generator_of(clock);
    const uint32_t divisor = generator == PERI ? DIVIDE_BY_ONE : REGISTER(generator + DIV);
    return divisor ? hertz_of(self, source_of(self, generator)) * DIVIDE_BY_ONE / divisor : 0;
}

static bool read(Peripheral *self, Transfer *transfer) {
    const uint32_t offset = transfer->offset;
    if (offset == REF + SELECTED) transfer->value = 1u << (REGISTER(REF) & 3);
    else if (offset == SYS + SELECTED) transfer->value = 1u << (REGISTER(SYS) & 1);
    else if (offset < GENERATORS_END && offset % STRIDE == SELECTED) transfer->value = 1;
    else if (offset == FC0_STATUS) transfer->value = REGISTER(FC0_SRC) ? PASS_AND_DONE : 0;
    else if (offset == FC0_RESULT)
        transfer->value = (uint32_t)(hertz_of(self, REGISTER(FC0_SRC)) * 32 / 1000);
    else transfer->value = REGISTER(offset);
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    REGISTER(transfer->offset) = merged(REGISTER(transfer->offset), transfer);
    if (transfer->offset != SYS + CTRL && transfer->offset != SYS + DIV) return true;
    const Clock source = source_of(self, SYS);
    const uint64_t hertz = source == PLL_SYS || source == PLL_USB ? hertz_of(self, CLK_SYS) : 0;
    if (hertz >= LEAST_HERTZ && hertz <= MOST_HERTZ) clock_set_hertz(self, (uint32_t)hertz);
    return true;
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    for (uint32_t generator = 0; generator < GENERATORS_END; generator += STRIDE)
        REGISTER(generator + DIV) = DIVIDE_BY_ONE;
}

const Model rp2040_clocks = {
    .type = "rp2040-clocks",
    .keys = {{"crystal", 12000000, 1000000, 50000000},
             {"pll_sys", 0, 1, UINT32_MAX},
             {"pll_usb", 0, 1, UINT32_MAX}},
    .size = SIZE,
    .state_size = SIZE,
    .reset = reset,
    .read = read,
    .write = write,
};
