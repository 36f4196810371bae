// An interpolator in the SIO: RP2040 Datasheet, section 2.3.1.6. The first can blend, and the second clamp.
//
// Left out: nothing but the second core's own pair.
#include "model.h"

enum { ACCUM0 = 0x00, BASE0 = 0x08, BASE1 = 0x0c, BASE2 = 0x10, POP0 = 0x14, PEEK0 = 0x20, CTRL0 = 0x2c };
enum { CTRL1 = 0x30, ACCUM0_ADD = 0x34, BASE_1AND0 = 0x3c, SIZE = 0x40 };
enum { SIGNED = 1 << 15, CROSS_INPUT = 1 << 16, CROSS_RESULT = 1 << 17, ADD_RAW = 1 << 18 };
enum { BLEND = 1 << 21, CLAMP = 1 << 22, OVERF0 = 1 << 23, OVERF = 1 << 25, LANE_BITS = BLEND - 1 };
enum { MASK_LSB_SHIFT = 5, MASK_MSB_SHIFT = 10, FORCE_MSB_SHIFT = 19, FULL = 2, KEY_CLAMPS = 0 };

typedef struct {
    uint32_t masked[2], results[3], overflows;
} Outputs;

#define REGISTER(offset) ((uint32_t *)self->state)[(offset) / 4]

static int64_t widened(uint32_t value, uint32_t control) {
    return control & SIGNED ? (int64_t)(int32_t)value : value;
}

static void run_lane(const Peripheral *self, uint32_t lane, Outputs *outputs) {
    const uint32_t control = REGISTER(CTRL0 + 4 * lane);
    const uint32_t input = REGISTER(ACCUM0 + 4 * (control & CROSS_INPUT ? 1 - lane : lane));
    const uint32_t shifted = input >> (control & 31), top = 1u << (control >> MASK_MSB_SHIFT & 31);
    const uint32_t above = ~(2 * top - 1);
    uint32_t masked = shifted & ~above & UINT32_MAX << (control >> MASK_LSB_SHIFT & 31);
    if (control & SIGNED && masked & top) masked |= above;
    if (shifted & above) outputs->overflows |= OVERF | OVERF0 << lane;
    outputs->masked[lane] = masked;
    outputs->results[lane] = REGISTER(BASE0 + 4 * lane) + (control & ADD_RAW ? input : masked);
}

static Outputs outputs_of(const Peripheral *self) {
    Outputs outputs = {0};
    run_lane(self, 0, &outputs);
    run_lane(self, 1, &outputs);
    const uint32_t mode = REGISTER(CTRL0);
    outputs.results[FULL] = REGISTER(BASE2) + outputs.masked[0] + (mode & BLEND ? 0 : outputs.masked[1]);
    if (mode & BLEND) {
        const int64_t from = widened(REGISTER(BASE0), REGISTER(CTRL1));
        const int64_t to = widened(REGISTER(BASE1), REGISTER(CTRL1));
        outputs.results[0] = outputs.masked[1] & 0xff;
        outputs.results[1] = (uint32_t)(from + ((to - from) * outputs.results[0] >> 8));
    } else if (mode & CLAMP) {
        const int64_t value = widened(outputs.masked[0], mode);
        const int64_t least = widened(REGISTER(BASE0), mode), most = widened(REGISTER(BASE1), mode);
        outputs.results[0] = (uint32_t)(value < least ? least : value > most ? most : value);
    }
    return outputs;
}

// The forced bits are only in what the processor reads.
static uint32_t result(const Peripheral *self, const Outputs *outputs, uint32_t lane) {
    const uint32_t forced = lane == FULL ? 0 : REGISTER(CTRL0 + 4 * lane) >> FORCE_MSB_SHIFT & 3;
    return outputs->results[lane] | forced << 28;
}

static bool read(Peripheral *self, Transfer *transfer) {
    const uint32_t offset = transfer->offset;
    const Outputs outputs = outputs_of(self);
    if (offset >= POP0 && offset < CTRL0) transfer->value = result(self, &outputs, (offset - POP0) / 4 % 3);
    else if (offset >= ACCUM0_ADD && offset < BASE_1AND0)
        transfer->value = outputs.masked[(offset - ACCUM0_ADD) / 4];
    else transfer->value = REGISTER(offset) | (offset == CTRL0 ? outputs.overflows : 0);
    if (offset < POP0 || offset >= PEEK0) return true;
    for (uint32_t lane = 0; lane < 2; lane++)
        REGISTER(ACCUM0 + 4 * lane) =
            outputs.results[REGISTER(CTRL0 + 4 * lane) & CROSS_RESULT ? 1 - lane : lane];
    return true;
}

static uint32_t extended(uint32_t half, uint32_t control) {
    return control & SIGNED ? (uint32_t)(int16_t)half : half & 0xffff;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    const uint32_t offset = transfer->offset, value = transfer->value;
    if (offset < POP0) {
        REGISTER(offset) = value;
    } else if (offset == CTRL0) {
        REGISTER(CTRL0) = value & (LANE_BITS | (self->settings[KEY_CLAMPS] ? CLAMP : BLEND));
    } else if (offset == CTRL1) {
        REGISTER(CTRL1) = value & LANE_BITS;
    } else if (offset == BASE_1AND0) {
        REGISTER(BASE0) = extended(value, REGISTER(REGISTER(CTRL0) & BLEND ? CTRL1 : CTRL0));
        REGISTER(BASE1) = extended(value >> 16, REGISTER(CTRL1));
    } else if (offset >= ACCUM0_ADD) {
        REGISTER(offset - ACCUM0_ADD) += value;
    }
    return true;
}

const Model rp2040_interpolator = {
    .type = "rp2040-interpolator",
    .keys = {{"clamps", 0, 0, 1}},
    .size = SIZE,
    .state_size = SIZE,
    .read = read,
    .write = write,
};
