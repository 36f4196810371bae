// ST's interrupts on the edges of pins: RM0090 (STM32F4), section 12.2, and the layout of RM0444 (STM32G0),
// section 13. Each of the lines 0 to 15 has an output.
//
// Left out: events, and the lines from 16 up, which come from other peripherals.
#include "model.h"

enum { SIZE = 0x18, G0_SIZE = 0x88, G0_EXTICR = 0x60, LINES = 16 };
enum { KEY_SELECTION };  // the address of EXTICR1, which is in SYSCFG or AFIO

typedef struct {
    uint8_t mask, rising, falling, software, rose, fell;
} Layout;

static const Layout usual = {
    .mask = 0, .rising = 8, .falling = 0xc, .software = 0x10, .rose = 0x14, .fell = 0x14};
static const Layout g0 = {.mask = 0x80, .rising = 0, .falling = 4, .software = 8, .rose = 0xc, .fell = 0x10};

typedef struct {
    uint32_t registers[G0_SIZE / 4];
    bool is_g0;
} Exti;

#define REGISTER(offset) exti->registers[(offset) / 4]

static const Layout *layout_of(const Exti *exti) {
    return exti->is_g0 ? &g0 : &usual;
}

static void update_interrupts(Peripheral *self) {
    const Exti *exti = self->state;
    const Layout *layout = layout_of(exti);
    const uint32_t pending = (REGISTER(layout->rose) | REGISTER(layout->fell)) & REGISTER(layout->mask);
    for (uint32_t line = 0; line < LINES; line++) output_set(self, line, pending >> line & 1);
}

static uint32_t selected_port(const Peripheral *self, uint32_t line) {
    const Exti *exti = self->state;
    if (exti->is_g0) return REGISTER(G0_EXTICR + line / 4 * 4) >> line % 4 * 8 & 0xff;
    return bus_setting(self, self->settings[KEY_SELECTION] + line / 4 * 4) >> line % 4 * 4 & 0xf;
}

static void hear(Peripheral *self, Signal signal, uint32_t value) {
    if (signal != SIGNAL_PIN) return;
    Exti *exti = self->state;
    const Layout *layout = layout_of(exti);
    const uint32_t line = value >> 1 & (LINES - 1), is_high = value & 1;
    const uint32_t wanted = REGISTER(is_high ? layout->rising : layout->falling) & REGISTER(layout->mask);
    if (!(wanted >> line & 1) || selected_port(self, line) != value >> 8) return;
    REGISTER(is_high ? layout->rose : layout->fell) |= 1u << line;
    update_interrupts(self);
}

static bool read(Peripheral *self, Transfer *transfer) {
    const Exti *exti = self->state;
    transfer->value = REGISTER(transfer->offset);
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Exti *exti = self->state;
    const Layout *layout = layout_of(exti);
    const uint32_t offset = transfer->offset;
    if (offset == layout->rose || offset == layout->fell) REGISTER(offset) &= ~transfer->value;
    else if (offset == layout->software) REGISTER(layout->rose) |= transfer->value & REGISTER(layout->mask);
    else REGISTER(offset) = merged(REGISTER(offset), transfer);
    update_interrupts(self);
    return true;
}

static void reset_g0(Peripheral *self, ResetCause cause) {
    (void)cause;
    Exti *exti = self->state;
    exti->is_g0 = true;
    REGISTER(g0.mask) = 0xfff80000;
}

#define BOTH_LAYOUTS .outputs = LINES, .state_size = sizeof(Exti), .read = read, .write = write, .hear = hear

const Model stm32_exti = {
    .type = "stm32-exti",
    .keys = {{"selection", 0, 1, UINT32_MAX}},
    .size = SIZE,
    BOTH_LAYOUTS,
};

const Model stm32_exti_g0 = {.type = "stm32-exti-g0", .size = G0_SIZE, .reset = reset_g0, BOTH_LAYOUTS};
