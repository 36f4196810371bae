// Nordic's masters of I2C and SPI, which share their registers: "TWI", "TWIM", "SPI" and "SPIM" in the
// nRF52840 Product Specification. ENABLE chooses among them. On I2C nobody acknowledges unless a test has put
// a device there, and a byte takes the time that it would at 400 kHz. On SPI every byte reads 0xff, and takes
// 1 µs.
//
// Left out: being a slave, EasyDMA's lists, and suspending the SPIM.
#include "nordic.h"

enum { STARTRX = 0x00, STARTTX = 0x08, START = 0x10, STOP = 0x14, SUSPEND = 0x1c, RESUME = 0x20 };
enum { STOPPED = 0x104, READY = 0x108, ENDRX = 0x110, END = 0x118, TXDSENT = 0x11c, ENDTX = 0x120 };
enum { ERROR = 0x124, BB = 0x138, SUSPENDED = 0x148, RXSTARTED = 0x14c, STARTED = 0x14c, TXSTARTED = 0x150 };
enum { LASTRX = 0x15c, LASTTX = 0x160 };
enum {
    ERRORSRC = 0x4c4,
    PSEL = 0x508,
    RXD = 0x518,
    TXD = 0x51c,
    RXD_PTR = 0x534,
    TXD_PTR = 0x544,
    ADDRESS = 0x588
};
enum { AS_SPI = 1, AS_SPIS = 2, AS_TWI = 5, AS_TWIM = 6, AS_SPIM = 7, AS_TWIS = 9 };  // ENABLE
enum { ANACK = 2, DNACK = 4 };                                                        // ERRORSRC
// SHORTS. LASTTX and LASTRX each have three: to start the other direction, to suspend, and to stop.
enum { BB_SUSPEND = 1, BB_STOP = 2, LASTTX_SHIFT = 7, LASTRX_SHIFT = 10, END_START = 1 << 17 };
enum { TO_START = 1, TO_SUSPEND = 2, TO_STOP = 4 };
enum { I2C_BYTE_BITS = 9, I2C_HERTZ = 400000, IDLE_BUS = 0xff, PINS = 3 };

// HELD is a bus that is ours, on which nothing moves until a task.
typedef enum { FREE, HELD, SENDING, RECEIVING } Phase;

typedef struct {
    Block block;
    Buffer rx, tx;
    uint32_t errors;
    uint8_t phase, next_phase;  // the latter is FREE unless a start is due
    uint8_t unsent, unread;     // bytes in TXD and in RXD
    bool is_shifting, is_addressing, must_stop, must_suspend, is_suspended;
} Master;

static uint32_t mode(const Master *master) {
    return SETTING(&master->block, ENABLE);
}

static void announce(Peripheral *self, uint32_t event) {
    raise_event(self, &((Master *)self->state)->block, event);
}

static void shift(Peripheral *self, uint64_t ticks, uint32_t hertz) {
    ((Master *)self->state)->is_shifting = true;
    alarm_after(self, 0, ticks, hertz);
}

static void start_spim(Peripheral *self) {
    Master *master = self->state;
    master->rx = open_buffer(&master->block, RXD_PTR);
    master->tx = open_buffer(&master->block, TXD_PTR);
    announce(self, STARTED);
    shift(self, later(master->rx.size, master->tx.size), MICROSECONDS);
}

static void finish_spim(Peripheral *self) {
    Master *master = self->state;
    while (master->tx.done < master->tx.size) dma_read(self, master->tx.address + master->tx.done++);
    while (master->rx.done < master->rx.size)
        dma_write(self, master->rx.address + master->rx.done++, IDLE_BUS);
    close_buffer(&master->block, TXD_PTR, &master->tx);
    close_buffer(&master->block, RXD_PTR, &master->rx);
    announce(self, ENDTX);
    announce(self, ENDRX);
    announce(self, END);
    if (master->block.shorts & END_START) start_spim(self);
}

// The SPI has room for a second byte in each direction, which is announced when it reaches RXD.
static void finish_spi_byte(Peripheral *self) {
    Master *master = self->state;
    SETTING(&master->block, RXD) = IDLE_BUS;
    master->unsent--;
    if (!master->unread++) announce(self, READY);
}

static uint32_t call_device(Peripheral *self, I2cOperation operation, uint32_t argument) {
    uint32_t result;
    if (outside_call(self, operation, argument, &result)) return result;
    return operation == I2C_READ ? IDLE_BUS : false;
}

static void refused(Peripheral *self, uint32_t error) {
    Master *master = self->state;
    master->errors |= error;
    master->phase = HELD;
    master->next_phase = FREE;
    announce(self, ERROR);
}

static Buffer *buffer_of(Master *master) {
    return master->phase == SENDING ? &master->tx : &master->rx;
}

// The event comes as the last byte begins, and the tasks of its shorts take effect after that byte.
static void announce_last_byte(Peripheral *self) {
    Master *master = self->state;
    const bool sends = master->phase == SENDING;
    const uint32_t shorts = master->block.shorts >> (sends ? LASTTX_SHIFT : LASTRX_SHIFT);
    announce(self, sends ? LASTTX : LASTRX);
    if (shorts & TO_START) master->next_phase = sends ? RECEIVING : SENDING;
    master->must_suspend |= (shorts & TO_SUSPEND) != 0;
    master->must_stop |= (shorts & TO_STOP) != 0;
}

static void start_i2c(Peripheral *self) {
    Master *master = self->state;
    const bool sends = master->next_phase == SENDING;
    master->phase = master->next_phase;
    master->next_phase = FREE;
    master->is_addressing = true;
    if (mode(master) == AS_TWIM) {
        *buffer_of(master) = open_buffer(&master->block, sends ? TXD_PTR : RXD_PTR);
        SETTING(&master->block, (sends ? TXD_PTR : RXD_PTR) + 8) = 0;
        announce(self, sends ? TXSTARTED : RXSTARTED);
    }
    shift(self, I2C_BYTE_BITS, I2C_HERTZ);
}

static bool has_next_byte(Master *master) {
    if (master->phase != SENDING && master->phase != RECEIVING) return false;
    if (mode(master) == AS_TWIM) return buffer_of(master)->done < buffer_of(master)->size;
    return master->phase == SENDING ? master->unsent : !master->unread;
}

static void start_i2c_byte(Peripheral *self) {
    Master *master = self->state;
    if (mode(master) == AS_TWI) {
        announce(self, BB);
        master->must_suspend |= (master->block.shorts & BB_SUSPEND) != 0;
        master->must_stop |= (master->block.shorts & BB_STOP) != 0;
    } else if (buffer_of(master)->done + 1 == buffer_of(master)->size) {
        announce_last_byte(self);
    }
    shift(self, I2C_BYTE_BITS, I2C_HERTZ);
}

static void finish_i2c_byte(Peripheral *self) {
    Master *master = self->state;
    Block *block = &master->block;
    Buffer *buffer = buffer_of(master);
    const bool sends = master->phase == SENDING, has_dma = mode(master) == AS_TWIM;
    if (master->is_addressing) {
        master->is_addressing = false;
        if (!call_device(self, I2C_START, (SETTING(block, ADDRESS) & 0x7f) << 1 | !sends))
            refused(self, ANACK);
    } else if (sends) {
        const uint8_t byte = has_dma ? dma_read(self, buffer->address + buffer->done++) : SETTING(block, TXD);
        master->unsent = 0;
        SETTING(block, TXD_PTR + 8) = buffer->done;
        if (!call_device(self, I2C_WRITE, byte)) refused(self, DNACK);
        else if (!has_dma) announce(self, TXDSENT);
    } else if (has_dma) {
        dma_write(self, buffer->address + buffer->done++, (uint8_t)call_device(self, I2C_READ, 0));
        SETTING(block, RXD_PTR + 8) = buffer->done;
    } else {
        SETTING(block, RXD) = call_device(self, I2C_READ, 0);
        master->unread = 1;
        announce(self, READY);
    }
}

static void go_on_with_i2c(Peripheral *self) {
    Master *master = self->state;
    if (master->must_stop) {
        if (master->phase != FREE) call_device(self, I2C_STOP, 0);
        master->phase = master->next_phase = FREE;
        master->must_stop = master->must_suspend = master->is_suspended = false;
        master->unsent = master->unread = 0;
        announce(self, STOPPED);
    } else if (master->must_suspend) {
        master->must_suspend = false;
        master->is_suspended = true;
        announce(self, SUSPENDED);
    } else if (!master->is_suspended && master->next_phase != FREE) {
        start_i2c(self);
    } else if (!master->is_suspended && has_next_byte(master)) {
        start_i2c_byte(self);
    }
}

static void go_on(Peripheral *self) {
    Master *master = self->state;
    if (master->is_shifting) return;
    if (mode(master) == AS_TWI || mode(master) == AS_TWIM) go_on_with_i2c(self);
    if (mode(master) == AS_SPI && master->unsent && master->unread < 2) shift(self, 1, MICROSECONDS);
}

static void shifted(Peripheral *self, uint32_t slot) {
    (void)slot;
    Master *master = self->state;
    master->is_shifting = false;
    if (mode(master) == AS_SPIM) finish_spim(self);
    else if (mode(master) == AS_SPI) finish_spi_byte(self);
    else finish_i2c_byte(self);
    go_on(self);
}

static void abandon(Peripheral *self) {
    Master *master = self->state;
    alarm_at(self, 0, NEVER);
    *master = (Master){.block = master->block, .errors = master->errors};
}

static void run_task(Peripheral *self, uint32_t task) {
    Master *master = self->state;
    if (mode(master) == AS_SPIM && task == START) start_spim(self);
    if (mode(master) == AS_SPIM && task == STOP) {
        abandon(self);
        announce(self, STOPPED);
    }
    if (mode(master) != AS_TWI && mode(master) != AS_TWIM) return;
    if (task == STARTRX || task == STARTTX) master->next_phase = task == STARTTX ? SENDING : RECEIVING;
    master->must_stop |= task == STOP;
    master->must_suspend |= task == SUSPEND;
    if (task == RESUME) master->is_suspended = false;
}

static bool read(Peripheral *self, Transfer *transfer) {
    Master *master = self->state;
    if (transfer->offset == ERRORSRC) {
        transfer->value = master->errors;
        return true;
    }
    if (transfer->offset == RXD && master->unread) {
        if (--master->unread) announce(self, READY);
        go_on(self);
    }
    return block_read(self, &master->block, transfer, master->is_shifting);
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Master *master = self->state;
    const uint32_t offset = transfer->offset, old_mode = mode(master);
    if (offset == ERRORSRC) master->errors &= ~transfer->value;
    else if (!block_write(self, &master->block, transfer)) return false;
    if (triggers_task(transfer)) run_task(self, offset);
    if (offset == TXD && master->unsent < 2) master->unsent++;
    if (offset == RXD_PTR + 4 || offset == TXD_PTR + 4) SETTING(&master->block, offset) &= UINT16_MAX;
    if (mode(master) != old_mode) abandon(self);
    if (offset == ENABLE && (mode(master) == AS_SPIS || mode(master) == AS_TWIS))
        left_out(self, "is a slave on a bus");
    go_on(self);
    return true;
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    for (uint32_t pin = 0; pin < PINS; pin++)
        SETTING(&((Master *)self->state)->block, PSEL + 4 * pin) = UINT32_MAX;
}

const Model nrf_twi_spi = {
    .type = "nrf-twi-spi",
    .size = BLOCK_SIZE,
    .outputs = 1,
    .state_size = sizeof(Master),
    .connector = CONNECTOR_I2C,
    .reset = reset,
    .read = read,
    .write = write,
    .alarm = shifted,
};
