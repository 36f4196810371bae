// Nordic's UART, and the UARTE with EasyDMA: the chapters of those names in the nRF52840 Product
// Specification. They share their registers, and ENABLE chooses between them.
//
// Left out: the baud rate and parity, since bytes take the line's time and are never damaged; and the flow
// control pins. An overrun loses the new byte, where a chip loses an earlier one.
#include "nordic.h"

enum { STARTRX = 0x00, STOPRX = 0x04, STARTTX = 0x08, STOPTX = 0x0c, SUSPEND = 0x1c, FLUSHRX = 0x2c };
enum { RXDRDY = 0x108, ENDRX = 0x110, TXDRDY = 0x11c, ENDTX = 0x120, ERROR = 0x124, RXTO = 0x144 };
enum { RXSTARTED = 0x14c, TXSTARTED = 0x150, TXSTOPPED = 0x158 };
enum { ERRORSRC = 0x480, PSEL_RTS = 0x508, PSEL_RXD = 0x514, RXD = 0x518, TXD = 0x51c, BAUDRATE = 0x524 };
enum { RXD_PTR = 0x534, RXD_MAXCNT = 0x538, TXD_PTR = 0x544, TXD_MAXCNT = 0x548 };
enum { AS_UART = 4, AS_UARTE = 8 };                      // ENABLE
enum { ENDRX_STARTRX = 1 << 5, ENDRX_STOPRX = 1 << 6 };  // SHORTS
enum { OVERRUN = 1 };                                    // ERRORSRC
enum { UART_FIFO = 6, UARTE_FIFO = 4, BITS_UNTIL_STOPPED = 40, BAUD_250000 = 0x04000000 };
enum { KEY_COUNT_BITS };

typedef struct {
    Block block;
    Buffer rx, tx;
    uint32_t errors;
    uint8_t last_received, unsent;
    bool receives, is_stopping_receiver, transmits, has_unsent, is_stopping_transmitter;
} Uart;

static bool has_dma(const Peripheral *self) {
    const Uart *uart = self->state;
    return SETTING(&uart->block, ENABLE) == AS_UARTE && self->settings[KEY_COUNT_BITS];
}

static bool is_enabled(const Peripheral *self) {
    const Uart *uart = self->state;
    return SETTING(&uart->block, ENABLE) == AS_UART || has_dma(self);
}

static void announce(Peripheral *self, uint32_t event) {
    raise_event(self, &((Uart *)self->state)->block, event);
}

static void open_rx(Peripheral *self) {
    Uart *uart = self->state;
    uart->rx = open_buffer(&uart->block, RXD_PTR);
    announce(self, RXSTARTED);
}

static void close_rx(Peripheral *self) {
    Uart *uart = self->state;
    close_buffer(&uart->block, RXD_PTR, &uart->rx);
    announce(self, ENDRX);
}

// The receiver goes on filling its FIFO until RXTO.
static void stop_receiver(Peripheral *self) {
    Uart *uart = self->state;
    if (uart->rx.is_active) close_rx(self);
    uart->is_stopping_receiver = true;
    alarm_at(self, 0, clock_now(self) + serial_bit_cycles(self, BITS_UNTIL_STOPPED));
}

static void receiver_stopped(Peripheral *self, uint32_t slot) {
    (void)slot;
    Uart *uart = self->state;
    if (uart->is_stopping_receiver) uart->receives = false;
    uart->is_stopping_receiver = false;
    serial_uses_changed(self);
    announce(self, RXTO);
}

static bool rx_has_room(const Uart *uart) {
    return uart->rx.is_active && uart->rx.done < uart->rx.size;
}

static void store_byte(Peripheral *self) {
    Uart *uart = self->state;
    dma_write(self, uart->rx.address + uart->rx.done++, serial_take(self));
    if (rx_has_room(uart)) return;
    close_rx(self);
    if (uart->block.shorts & ENDRX_STARTRX) open_rx(self);
    if (uart->block.shorts & ENDRX_STOPRX) stop_receiver(self);
}

static void store_fifo(Peripheral *self) {
    while (rx_has_room(self->state) && serial_waiting(self)) store_byte(self);
}

static void flush_fifo(Peripheral *self) {
    Uart *uart = self->state;
    uart->rx = open_buffer(&uart->block, RXD_PTR);
    if (serial_waiting(self)) announce(self, RXSTARTED);
    while (rx_has_room(uart) && serial_waiting(self))
        dma_write(self, uart->rx.address + uart->rx.done++, serial_take(self));
    close_rx(self);
}

static void start_receiver(Peripheral *self) {
    Uart *uart = self->state;
    if (!uart->receives) serial_uses_changed(self);
    uart->receives = true;
    uart->is_stopping_receiver = false;
    if (!has_dma(self)) return;
    open_rx(self);
    store_fifo(self);
}

// The UART announces a byte when it reaches RXD, the head of the FIFO.
static void received(Peripheral *self, uint8_t byte) {
    (void)byte;
    if (has_dma(self) || serial_waiting(self) == 1) announce(self, RXDRDY);
    store_fifo(self);
}

static uint8_t read_rxd(Peripheral *self) {
    Uart *uart = self->state;
    if (!serial_waiting(self) && !(uart->receives && serial_is_ready(self))) return uart->last_received;
    uart->last_received = serial_take(self);
    if (serial_waiting(self)) announce(self, RXDRDY);
    return uart->last_received;
}

static bool overrun(Peripheral *self) {
    ((Uart *)self->state)->errors |= OVERRUN;
    announce(self, ERROR);
    return false;
}

// A byte is fetched only when its turn comes, so a buffer that is used again too soon sends wrong bytes.
static void transmit_next(Peripheral *self) {
    Uart *uart = self->state;
    if (serial_is_transmitting(self)) return;
    if (uart->tx.is_active && uart->tx.done < uart->tx.size && !uart->is_stopping_transmitter) {
        serial_transmit(self, dma_read(self, uart->tx.address + uart->tx.done++));
    } else if (uart->tx.is_active) {
        close_buffer(&uart->block, TXD_PTR, &uart->tx);
        announce(self, ENDTX);
    } else if (uart->has_unsent && uart->transmits) {
        uart->has_unsent = false;
        serial_transmit(self, uart->unsent);
    }
    if (uart->is_stopping_transmitter) announce(self, TXSTOPPED);
    uart->is_stopping_transmitter = false;
}

static void sent(Peripheral *self) {
    announce(self, TXDRDY);
    transmit_next(self);
}

static void run_task(Peripheral *self, uint32_t task) {
    Uart *uart = self->state;
    if (task == STARTRX) start_receiver(self);
    if (task == STOPRX || task == SUSPEND) stop_receiver(self);
    if (task == FLUSHRX && has_dma(self)) flush_fifo(self);
    if (task != STARTTX && task != STOPTX && task != SUSPEND) return;
    uart->transmits = task == STARTTX;
    uart->is_stopping_transmitter = has_dma(self) && !uart->transmits;
    if (has_dma(self) && uart->transmits) {
        uart->tx = open_buffer(&uart->block, TXD_PTR);
        announce(self, TXSTARTED);
    }
    transmit_next(self);
}

// On a line that is not paced, a byte comes when the firmware looks for one. True if one waits for the UART.
static bool look_for_byte(Peripheral *self) {
    if (!serial_poll(self) || serial_waiting(self)) return false;
    if (!has_dma(self)) return true;
    if (rx_has_room(self->state)) {
        announce(self, RXDRDY);
        store_byte(self);
    }
    return false;
}

static bool read(Peripheral *self, Transfer *transfer) {
    Uart *uart = self->state;
    const uint32_t offset = transfer->offset;
    const bool is_wanted = (offset == RXDRDY || offset == ENDRX) && !(uart->block.events & event_bit(offset));
    if (is_wanted && uart->receives && look_for_byte(self)) transfer->value = offset == RXDRDY;
    else if (offset == RXD && !has_dma(self)) transfer->value = read_rxd(self);
    else if (offset == ERRORSRC) transfer->value = uart->errors;
    else
        return block_read(self, &uart->block, transfer,
                          serial_is_transmitting(self) || uart->is_stopping_receiver);
    return true;
}

static void disable(Peripheral *self) {
    Uart *uart = self->state;
    uart->receives = uart->transmits = uart->has_unsent = uart->rx.is_active = uart->tx.is_active = false;
    serial_flush(self);
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Uart *uart = self->state;
    const uint32_t offset = transfer->offset;
    if (offset == ERRORSRC) uart->errors &= ~transfer->value;
    else if (!block_write(self, &uart->block, transfer)) return false;
    if (triggers_task(transfer) && is_enabled(self)) {
        run_task(self, offset);
    } else if (offset == TXD && is_enabled(self) && !has_dma(self)) {
        uart->unsent = (uint8_t)transfer->value;
        uart->has_unsent = true;
        transmit_next(self);
    } else if (offset == RXD_MAXCNT || offset == TXD_MAXCNT) {
        SETTING(&uart->block, offset) &= (1u << self->settings[KEY_COUNT_BITS]) - 1;
    } else if (offset == ENABLE || offset == SHORTS || (offset >= INTEN && offset <= INTENCLR)) {
        if (!is_enabled(self)) disable(self);
        serial_uses_changed(self);
    }
    return true;
}

// A buffer of one byte, with nothing to follow it, is how drivers poll the UARTE.
static uint32_t uses(Peripheral *self) {
    const Uart *uart = self->state;
    if (!uart->receives) return 0;
    const bool interrupts = uart->block.interrupts & (event_bit(RXDRDY) | event_bit(ENDRX));
    const bool runs_alone = has_dma(self) && (uart->rx.size > 1 || uart->block.shorts & ENDRX_STARTRX);
    return USES_RECEIVER | (interrupts ? USES_INTERRUPT : 0) | (runs_alone ? USES_RX_DMA : 0);
}

static uint32_t fifo_depth(Peripheral *self) {
    return has_dma(self) ? UARTE_FIFO : UART_FIFO;
}

static void reset(Peripheral *self, ResetCause cause) {
    (void)cause;
    Uart *uart = self->state;
    for (uint32_t pin = PSEL_RTS; pin <= PSEL_RXD; pin += 4) SETTING(&uart->block, pin) = UINT32_MAX;
    SETTING(&uart->block, BAUDRATE) = BAUD_250000;
}

static const SerialOps serial = {
    .uses = uses,
    .fifo_depth = fifo_depth,
    .received = received,
    .overrun = overrun,
    .sent = sent,
};

const Model nrf_uart = {
    .type = "nrf-uart",
    .keys = {[KEY_COUNT_BITS] = {"count_bits", 0, 0, 16}},
    .size = BLOCK_SIZE,
    .outputs = 1,
    .state_size = sizeof(Uart),
    .serial = &serial,
    .reset = reset,
    .read = read,
    .write = write,
    .alarm = receiver_stopped,
};
