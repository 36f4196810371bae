// Nordic's converters: "ADC" in the nRF51 Series Reference Manual, and "SAADC" and "TEMP" in the nRF52840
// Product Specification. A channel is an analog input's number. One that no test has set reads half of the
// range, the supply reads five sixths of it, and the chip is at 25 °C. A conversion takes 20 µs.
//
// Left out: gains and references, the negative input, and the SAADC's limits. Oversampling gives its result
// at the first sample, and continuous sampling gives one each 0.5 ms.
#include "nordic.h"

enum { CHANNELS = 8, HALF = 2048, SUPPLY = 3413, MICROSECONDS_TO_CONVERT = 20, MICROSECONDS_IN_A_ROW = 500 };
enum {
    START = 0x00,
    STOP = 0x04,
    END = 0x100,
    BUSY = 0x400,
    CONFIG = 0x504,
    RESULT = 0x508
};  // ADC and TEMP
enum { QUARTER_DEGREES = 100 };

typedef struct {
    Block block;
    bool is_busy;
} Converter;

static uint32_t reading(const Peripheral *self, uint32_t input, uint32_t bits) {
    uint32_t value = input < CHANNELS ? HALF : SUPPLY;
    if (input < CHANNELS) outside_input(self, input, &value);
    return value << bits >> 12;
}

static bool read(Peripheral *self, Transfer *transfer) {
    Converter *converter = self->state;
    if (transfer->offset == RESULT) outside_read(self, RESULT);
    if (transfer->offset != BUSY) return block_read(self, &converter->block, transfer, converter->is_busy);
    transfer->value = converter->is_busy;
    if (converter->is_busy) clock_awaited(self);
    return true;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Converter *converter = self->state;
    if (triggers_task(transfer) && transfer->offset <= STOP) {
        converter->is_busy = transfer->offset == START;
        if (converter->is_busy) alarm_after(self, 0, MICROSECONDS_TO_CONVERT, MICROSECONDS);
        else alarm_at(self, 0, NEVER);
    }
    return block_write(self, &converter->block, transfer);
}

static void finish(Peripheral *self, uint32_t result) {
    Converter *converter = self->state;
    SETTING(&converter->block, RESULT) = result;
    converter->is_busy = false;
    raise_event(self, &converter->block, END);
}

static void convert(Peripheral *self, uint32_t slot) {
    (void)slot;
    enum { FIRST_OF_SUPPLY = 5 };  // INPSEL
    const uint32_t config = SETTING(&((Converter *)self->state)->block, CONFIG);
    const uint32_t pins = (config >> 2 & 7) < FIRST_OF_SUPPLY ? config >> 8 & 0xff : 0;
    finish(self, reading(self, (uint32_t)__builtin_ctz(pins | 1 << CHANNELS), 8 + (config & 3)));
}

static void measure_temperature(Peripheral *self, uint32_t slot) {
    (void)slot;
    finish(self, QUARTER_DEGREES);
}

#define CONVERTER \
    .size = BLOCK_SIZE, .outputs = 1, .state_size = sizeof(Converter), .read = read, .write = write
#define HAS_CHANNELS .connector = CONNECTOR_CHANNELS, .inputs = CHANNELS

const Model nrf_adc = {.type = "nrf-adc", CONVERTER, HAS_CHANNELS, .alarm = convert};
const Model nrf_temperature = {.type = "nrf-temp", CONVERTER, .alarm = measure_temperature};

enum { SAMPLE = 0x04, SAADC_STOP = 0x08, CALIBRATEOFFSET = 0x0c };
enum {
    STARTED = 0x100,
    SAADC_END = 0x104,
    DONE = 0x108,
    RESULTDONE = 0x10c,
    CALIBRATEDONE = 0x110,
    STOPPED = 0x114
};
enum {
    PSELP = 0x510,
    CHANNEL_SIZE = 0x10,
    RESOLUTION = 0x5f0,
    SAMPLERATE = 0x5f8,
    PTR = 0x62c,
    AMOUNT = 0x634
};
enum { BY_TIMER = 1 << 12, LARGEST_COUNT = 0x7fff };
enum { SAMPLE_ALARM, CALIBRATION_ALARM };

typedef struct {
    Converter converter;
    Buffer buffer;  // it counts results
    uint32_t pointer, most, amount;
    bool is_continuous;
} Saadc;

static void close_results(Peripheral *self) {
    Saadc *saadc = self->state;
    saadc->amount = saadc->buffer.done;
    saadc->buffer.is_active = false;
    raise_event(self, &saadc->converter.block, SAADC_END);
}

static void sample(Peripheral *self) {
    Saadc *saadc = self->state;
    Block *block = &saadc->converter.block;
    Buffer *buffer = &saadc->buffer;
    for (uint32_t channel = 0; channel < CHANNELS && buffer->done < buffer->size; channel++) {
        const uint32_t input = SETTING(block, PSELP + channel * CHANNEL_SIZE) & 0x1f;
        if (!input || !buffer->is_active) continue;
        const uint32_t value = reading(self, input - 1, 8 + 2 * (SETTING(block, RESOLUTION) & 3));
        const uint32_t address = buffer->address + 2 * buffer->done++;
        dma_write(self, address, (uint8_t)value);
        dma_write(self, address + 1, (uint8_t)(value >> 8));
    }
    raise_event(self, block, DONE);
    raise_event(self, block, RESULTDONE);
    if (buffer->is_active && buffer->done == buffer->size) close_results(self);
    if (saadc->is_continuous) alarm_after(self, SAMPLE_ALARM, MICROSECONDS_IN_A_ROW, MICROSECONDS);
}

static void finish_saadc(Peripheral *self, uint32_t slot) {
    Saadc *saadc = self->state;
    saadc->converter.is_busy = false;
    if (slot == SAMPLE_ALARM) sample(self);
    else raise_event(self, &saadc->converter.block, CALIBRATEDONE);
}

static void run_saadc_task(Peripheral *self, uint32_t task) {
    Saadc *saadc = self->state;
    Block *block = &saadc->converter.block;
    if (task == START) {
        saadc->buffer = (Buffer){saadc->pointer, saadc->most, 0, true};
        raise_event(self, block, STARTED);
    } else if (task == SAMPLE || task == CALIBRATEOFFSET) {
        saadc->converter.is_busy = true;
        saadc->is_continuous = task == SAMPLE && SETTING(block, SAMPLERATE) & BY_TIMER;
        alarm_after(self, task == SAMPLE ? SAMPLE_ALARM : CALIBRATION_ALARM, MICROSECONDS_TO_CONVERT,
                    MICROSECONDS);
    } else if (task == SAADC_STOP) {
        saadc->converter.is_busy = false;
        alarm_at(self, SAMPLE_ALARM, NEVER);
        if (saadc->buffer.is_active) close_results(self);
        raise_event(self, block, STOPPED);
    }
}

static uint32_t *buffer_register(Saadc *saadc, uint32_t offset) {
    if (offset == PTR) return &saadc->pointer;
    if (offset == PTR + 4) return &saadc->most;
    return offset == AMOUNT ? &saadc->amount : NULL;
}

static bool read_saadc(Peripheral *self, Transfer *transfer) {
    const uint32_t *found = buffer_register(self->state, transfer->offset);
    if (found) transfer->value = *found;
    return found || read(self, transfer);
}

static bool write_saadc(Peripheral *self, const Transfer *transfer) {
    Saadc *saadc = self->state;
    uint32_t *found = buffer_register(saadc, transfer->offset);
    if (found) *found = merged(*found, transfer);
    saadc->most &= LARGEST_COUNT;
    if (triggers_task(transfer)) run_saadc_task(self, transfer->offset);
    return found || block_write(self, &saadc->converter.block, transfer);
}

static void reset_saadc(Peripheral *self, ResetCause cause) {
    (void)cause;
    SETTING(&((Saadc *)self->state)->converter.block, RESOLUTION) = 1;  // 10 bits
}

const Model nrf_saadc = {
    .type = "nrf-saadc",
    .size = BLOCK_SIZE,
    .outputs = 1,
    .state_size = sizeof(Saadc),
    HAS_CHANNELS,
    .reset = reset_saadc,
    .read = read_saadc,
    .write = write_saadc,
    .alarm = finish_saadc,
};
