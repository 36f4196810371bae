// ST's ADCs. Those with a register SR: RM0008 (STM32F1), section 11, and RM0090 (F4), section 13. Those with
// ISR: RM0091 (F0), section 13; RM0444 (G0), 15; RM0316 (F3), 15, which the L4 follows; and RM0440 (G4), 21.
//
// A conversion takes 5 µs. Continuous conversion, and any external trigger whether or not its timer runs,
// give one sequence each 0.5 ms. That is far slower than a chip, so that it costs little and starves no main
// loop. A channel that no test has set reads half of the range.
//
// Left out: sampling times, overruns, the analog watchdogs, differential inputs, the offsets and the queue of
// the ISR layouts, the end of one-shot DMA, and dual modes other than the F1's simultaneous ones.
#include "model.h"

enum {
    SR = 0x00,
    CR1 = 0x04,
    CR2 = 0x08,
    JOFR1 = 0x14,
    SQR1 = 0x2c,
    SQR3 = 0x34,
    JSQR = 0x38,
    SR_SIZE = 0x50
};
enum {
    AWDIE = 1 << 6,
    EOCIE = 1 << 5,
    JEOCIE = 1 << 7,
    SCAN = 1 << 8,
    JAUTO = 1 << 10,
    DISCEN = 1 << 11
};                                                                                            // CR1
enum { ADON = 1, CONT = 2, CALIBRATE = 0xc, DMA = 1 << 8, EOCS = 1 << 10, ALIGN = 1 << 11 };  // CR2
enum { F1_JEXTTRIG = 1 << 15, F1_EXTTRIG = 1 << 20, F1_SOFTWARE_TRIGGER = 7, F1_LAST_SIMULTANEOUS = 6 };
enum { SR_EOC = 2, SR_JEOC = 4, SR_JSTRT = 8, SR_STRT = 0x10 };

enum { IER = 0x04, CR = 0x08, CFGR = 0x0c, CFGR2 = 0x10, CHSELR = 0x28, ISR_SQR1 = 0x30, ISR_JSQR = 0x4c };
enum { OFR1 = 0x60, OFR4 = 0x6c, DIFSEL = 0xb0, CALFACT = 0xb4, ISR_SIZE = 0xb8 };
enum { ADRDY = 1, EOSMP = 2, EOC = 4, EOS = 8, JEOC = 0x20, JEOS = 0x40, AWD = 0x380 };  // ISR
enum { G0_EOCAL = 1 << 11, G0_CCRDY = 1 << 13 };
enum {
    ADEN = 1,
    ADDIS = 2,
    ADSTART = 4,
    JADSTART = 8,
    ADSTP = 0x10,
    JADSTP = 0x20,
    POWER = 0x70000000
};  // CR

enum {
    KEY_REFERENCE_CHANNEL,
    KEY_REFERENCE,
    KEY_TEMPERATURE_CHANNEL,
    KEY_TEMPERATURE,
    KEY_COMMON,
    KEY_PARTNER
};
enum { CHANNELS = 20, NO_CHANNEL = 32, F4_FIRST_TEMPERATURE_CHANNEL = 16, FULL_SCALE = 4095 };
enum { MICROSECONDS = 1000000, CONVERSION_TIME = 5, REPEAT_TIME = 500 };
enum { REGULAR, INJECTED, GROUPS };  // also the slots of their alarms

typedef enum { F1, F4, F0, G0, F3, G4 } Family;

// Where the two designs differ only in a place or a bit.
typedef struct {
    uint32_t data, injected_data, converted, ended[GROUPS];
} Layout;

static const Layout with_sr = {0x4c, 0x3c, SR_EOC, {SR_EOC, SR_JEOC}};
static const Layout with_isr = {0x40, 0x80, EOC, {EOSMP | EOC | EOS, JEOC | JEOS}};

typedef struct {
    uint8_t channels[CHANNELS], length;
    bool is_triggered;
} Sequence;

// What the registers ask for, in the same terms for every family.
typedef struct {
    Sequence groups[GROUPS];
    uint8_t burst;  // regular conversions for each start, in discontinuous mode
    uint8_t lost_bits, oversampling, oversampling_shift;
    bool is_continuous, injects_after, uses_dma, is_left_aligned, flags_each;
} Plan;

typedef struct {
    uint32_t registers[ISR_SIZE / 4];
    Plan plan;
    uint8_t family, rank;
    bool is_started[GROUPS], has_alarm[GROUPS];
    bool is_unread, requests;
} Adc;

#define REGISTER(offset) adc->registers[(offset) / 4]

static uint8_t field(uint32_t value, uint32_t first, uint32_t bits) {
    return (uint8_t)(value >> first & ((1u << bits) - 1));
}

static bool has_sr(const Adc *adc) {
    return adc->family <= F4;
}

static const Layout *layout_of(const Adc *adc) {
    return has_sr(adc) ? &with_sr : &with_isr;
}

// The plan.

// A short injected sequence takes the last places of JSQR.
static uint8_t injected_channel(uint32_t jsqr, uint32_t rank) {
    return field(jsqr, 5 * ((3 - field(jsqr, 20, 2) + rank) % 4), 5);
}

static void plan_with_sr(Adc *adc) {
    Plan *plan = &adc->plan;
    Sequence *regular = &plan->groups[REGULAR], *injected = &plan->groups[INJECTED];
    const uint32_t cr1 = REGISTER(CR1), cr2 = REGISTER(CR2);
    regular->length = cr1 & (SCAN | DISCEN) ? field(REGISTER(SQR1), 20, 4) + 1 : 1;
    injected->length = cr1 & SCAN ? field(REGISTER(JSQR), 20, 2) + 1 : 1;
    for (uint32_t rank = 0; rank < regular->length; rank++)
        regular->channels[rank] = field(REGISTER(SQR3 - rank / 6 * 4), rank % 6 * 5, 5);
    for (uint32_t rank = 0; rank < injected->length; rank++)
        injected->channels[rank] = injected_channel(REGISTER(JSQR), rank);
    if (adc->family == F1) {
        regular->is_triggered = cr2 & F1_EXTTRIG && field(cr2, 17, 3) != F1_SOFTWARE_TRIGGER;
        injected->is_triggered = cr2 & F1_JEXTTRIG && field(cr2, 12, 3) != F1_SOFTWARE_TRIGGER;
    } else {
        regular->is_triggered = field(cr2, 28, 2);
        injected->is_triggered = field(cr2, 20, 2);
        plan->lost_bits = 2 * field(cr1, 24, 2);
        plan->flags_each = cr2 & EOCS;
    }
    plan->burst = cr1 & DISCEN ? field(cr1, 13, 3) + 1 : 0;
    plan->is_continuous = cr2 & CONT;
    plan->injects_after = cr1 & JAUTO;
    plan->uses_dma = cr2 & DMA;
    plan->is_left_aligned = cr2 & ALIGN;
}

// The F0 and G0 have a bit for each channel, and the G0 can take a list instead.
static void plan_selection(Adc *adc) {
    Sequence *regular = &adc->plan.groups[REGULAR];
    const uint32_t selection = REGISTER(CHSELR);
    const bool is_list = field(REGISTER(CFGR), 21, 1), is_backward = field(REGISTER(CFGR), 2, 1);
    for (uint32_t rank = 0; is_list && rank < 8 && field(selection, 4 * rank, 4) != 0xf; rank++)
        regular->channels[regular->length++] = field(selection, 4 * rank, 4);
    for (uint8_t step = 0; !is_list && step < CHANNELS; step++) {
        const uint8_t channel = is_backward ? CHANNELS - 1 - step : step;
        if (selection >> channel & 1) regular->channels[regular->length++] = channel;
    }
    if (!regular->length) regular->length = 1;
}

static void plan_ranks(Adc *adc) {
    Sequence *regular = &adc->plan.groups[REGULAR], *injected = &adc->plan.groups[INJECTED];
    const uint32_t jsqr = REGISTER(ISR_JSQR), moved = adc->family == G4;  // it has more triggers
    regular->length = field(REGISTER(ISR_SQR1), 0, 4) + 1;
    for (uint32_t place = 1; place <= regular->length; place++)
        regular->channels[place - 1] = field(REGISTER(ISR_SQR1 + place / 5 * 4), place % 5 * 6, 5);
    injected->length = field(jsqr, 0, 2) + 1;
    injected->is_triggered = field(jsqr, 6 + moved, 2);
    for (uint32_t rank = 0; rank < injected->length; rank++)
        injected->channels[rank] = field(jsqr, 8 + moved + 6 * rank, 5);
    adc->plan.injects_after = field(REGISTER(CFGR), 25, 1);
}

static void plan_with_isr(Adc *adc) {
    Plan *plan = &adc->plan;
    const uint32_t cfgr = REGISTER(CFGR), cfgr2 = REGISTER(CFGR2);
    if (adc->family <= G0) plan_selection(adc);
    else plan_ranks(adc);
    plan->groups[REGULAR].is_triggered = field(cfgr, 10, 2);
    plan->burst = field(cfgr, 16, 1) ? field(cfgr, 17, 3) + 1 : 0;
    plan->lost_bits = 2 * field(cfgr, 3, 2);
    plan->is_continuous = field(cfgr, 13, 1);
    plan->uses_dma = field(cfgr, 0, 1);
    plan->is_left_aligned = field(cfgr, adc->family == G4 ? 15 : 5, 1);
    plan->flags_each = true;
    if (cfgr2 & 1) {
        plan->oversampling = field(cfgr2, 2, 3) + 1;
        plan->oversampling_shift = field(cfgr2, 5, 4);
    }
}

// Converting.

static uint32_t sample(const Peripheral *self, uint32_t channel) {
    const Adc *adc = self->state;
    const uint32_t *keys = self->settings;
    uint32_t reading = (FULL_SCALE + 1) / 2;
    if (channel == keys[KEY_REFERENCE_CHANNEL]) reading = keys[KEY_REFERENCE];
    if (channel == keys[KEY_TEMPERATURE_CHANNEL]) reading = keys[KEY_TEMPERATURE];
    if (adc->family == F4 && channel == F4_FIRST_TEMPERATURE_CHANNEL) reading = keys[KEY_TEMPERATURE];
    outside_input(self, channel, &reading);
    return reading >> adc->plan.lost_bits;
}

static uint32_t regular_result(const Peripheral *self, uint32_t channel) {
    const Plan *plan = &((const Adc *)self->state)->plan;
    const uint32_t value = sample(self, channel);
    if (plan->oversampling) return value << plan->oversampling >> plan->oversampling_shift & 0xffff;
    if (!plan->is_left_aligned) return value;
    return value << (plan->lost_bits == 6 ? 2 : 4 + plan->lost_bits);  // six bits are aligned in a byte
}

// With SR it is signed, as an offset is taken from it.
static uint32_t injected_result(const Peripheral *self, uint32_t channel, uint32_t offset) {
    const Adc *adc = self->state;
    const uint32_t alignment = (has_sr(adc) ? 3u : 4u) + adc->plan.lost_bits;
    return (sample(self, channel) - offset) << (adc->plan.is_left_aligned ? alignment : 0) & 0xffff;
}

// In the F1's dual mode, ADC1 converts for ADC2 too, whose channels are on the same pins.
static bool leads_partner(const Peripheral *self) {
    const Adc *adc = self->state;
    return self->settings[KEY_PARTNER] && field(REGISTER(CR1), 16, 4);
}

static uint32_t partner_register(Peripheral *self, uint32_t offset) {
    uint32_t value;
    bus_read(self, self->settings[KEY_PARTNER] + offset, 4, &value);
    return value;
}

static void convert_injected(Peripheral *self) {
    Adc *adc = self->state;
    const Sequence *sequence = &adc->plan.groups[INJECTED];
    for (uint32_t rank = 0; rank < sequence->length; rank++) {
        const uint32_t data = layout_of(adc)->injected_data + 4 * rank, offset = JOFR1 + 4 * rank;
        REGISTER(data) = injected_result(self, sequence->channels[rank], has_sr(adc) ? REGISTER(offset) : 0);
        if (!leads_partner(self)) continue;
        const uint32_t channel = injected_channel(partner_register(self, JSQR), rank);
        const uint32_t result = injected_result(self, channel, partner_register(self, offset));
        bus_write(self, self->settings[KEY_PARTNER] + data, 4, result);
    }
    REGISTER(SR) |= layout_of(adc)->ended[INJECTED];
    adc->is_started[INJECTED] &= sequence->is_triggered;
}

static void convert_regular(Peripheral *self) {
    Adc *adc = self->state;
    const Plan *plan = &adc->plan;
    const Sequence *sequence = &plan->groups[REGULAR];
    const Layout *layout = layout_of(adc);
    const uint32_t rank = adc->rank % sequence->length;
    REGISTER(layout->data) = regular_result(self, sequence->channels[rank]);
    if (leads_partner(self)) {
        const uint32_t channel = field(partner_register(self, SQR3 - rank / 6 * 4), rank % 6 * 5, 5);
        const uint32_t result = regular_result(self, channel);
        REGISTER(layout->data) |= result << 16;
        bus_write(self, self->settings[KEY_PARTNER] + layout->data, 4, result);
    }
    adc->rank = (uint8_t)((rank + 1) % sequence->length);
    adc->is_unread = true;
    adc->requests = plan->uses_dma;
    const bool pauses = !adc->rank || (plan->burst && adc->rank % plan->burst == 0);
    if (plan->flags_each || (pauses && plan->burst)) REGISTER(SR) |= has_sr(adc) ? SR_EOC : EOSMP | EOC;
    if (!adc->rank) REGISTER(SR) |= layout->ended[REGULAR];
    if (!adc->rank && plan->injects_after) convert_injected(self);
    if (pauses) adc->is_started[REGULAR] = plan->is_continuous || sequence->is_triggered;
    if (adc->requests) signal_send(self, SIGNAL_DMA_REQUEST, 0);
}

// Timing.

static void convert_after(Peripheral *self, uint32_t group, uint32_t microseconds) {
    Adc *adc = self->state;
    adc->has_alarm[group] = true;
    alarm_after(self, group, microseconds, MICROSECONDS);
}

// Another sequence would change nothing while the last one's flags and result lie untouched.
static bool would_be_noticed(const Adc *adc, uint32_t group) {
    const Layout *layout = layout_of(adc);
    const uint32_t flags = layout->ended[group] | (adc->plan.injects_after ? layout->ended[INJECTED] : 0);
    return (REGISTER(SR) & flags) != flags || (group == REGULAR && (adc->rank || !adc->is_unread));
}

static void update(Peripheral *self) {
    Adc *adc = self->state;
    for (uint32_t group = REGULAR; group < GROUPS; group++)
        if (adc->is_started[group] && !adc->has_alarm[group] && would_be_noticed(adc, group))
            convert_after(self, group, REPEAT_TIME);
    uint32_t enabled = REGISTER(IER);
    if (has_sr(adc)) enabled = (REGISTER(CR1) & EOCIE ? SR_EOC : 0) | (REGISTER(CR1) & JEOCIE ? SR_JEOC : 0);
    output_set(self, 0, REGISTER(SR) & enabled);
}

static bool is_within_burst(const Adc *adc) {
    return adc->is_started[REGULAR] && (adc->plan.burst ? adc->rank % adc->plan.burst : adc->rank);
}

// A result that has its own flag or request is given time to be read, so that a slow reader loses none.
static void alarm(Peripheral *self, uint32_t group) {
    Adc *adc = self->state;
    adc->has_alarm[group] = false;
    if (group == INJECTED) convert_injected(self);
    else convert_regular(self);
    if (group == REGULAR && is_within_burst(adc) && !adc->plan.flags_each && !adc->plan.uses_dma)
        convert_after(self, REGULAR, CONVERSION_TIME);
    update(self);
}

static void start(Peripheral *self, uint32_t group, bool is_at_once) {
    Adc *adc = self->state;
    if (group == REGULAR) {
        if (!adc->plan.burst) adc->rank = 0;
        adc->requests = false;
    }
    if (has_sr(adc)) REGISTER(SR) |= group == REGULAR ? SR_STRT : SR_JSTRT;
    if (self->settings[KEY_COMMON] && field(bus_setting(self, self->settings[KEY_COMMON]), 0, 5))
        left_out(self, "runs several ADCs as one");
    if (leads_partner(self) && field(REGISTER(CR1), 16, 4) > F1_LAST_SIMULTANEOUS)
        left_out(self, "lets two ADCs take turns");
    adc->is_started[group] = true;
    convert_after(self, group, is_at_once ? CONVERSION_TIME : REPEAT_TIME);
}

static void stop(Peripheral *self, uint32_t group) {
    Adc *adc = self->state;
    adc->is_started[group] = adc->has_alarm[group] = false;
    if (group == REGULAR) adc->rank = adc->requests = 0;
    alarm_at(self, group, NEVER);
}

static void input_changed(Peripheral *self) {
    const Adc *adc = self->state;
    for (uint32_t group = REGULAR; group < GROUPS; group++)
        if (adc->is_started[group] && !adc->has_alarm[group]) convert_after(self, group, REPEAT_TIME);
}

// The registers.

static bool read(Peripheral *self, Transfer *transfer) {
    Adc *adc = self->state;
    const Layout *layout = layout_of(adc);
    const uint32_t offset = transfer->offset;
    transfer->value = REGISTER(offset);
    if (offset == CR && !has_sr(adc))
        transfer->value |=
            (adc->is_started[REGULAR] ? ADSTART : 0) | (adc->is_started[INJECTED] ? JADSTART : 0);
    if ((offset == SR || offset == CR) && (adc->has_alarm[REGULAR] || adc->has_alarm[INJECTED]))
        clock_awaited(self);
    if (offset == layout->data) {
        const bool was_unread = adc->is_unread, was_requested = adc->requests;
        REGISTER(SR) &= ~layout->converted;
        adc->is_unread = adc->requests = false;
        if (!was_requested) outside_read(self, offset);
        // DMA gets the rest of a sequence at once, which saves an alarm for each channel.
        if (was_requested && is_within_burst(adc)) convert_regular(self);
        else if (was_unread && is_within_burst(adc)) convert_after(self, REGULAR, CONVERSION_TIME);
        if (!adc->is_started[REGULAR] && was_requested) {
            adc->has_alarm[REGULAR] = false;
            alarm_at(self, REGULAR, NEVER);
        }
    } else if (!has_sr(adc) && offset - layout->injected_data < 16) {
        REGISTER(SR) &= ~(uint32_t)JEOC;
    }
    update(self);
    return true;
}

static void write_cr2(Peripheral *self, uint32_t before) {
    Adc *adc = self->state;
    const uint32_t cr2 = REGISTER(CR2);
    const uint32_t starts[GROUPS] = {1u << (adc->family == F1 ? 22 : 30),
                                     1u << (adc->family == F1 ? 21 : 22)};
    REGISTER(CR2) &= ~(CALIBRATE | starts[REGULAR] | starts[INJECTED]);
    for (uint32_t group = REGULAR; group < GROUPS; group++) {
        // The F1 also starts when ADON is written again and nothing else changes.
        const bool is_repeated = adc->family == F1 && group == REGULAR && cr2 == before;
        const bool is_triggered = adc->plan.groups[group].is_triggered;
        if (!(cr2 & ADON)) stop(self, group);
        else if (cr2 & starts[group] || (is_repeated && !adc->is_started[group])) start(self, group, true);
        else if (is_triggered && !adc->is_started[group]) start(self, group, false);
    }
}

// A 0 written to a command has no effect. All but the starts are done at once.
static void write_cr(Peripheral *self, uint32_t before) {
    Adc *adc = self->state;
    const uint32_t cr = REGISTER(CR);
    const bool is_on = (cr | before) & ADEN && !(cr & ADDIS);
    REGISTER(CR) = (cr & POWER) | (is_on ? ADEN : 0);
    if (is_on && cr & ADEN && (!(before & ADEN) || !(cr & (ADSTART | JADSTART | ADSTP | JADSTP))))
        REGISTER(SR) |= ADRDY;
    if (cr >> 31 && adc->family != F0) REGISTER(CALFACT) = 0x40;
    if (cr >> 31 && adc->family == G0) REGISTER(SR) |= G0_EOCAL;
    for (uint32_t group = REGULAR; group < GROUPS; group++) {
        if (!is_on || cr & ADSTP << group) stop(self, group);
        else if (cr & ADSTART << group && !adc->is_started[group])
            start(self, group, !adc->plan.groups[group].is_triggered);
    }
}

static void make_plan(Adc *adc) {
    adc->plan = (Plan){0};
    if (has_sr(adc)) plan_with_sr(adc);
    else plan_with_isr(adc);
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Adc *adc = self->state;
    const uint32_t offset = transfer->offset, value = transfer->value, before = REGISTER(offset);
    if (offset == SR) {
        REGISTER(SR) &= has_sr(adc) ? value | ~transfer->lanes : ~value;
    } else {
        REGISTER(offset) = merged(before, transfer);
        make_plan(adc);
    }
    if (offset == CR && has_sr(adc)) write_cr2(self, before);
    if (offset == CR && !has_sr(adc)) write_cr(self, before);
    if (adc->family == G0 && (offset == CHSELR || offset == CFGR)) REGISTER(SR) |= G0_CCRDY;
    if (offset == IER && value & (has_sr(adc) ? AWDIE : AWD)) left_out(self, "uses an ADC's analog watchdog");
    if (adc->family >= F3 &&
        ((offset >= OFR1 && offset <= OFR4 && value >> 31) || (offset == DIFSEL && value)))
        left_out(self, "uses an ADC's offsets or differential inputs");
    update(self);
    return true;
}

static bool requests_dma(Peripheral *self, uint32_t offset, bool is_write) {
    const Adc *adc = self->state;
    return !is_write && offset == layout_of(adc)->data && adc->requests;
}

static void reset_as(Peripheral *self, Family family) {
    Adc *adc = self->state;
    adc->family = family;
    if (family >= F3) REGISTER(CR) = 1 << 29;  // its regulator is off
    make_plan(adc);
}

#define RESET(name, family)                                \
    static void name(Peripheral *self, ResetCause cause) { \
        (void)cause;                                       \
        reset_as(self, family);                            \
    }
RESET(reset_f1, F1)
RESET(reset_f4, F4)
RESET(reset_f0, F0)
RESET(reset_g0, G0)
RESET(reset_f3, F3)
RESET(reset_g4, G4)

// `reference` and `temperature` are the readings of those channels. `common` is the address of the CCR that
// several ADCs share, and `partner` is that of the F1's ADC2.
#define EVERY_FAMILY                                                                              \
    .keys = {{"reference_channel", NO_CHANNEL, 0, NO_CHANNEL},                                    \
             {"reference", 1502, 0, FULL_SCALE},                                                  \
             {"temperature_channel", NO_CHANNEL, 0, NO_CHANNEL},                                  \
             {"temperature", 943, 0, FULL_SCALE},                                                 \
             {"common", 0, 0, UINT32_MAX},                                                        \
             {"partner", 0, 0, UINT32_MAX}},                                                      \
    .outputs = 1, .state_size = sizeof(Adc), .connector = CONNECTOR_CHANNELS, .inputs = CHANNELS, \
    .read = read, .write = write, .alarm = alarm, .input_changed = input_changed,                 \
    .requests_dma = requests_dma

const Model stm32_adc_f1 = {.type = "stm32-adc-f1", .size = SR_SIZE, .reset = reset_f1, EVERY_FAMILY};
const Model stm32_adc_f4 = {.type = "stm32-adc-f4", .size = SR_SIZE, .reset = reset_f4, EVERY_FAMILY};
const Model stm32_adc_f0 = {.type = "stm32-adc-f0", .size = ISR_SIZE, .reset = reset_f0, EVERY_FAMILY};
const Model stm32_adc_g0 = {.type = "stm32-adc-g0", .size = ISR_SIZE, .reset = reset_g0, EVERY_FAMILY};
const Model stm32_adc_f3 = {.type = "stm32-adc-f3", .size = ISR_SIZE, .reset = reset_f3, EVERY_FAMILY};
const Model stm32_adc_g4 = {.type = "stm32-adc-g4", .size = ISR_SIZE, .reset = reset_g4, EVERY_FAMILY};
