// The DMA controller, with rings and chains: RP2040 Datasheet, section 2.5.
//
// Left out: priorities, and the time that a transfer takes, so one that nothing paces ends at once. The
// checksum, the pacing timers, and requests from anything but a UART get no verdict.
#include "model.h"

enum { CHANNELS = 12, CHANNEL_SIZE = 0x40, ALL_CHANNELS = 0xfff };
enum { INTR = 0x400, INTE0 = 0x404, INTF0 = 0x408, LINE_STRIDE = 0x10, INTS1 = 0x41c };
enum { MULTI_CHAN_TRIGGER = 0x430, SNIFF_CTRL = 0x434, FIFO_LEVELS = 0x440, CHAN_ABORT = 0x444 };
enum { N_CHANNELS = 0x448, DEBUG = 0x800, DEBUG_TCR = 4, SIZE = DEBUG + CHANNELS * CHANNEL_SIZE };
enum { EN = 1, INCR_READ = 1 << 4, INCR_WRITE = 1 << 5, RING_WRITES = 1 << 10, IRQ_QUIET = 1 << 21 };
enum { BSWAP = 1 << 22, SNIFF_EN = 1 << 23, BUSY = 1 << 24, WRITE_ERROR = 1 << 29, READ_ERROR = 1 << 30 };
enum { SIZE_SHIFT = 2, RING_SHIFT = 6, CHAIN_SHIFT = 11, REQUEST_SHIFT = 15, CONTROL_BITS = 0xffffff };
enum { UART0_TX = 20, UART1_RX = 23, UNPACED = 0x3f };
enum { BURST = 64 };  // transfers, after which the other channels get a turn
enum { KEY_UART0, KEY_UART1 };
#define ANY_ERROR (1u << 31)

// A channel shows its four registers in four orders. A write to the last of each starts it.
typedef enum { READ_ADDR, WRITE_ADDR, TRANS_COUNT, CTRL } Field;
static const Field FIELDS[CHANNEL_SIZE / 4] = {
    READ_ADDR, WRITE_ADDR,  TRANS_COUNT, CTRL,         //
    CTRL,      READ_ADDR,   WRITE_ADDR,  TRANS_COUNT,  //
    CTRL,      TRANS_COUNT, READ_ADDR,   WRITE_ADDR,   //
    CTRL,      WRITE_ADDR,  TRANS_COUNT, READ_ADDR,
};

typedef struct {
    uint32_t fields[4];  // TRANS_COUNT is what each start reloads
    uint32_t left, errors;
} Channel;

typedef struct {
    Channel channels[CHANNELS];
    uint32_t busy, raised, enabled[2], forced[2];
} Dma;

static uint32_t interrupts(const Dma *dma, uint32_t line) {
    return (dma->raised & dma->enabled[line]) | dma->forced[line];
}

static void update(Peripheral *self) {
    for (uint32_t line = 0; line < 2; line++) output_set(self, line, interrupts(self->state, line));
}

static void trigger(Peripheral *self, uint32_t index) {
    Dma *dma = self->state;
    Channel *channel = &dma->channels[index];
    if (!(channel->fields[CTRL] & EN) || dma->busy >> index & 1) return;
    channel->left = channel->fields[TRANS_COUNT];
    dma->busy |= 1u << index;
    signal_send(self, SIGNAL_DMA_REQUEST, 0);
}

static bool is_requested(Peripheral *self, uint32_t control) {
    const uint32_t request = control >> REQUEST_SHIFT & 0x3f;
    if (control & SNIFF_EN && bus_setting(self, self->start + SNIFF_CTRL) & EN) {
        unsupported(self, "has DMA compute a checksum");
        return false;
    }
    if (request == UNPACED) return true;
    if (request >= UART0_TX && request <= UART1_RX) {
        const uint32_t uart = self->settings[KEY_UART0 + (request - UART0_TX) / 2];
        return bus_dma_request(self, uart, request % 2 == 0) == DMA_REQUESTED;
    }
    unsupported(self, "paces DMA by something other than a UART");
    return false;
}

static uint32_t advanced(uint32_t address, uint32_t size, uint32_t ring_bits) {
    const uint32_t changing = ring_bits ? (1u << ring_bits) - 1 : UINT32_MAX;
    return (address & ~changing) | ((address + size) & changing);
}

// The channel's registers move on before the write, which may be to one of them.
static void transfer_one(Peripheral *self, Channel *channel) {
    const uint32_t control = channel->fields[CTRL], ring = control >> RING_SHIFT & 15;
    const uint32_t size = 1u << earlier(control >> SIZE_SHIFT & 3, 2);
    const uint32_t from = channel->fields[READ_ADDR], to = channel->fields[WRITE_ADDR];
    uint32_t value;
    if (!bus_read(self, from & -size, size, &value)) {
        channel->errors |= READ_ERROR;
        return;
    }
    if (control & INCR_READ)
        channel->fields[READ_ADDR] = advanced(from, size, control & RING_WRITES ? 0 : ring);
    if (control & INCR_WRITE)
        channel->fields[WRITE_ADDR] = advanced(to, size, control & RING_WRITES ? ring : 0);
    channel->left--;
    if (control & BSWAP) value = __builtin_bswap32(value) >> (32 - 8 * size);
    if (!bus_write(self, to & -size, size, value)) channel->errors |= WRITE_ERROR;
}

static void serve(Peripheral *self, uint32_t index) {
    Dma *dma = self->state;
    Channel *channel = &dma->channels[index];
    for (uint32_t done = 0; channel->left && !channel->errors; done++) {
        if (!(channel->fields[CTRL] & EN) || !is_requested(self, channel->fields[CTRL])) return;
        if (done == BURST) {
            signal_send(self, SIGNAL_DMA_REQUEST, 0);
            return;
        }
        transfer_one(self, channel);
    }
    const uint32_t control = channel->fields[CTRL], next = control >> CHAIN_SHIFT & 15;
    dma->busy &= ~(1u << index);
    if (channel->errors || !(control & IRQ_QUIET)) dma->raised |= 1u << index;
    if (!channel->errors && next != index && next < CHANNELS) trigger(self, next);
    update(self);
}

static void hear(Peripheral *self, Signal signal, uint32_t value) {
    (void)value;
    const Dma *dma = self->state;
    if (signal != SIGNAL_DMA_REQUEST) return;
    for (uint32_t index = 0; dma->busy >> index; index++)
        if (dma->busy >> index & 1) serve(self, index);
}

static uint32_t read_channel(Peripheral *self, uint32_t index, Field field) {
    const Dma *dma = self->state;
    const Channel *channel = &dma->channels[index];
    if (field != CTRL) return field == TRANS_COUNT ? channel->left : channel->fields[field];
    const bool is_busy = dma->busy >> index & 1;
    return channel->fields[CTRL] | (is_busy ? BUSY : 0) | (channel->errors ? channel->errors | ANY_ERROR : 0);
}

static bool read(Peripheral *self, Transfer *transfer) {
    const Dma *dma = self->state;
    const uint32_t offset = transfer->offset, line = offset / LINE_STRIDE % 2;
    if (offset < CHANNELS * CHANNEL_SIZE) {
        transfer->value = read_channel(self, offset / CHANNEL_SIZE, FIELDS[offset % CHANNEL_SIZE / 4]);
    } else if (offset >= INTR && offset <= INTS1) {
        const uint32_t values[] = {dma->raised, dma->enabled[line], dma->forced[line], interrupts(dma, line)};
        transfer->value = values[offset % LINE_STRIDE / 4];
    } else if (offset >= DEBUG && offset % CHANNEL_SIZE == DEBUG_TCR) {
        transfer->value = dma->channels[(offset - DEBUG) / CHANNEL_SIZE].fields[TRANS_COUNT];
    } else if (offset == N_CHANNELS) {
        transfer->value = CHANNELS;
    } else {
        return offset == MULTI_CHAN_TRIGGER || offset == FIFO_LEVELS || offset == CHAN_ABORT;
    }
    return true;
}

// A 0 starts nothing. It ends a chain of control blocks, for which a quiet channel interrupts.
static void write_channel(Peripheral *self, const Transfer *transfer) {
    Dma *dma = self->state;
    const uint32_t index = transfer->offset / CHANNEL_SIZE, place = transfer->offset % CHANNEL_SIZE / 4;
    Channel *channel = &dma->channels[index];
    const bool was_quiet = channel->fields[CTRL] & IRQ_QUIET;
    const uint32_t value = merged(channel->fields[FIELDS[place]], transfer);
    channel->fields[FIELDS[place]] = FIELDS[place] == CTRL ? value & CONTROL_BITS : value;
    if (FIELDS[place] == CTRL) {
        channel->errors &= ~transfer->value;
        signal_send(self, SIGNAL_DMA_REQUEST, 0);  // it may have been paused
    }
    if (place % 4 != 3) return;
    if (value) trigger(self, index);
    else if (was_quiet) dma->raised |= 1u << index;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Dma *dma = self->state;
    const uint32_t offset = transfer->offset, line = offset / LINE_STRIDE % 2;
    if (offset < CHANNELS * CHANNEL_SIZE) {
        write_channel(self, transfer);
    } else if (offset >= INTR && offset <= INTS1) {
        const uint32_t first = offset - line * LINE_STRIDE;
        if (first == INTE0) dma->enabled[line] = merged(dma->enabled[line], transfer) & ALL_CHANNELS;
        else if (first == INTF0) dma->forced[line] = merged(dma->forced[line], transfer) & ALL_CHANNELS;
        else dma->raised &= ~transfer->value;
    } else if (offset == MULTI_CHAN_TRIGGER) {
        for (uint32_t index = 0; index < CHANNELS; index++)
            if (transfer->value >> index & 1) trigger(self, index);
    } else if (offset == CHAN_ABORT) {
        dma->busy &= ~transfer->value;
        for (uint32_t index = 0; index < CHANNELS; index++)
            if (transfer->value >> index & 1) dma->channels[index].left = 0;
    } else {
        return false;
    }
    update(self);
    return true;
}

const Model rp2040_dma = {
    .type = "rp2040-dma",
    .keys = {{"uart0", 0, 1, UINT32_MAX}, {"uart1", 0, 1, UINT32_MAX}},
    .size = SIZE,
    .outputs = 2,
    .state_size = sizeof(Dma),
    .read = read,
    .write = write,
    .hear = hear,
};
