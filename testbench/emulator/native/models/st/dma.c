// ST's DMA controllers. With streams: RM0090 (STM32F4), section 10. With channels: RM0444 (STM32G0), section
// 10.
//
// There is no table of routes: a channel serves the peripheral whose register it has the address of, whenever
// that one asks. So a wrong request number passes.
//
// Left out: the time that a transfer takes, so one from memory to memory ends at once; priorities; the FIFO
// and its errors; and memory that DMA cannot reach, such as the F4's CCM.
#include "model.h"

enum { CHANNELS = 8, ENABLE = 1 };
enum { COMPLETE = 1, HALF = 2, FAILED = 4 };  // flags, in the order of a channel's enable bits
enum { CONTROL, COUNT, PERIPHERAL, MEMORY, SECOND_MEMORY, FIFO_CONTROL, REGISTERS };

// Bits of the control register.
enum { STREAM_TO_PERIPHERAL = 1 << 6, STREAM_COPY = 1 << 7, STREAM_CIRCULAR = 1 << 8 };
enum { DOUBLE_BUFFER = 1 << 18, SECOND_TARGET = 1 << 19 };
enum { CHANNEL_TO_PERIPHERAL = 1 << 4, CHANNEL_CIRCULAR = 1 << 5, CHANNEL_COPY = 1 << 14 };
enum {
    STREAM_INCREMENT_SHIFT = 9,
    CHANNEL_INCREMENT_SHIFT = 6
};  // of PINC, which MINC, PSIZE and MSIZE follow

enum { FIRST_STREAM = 0x10, STREAM_SIZE = 0x18, FIRST_CHANNEL = 0x08, CHANNEL_SIZE = 0x14 };
enum { STREAM_CLEAR = 0x08, CHANNEL_CLEAR = 0x04, EMPTY_FIFO = 0x21 };

typedef struct {
    uint32_t registers[REGISTERS];
    uint32_t reload, done;  // the count that was written, and the items that have been moved since
    uint32_t flags;
} Channel;

typedef struct {
    Channel channels[CHANNELS];
    bool has_streams;
} Dma;

// What a control register of either kind says.
typedef struct {
    bool to_peripheral, is_copy, is_circular;
    uint32_t peripheral_size, memory_size, peripheral_step, memory_step;  // in bytes
} Mode;

static Mode mode_of(const Dma *dma, uint32_t control) {
    const uint32_t fields = control >> (dma->has_streams ? STREAM_INCREMENT_SHIFT : CHANNEL_INCREMENT_SHIFT);
    Mode mode = {
        .to_peripheral = control & (dma->has_streams ? STREAM_TO_PERIPHERAL : CHANNEL_TO_PERIPHERAL),
        .is_copy = control & (dma->has_streams ? STREAM_COPY : CHANNEL_COPY),
        .is_circular = control & (dma->has_streams ? STREAM_CIRCULAR | DOUBLE_BUFFER : CHANNEL_CIRCULAR),
        .peripheral_size = 1u << earlier(fields >> 2 & 3, 2),
        .memory_size = 1u << earlier(fields >> 4 & 3, 2),
    };
    // A stream packs items into words of memory, which comes to the same. A channel cuts or widens each.
    if (dma->has_streams) mode.memory_size = mode.peripheral_size;
    mode.is_circular &= !mode.is_copy;
    mode.peripheral_step = fields & 1 ? mode.peripheral_size : 0;
    mode.memory_step = fields & 2 ? mode.memory_size : 0;
    return mode;
}

static void update_interrupt(Peripheral *self, uint32_t index) {
    const Dma *dma = self->state;
    const Channel *channel = &dma->channels[index];
    const uint32_t control = channel->registers[CONTROL];
    // A stream has them in the opposite order.
    const uint32_t enabled = !dma->has_streams
                                 ? control >> 1
                                 : (control >> 4 & COMPLETE) | (control >> 2 & HALF) | (control & FAILED);
    output_set(self, index, channel->flags & enabled & (COMPLETE | HALF | FAILED));
}

static bool move_item(Peripheral *self, const Channel *channel, const Mode *mode) {
    const Dma *dma = self->state;
    const bool is_second = dma->has_streams && channel->registers[CONTROL] & SECOND_TARGET;
    const uint32_t peripheral =
        (channel->registers[PERIPHERAL] & -mode->peripheral_size) + channel->done * mode->peripheral_step;
    const uint32_t memory = (channel->registers[is_second ? SECOND_MEMORY : MEMORY] & -mode->memory_size) +
                            channel->done * mode->memory_step;
    uint32_t item;
    if (mode->to_peripheral)
        return bus_read(self, memory, mode->memory_size, &item) &&
               bus_write(self, peripheral, mode->peripheral_size, item);
    return bus_read(self, peripheral, mode->peripheral_size, &item) &&
           bus_write(self, memory, mode->memory_size, item);
}

static void finish_block(const Dma *dma, Channel *channel, const Mode *mode) {
    uint32_t *control = &channel->registers[CONTROL];
    channel->flags |= COMPLETE;
    if (mode->is_circular) {
        channel->registers[COUNT] = channel->reload;
        channel->done = 0;
        if (dma->has_streams && *control & DOUBLE_BUFFER) *control ^= SECOND_TARGET;
    } else if (dma->has_streams) {
        *control &= ~(uint32_t)ENABLE;
    }
}

// At most one block, so that a peripheral which asks without end cannot keep us here.
static void serve(Peripheral *self, uint32_t index) {
    Dma *dma = self->state;
    Channel *channel = &dma->channels[index];
    uint32_t *registers = channel->registers;
    const Mode mode = mode_of(dma, registers[CONTROL]);
    for (uint32_t left = channel->reload; left && registers[COUNT] && registers[CONTROL] & ENABLE; left--) {
        const DmaRequest request =
            mode.is_copy ? DMA_REQUESTED : bus_dma_request(self, registers[PERIPHERAL], mode.to_peripheral);
        if (request == DMA_NOT_MODELLED)
            left_out(self, "uses DMA for a peripheral that never asks for it here");
        if (request != DMA_REQUESTED) break;
        if (!move_item(self, channel, &mode)) {
            channel->flags |= FAILED;
            registers[CONTROL] &= ~(uint32_t)ENABLE;
            break;
        }
        channel->done++;
        if (--registers[COUNT] == channel->reload / 2) channel->flags |= HALF;
        if (!registers[COUNT]) finish_block(dma, channel, &mode);
    }
    update_interrupt(self, index);
}

static void hear(Peripheral *self, Signal signal, uint32_t value) {
    (void)value;
    const Dma *dma = self->state;
    for (uint32_t index = 0; signal == SIGNAL_DMA_REQUEST && index < CHANNELS; index++)
        if (dma->channels[index].registers[CONTROL] & ENABLE) serve(self, index);
}

// Some of a channel's flags, at their places in a status or a clear register.
static uint32_t flag_bits(const Dma *dma, uint32_t index, uint32_t flags) {
    static const uint8_t stream_shifts[] = {0, 6, 16, 22};
    if (!dma->has_streams) return flags << (4 * index + 1);
    const uint32_t reversed = (flags & COMPLETE) << 2 | (flags & HALF) | (flags & FAILED) >> 2;
    return reversed << (stream_shifts[index % 4] + 3);
}

// A channel also has one flag that stands for any.
static uint32_t global_bit(const Dma *dma, uint32_t index) {
    return dma->has_streams ? 0 : 1u << 4 * index;
}

// Four streams share a status register, while all channels share one.
static bool is_in_register(const Dma *dma, uint32_t index, uint32_t offset) {
    return !dma->has_streams || index / 4 == offset / 4 % 2;
}

static uint32_t read_flags(const Dma *dma, uint32_t offset) {
    uint32_t bits = 0;
    for (uint32_t index = 0; index < CHANNELS; index++)
        if (dma->channels[index].flags && is_in_register(dma, index, offset))
            bits |= flag_bits(dma, index, dma->channels[index].flags) | global_bit(dma, index);
    return bits;
}

static void clear_flags(Peripheral *self, const Transfer *transfer) {
    Dma *dma = self->state;
    for (uint32_t index = 0; index < CHANNELS; index++) {
        if (!dma->channels[index].flags || !is_in_register(dma, index, transfer->offset)) continue;
        for (uint32_t flag = COMPLETE; flag <= FAILED; flag *= 2)
            if (transfer->value & (flag_bits(dma, index, flag) | global_bit(dma, index)))
                dma->channels[index].flags &= ~flag;
        update_interrupt(self, index);
    }
}

// False for the flags, which come before the first channel.
static bool locate(const Dma *dma, uint32_t offset, uint32_t *index, uint32_t *number) {
    const uint32_t first = dma->has_streams ? FIRST_STREAM : FIRST_CHANNEL;
    const uint32_t size = dma->has_streams ? STREAM_SIZE : CHANNEL_SIZE;
    *index = (offset - first) / size;
    *number = (offset - first) % size / 4;
    return offset >= first;
}

static bool is_clear_register(const Dma *dma, uint32_t offset) {
    return offset >= (dma->has_streams ? STREAM_CLEAR : CHANNEL_CLEAR);
}

static bool read(Peripheral *self, Transfer *transfer) {
    const Dma *dma = self->state;
    uint32_t index, number;
    if (locate(dma, transfer->offset, &index, &number))
        transfer->value = dma->channels[index].registers[number];
    else if (!is_clear_register(dma, transfer->offset)) transfer->value = read_flags(dma, transfer->offset);
    return true;
}

static void write_control(Peripheral *self, uint32_t index, uint32_t control) {
    Dma *dma = self->state;
    Channel *channel = &dma->channels[index];
    const bool was_enabled = channel->registers[CONTROL] & ENABLE;
    channel->registers[CONTROL] = control;
    if (control & ENABLE && !was_enabled) {
        if (dma->has_streams && !channel->registers[COUNT]) channel->registers[COUNT] = channel->reload;
        channel->done = 0;
        signal_send(self, SIGNAL_DMA_REQUEST, 0);
    } else if (dma->has_streams && was_enabled && !(control & ENABLE)) {
        channel->flags |= COMPLETE;
    }
    update_interrupt(self, index);
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Dma *dma = self->state;
    uint32_t index, number;
    if (!locate(dma, transfer->offset, &index, &number)) {
        if (is_clear_register(dma, transfer->offset)) clear_flags(self, transfer);
        return true;
    }
    Channel *channel = &dma->channels[index];
    const uint32_t value = merged(channel->registers[number], transfer);
    if (number == CONTROL) write_control(self, index, value);
    else if (number != COUNT) channel->registers[number] = value;
    else if (!(channel->registers[CONTROL] & ENABLE))
        channel->registers[COUNT] = channel->reload = value & 0xffff;
    return true;
}

static void reset_streams(Peripheral *self, ResetCause cause) {
    (void)cause;
    Dma *dma = self->state;
    dma->has_streams = true;
    for (uint32_t index = 0; index < CHANNELS; index++)
        dma->channels[index].registers[FIFO_CONTROL] = EMPTY_FIFO;
}

const Model stm32_dma_streams = {
    .type = "stm32-dma-streams",
    .size = FIRST_STREAM + CHANNELS * STREAM_SIZE,
    .outputs = CHANNELS,
    .state_size = sizeof(Dma),
    .reset = reset_streams,
    .read = read,
    .write = write,
    .hear = hear,
};

const Model stm32_dma_channels = {
    .type = "stm32-dma-channels",
    .size = FIRST_CHANNEL + CHANNELS * CHANNEL_SIZE,
    .outputs = CHANNELS,
    .state_size = sizeof(Dma),
    .read = read,
    .write = write,
    .hear = hear,
};
