// A typical product, for appliance.toml: it receives and sends by DMA, keeps a setting in flash, and feeds a
// watchdog.
//   -DF4 or -DG0      picks the family
//   -DBY_INTERRUPT    receives by interrupt and sends by polling, as QEMU can too
//   -DSLOW_BOOT       waits 8 s before it listens
//   -DBUG_RING_WRAP   takes the ring's two ends for a length, even when one has wrapped
//   -DBUG_STARVES     does not feed the watchdog while it settles
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define OWN_FRAME __attribute__((noinline))

#ifdef F4  // USART2, with streams 5 and 6 of DMA1
enum { USART = 0x40004400, STATUS = 0x00, RECEIVE = 0x04, TRANSMIT = 0x04, CR1 = 0x0c, CR3 = 0x14 };
enum { USART_ON = 0x200c, USART_IRQ = 38, HERTZ = 96000000 };
enum { RX_DMA = 0x40026088, TX_DMA = 0x400260a0, DMA_IRQ = 16, DMA_CLEAR = 0x4002600c };
enum { RX_MODE = 1 << 10 | 1 << 8 | 1 << 4 | 1 << 3 | 1, TX_MODE = 1 << 10 | 1 << 6 | 1 };
enum { FLASH_KEY = 0x40023c04, FLASH_STATUS = 0x40023c0c, FLASH_CONTROL = 0x40023c10 };
enum { ERASE_SETTINGS = 2 | 3 << 3, PROGRAM_WORDS = 1 | 2 << 8 };
#else  // USART2, with channels 1 and 2
enum { USART = 0x40004400, STATUS = 0x1c, RECEIVE = 0x24, TRANSMIT = 0x28, CR1 = 0x00, CR3 = 0x08 };
enum { USART_ON = 0x0d, USART_IRQ = 28, HERTZ = 64000000 };
enum { RX_DMA = 0x40020008, TX_DMA = 0x4002001c, DMA_IRQ = 9, DMA_CLEAR = 0x40020004 };
enum { RX_MODE = 1 << 7 | 1 << 5 | 1 << 2 | 1 << 1 | 1, TX_MODE = 1 << 7 | 1 << 4 | 1 };
enum { FLASH_KEY = 0x40022008, FLASH_STATUS = 0x40022010, FLASH_CONTROL = 0x40022014 };
enum { ERASE_SETTINGS = 2 | 24 << 3, PROGRAM_WORDS = 1 };
#endif
enum { DMA_COUNT = 4, DMA_PERIPHERAL = 8, DMA_MEMORY = 12, USART_CLEAR = 0x20 };
enum { IDLE = 0x10, RXNE = 0x20, TXE = 0x80, DMA_BOTH_WAYS = 0xc0 };
enum { SETTINGS = 0x0800c000, FLASH_BUSY = 1 << 16, FLASH_START = 1 << 16, WATCHDOG = 0x40003000 };
enum { MAX_PAYLOAD = 64, CRC_SIZE = 2, RING_SIZE = 200 };
enum { PING = 1, ECHO, SAVE, LOAD, SETTLE, REPLY = 0x80, REFUSED = 0xee };

extern uint32_t stack_top[];
uint32_t SystemCoreClock;
static volatile uint32_t ticks, head;
static volatile uint8_t ring[RING_SIZE];
static uint8_t frame[MAX_PAYLOAD + CRC_SIZE + 1], sending[sizeof frame + 1];
static uint32_t tail, frame_size;

static void feed_watchdog(void) {
    REGISTER(WATCHDOG) = 0xaaaa;
}

static uint16_t crc(const uint8_t *bytes, uint32_t size) {
    uint16_t sum = 0;
    while (size--) {
        uint8_t top = sum >> 8 ^ *bytes++;
        top ^= top >> 4;
        sum = sum << 8 ^ top << 12 ^ top << 5 ^ top;
    }
    return sum;
}

// `payload` has room for its CRC.
static void send(uint8_t *payload, uint32_t size) {
    const uint16_t sum = crc(payload, size);
    payload[size++] = sum >> 8;
    payload[size++] = sum;
#ifndef BY_INTERRUPT
    while (REGISTER(TX_DMA + DMA_COUNT)) {}
#endif
    uint32_t code_at = 0, end = 1;
    for (uint32_t at = 0; at <= size; at++) {
        if (at < size && payload[at]) {
            sending[end++] = payload[at];
        } else {
            sending[code_at] = end - code_at;
            code_at = end++;
        }
    }
    sending[end - 1] = 0;
#ifdef BY_INTERRUPT
    for (uint32_t at = 0; at < end; at++) {
        while (!(REGISTER(USART + STATUS) & TXE)) {}
        REGISTER(USART + TRANSMIT) = sending[at];
    }
#else
    __asm__ volatile("" ::: "memory");
    REGISTER(TX_DMA) = 0;
    REGISTER(TX_DMA + DMA_COUNT) = end;
    REGISTER(TX_DMA) = TX_MODE;
#endif
}

static void await_flash(void) {
    while (REGISTER(FLASH_STATUS) & FLASH_BUSY) {}
}

OWN_FRAME void save(uint32_t value) {
    REGISTER(FLASH_KEY) = 0x45670123;
    REGISTER(FLASH_KEY) = 0xcdef89ab;
    REGISTER(FLASH_CONTROL) = ERASE_SETTINGS;
    REGISTER(FLASH_CONTROL) = ERASE_SETTINGS | FLASH_START;
    await_flash();
    REGISTER(FLASH_CONTROL) = PROGRAM_WORDS;
    REGISTER(SETTINGS) = value;
    REGISTER(SETTINGS + 4) = ~value;
    await_flash();
    REGISTER(FLASH_CONTROL) = 1u << 31;
}

OWN_FRAME void settle(uint32_t milliseconds) {
    for (const uint32_t start = ticks; ticks - start < milliseconds;) {  // at: settle
#ifndef BUG_STARVES
        feed_watchdog();
#endif
    }
}

OWN_FRAME void serve(uint8_t *request, uint32_t size) {
    const uint8_t command = request[0];
    request[0] |= REPLY;
    if (command == SAVE && size == 2) {
        save(request[1]);
        size = 1;
    } else if (command == LOAD && size == 1) {
        request[size++] = REGISTER(SETTINGS) == ~REGISTER(SETTINGS + 4) ? REGISTER(SETTINGS) : 0;
    } else if (command == SETTLE && size == 2 && request[1] <= 10) {
        settle(100 * request[1]);
        size = 1;
    } else if (command != ECHO && !(command == PING && size == 1)) {
        request[0] = REFUSED;
        size = 1;
    }
    send(request, size);
}

static void end_frame(void) {
    uint32_t size = 0;
    if (frame_size > sizeof frame) return;
    for (uint32_t at = 0; at < frame_size;) {
        const uint32_t end = at + frame[at];
        if (end > frame_size) return;
        for (at++; at < end; at++) frame[size++] = frame[at];
        if (at < frame_size) frame[size++] = 0;
    }
    if (size > CRC_SIZE && !crc(frame, size)) serve(frame, size - CRC_SIZE);
}

OWN_FRAME void consume(const volatile uint8_t *bytes, uint32_t size) {
    for (uint32_t at = 0; at < size; at++) {
        const uint8_t byte = bytes[at];  // at: consume
        if (!byte) {
            end_frame();
            frame_size = 0;
        } else if (frame_size++ < sizeof frame) {
            frame[frame_size - 1] = byte;
        }
    }
}

OWN_FRAME void drain_ring(void) {
    const uint32_t end = head;
#ifndef BUG_RING_WRAP
    if (end < tail) {
        consume(ring + tail, RING_SIZE - tail);
        tail = 0;
    }
#endif
    consume(ring + tail, end - tail);
    tail = end;
}

static void on_tick(void) {
    ticks++;
}

static void on_receive(void) {
#ifdef BY_INTERRUPT
    ring[head] = REGISTER(USART + RECEIVE);
    head = head + 1 < RING_SIZE ? head + 1 : 0;
#else
#ifdef F4
    if (REGISTER(USART + STATUS) & IDLE) REGISTER(USART + RECEIVE);
#else
    REGISTER(USART + USART_CLEAR) = IDLE;
#endif
    REGISTER(DMA_CLEAR) = UINT32_MAX;
    const uint32_t left = REGISTER(RX_DMA + DMA_COUNT);
    head = left ? RING_SIZE - left : 0;
#endif
}

static void enable_interrupt(int number) {
    REGISTER(0xe000e100 + number / 32 * 4) = 1u << number % 32;
}

void reset_handler(void) {
    head = tail = frame_size = 0;
    SystemCoreClock = HERTZ;
    REGISTER(0xe000e014) = HERTZ / 1000 - 1;
    REGISTER(0xe000e010) = 7;
    REGISTER(WATCHDOG) = 0xcccc;  // half a second, as it comes
#ifdef SLOW_BOOT
    settle(8000);
#endif
#ifdef BY_INTERRUPT
    REGISTER(USART + CR1) = USART_ON | RXNE;
#else
    REGISTER(RX_DMA + DMA_COUNT) = RING_SIZE;
    REGISTER(RX_DMA + DMA_PERIPHERAL) = USART + RECEIVE;
    REGISTER(RX_DMA + DMA_MEMORY) = (uint32_t)ring;
    REGISTER(RX_DMA) = RX_MODE;
    REGISTER(TX_DMA + DMA_PERIPHERAL) = USART + TRANSMIT;
    REGISTER(TX_DMA + DMA_MEMORY) = (uint32_t)sending;
    REGISTER(USART + CR3) = DMA_BOTH_WAYS;
    REGISTER(USART + CR1) = USART_ON | IDLE;
    enable_interrupt(DMA_IRQ);
#endif
    enable_interrupt(USART_IRQ);
    for (;;) {
        feed_watchdog();
        drain_ring();
        __asm__ volatile("cpsid i");
        if (head == tail) __asm__ volatile("wfi");
        __asm__ volatile("cpsie i");
    }
}

__attribute__((section(".boot"), used)) static const void *const vectors[] = {
    stack_top,
    reset_handler,
    [15] = on_tick,
    [16 + DMA_IRQ] = on_receive,
    [16 + USART_IRQ] = on_receive,
};
