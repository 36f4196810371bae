// An echo for the nRF51 and the nRF52. With no flag it polls the UART.
//   -DINTERRUPT    receives by the UART's interrupt
//   -DPOLLED_DMA   polls the UARTE, with a buffer of one byte
//   -DCOUNTED_DMA  lets the UARTE fill a ring, while a timer counts the bytes through the PPI
//   -DUNTIL_IDLE   lets the UARTE take 8 bytes, until a timer stops it in a silence. It answers with them,
//                  a bar, what was left in the FIFO, and ERRORSRC as a digit
//   -DDELAY        first waits for 100 steps of an RTC, and prints whether that has overflowed
//   -DPIN_RESET    first sets up the reset pin in the UICR and restarts, as Nordic's start-up code does
//   -DSUPERVISOR   first makes the call that would enable a SoftDevice
//   -DREGISTERS    is no echo, but takes "r ADDRESS", answered by a word, and "w ADDRESS VALUE"
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define CLOCK(offset) REGISTER(0x40000000 + (offset))
#define UART(offset) REGISTER(0x40002000 + (offset))
#define TIMER(offset) REGISTER(0x40009000 + (offset))
#define RTC(offset) REGISTER(0x40011000 + (offset))
#define PPI(offset) REGISTER(0x4001f000 + (offset))
#define NVMC_CONFIG REGISTER(0x4001e504)
#define UICR_PSELRESET REGISTER(0x10001200)
#define NVIC_ISER REGISTER(0xe000e100)
#define AIRCR REGISTER(0xe000ed0c)

enum { HFCLKSTART = 0x00, HFCLKSTARTED = 0x100 };
enum { STARTRX = 0x00, STARTTX = 0x08, RXDRDY = 0x108, ENDRX = 0x110, TXDRDY = 0x11c, ENDTX = 0x120 };
enum { SHORTS = 0x200, INTENSET = 0x304, ENABLE = 0x500, RXD = 0x518, TXD = 0x51c };
enum { RXD_PTR = 0x534, RXD_MAXCNT = 0x538, TXD_PTR = 0x544, TXD_MAXCNT = 0x548 };
enum { STOPRX = 0x04, FLUSHRX = 0x2c, RXTO = 0x144, ERRORSRC = 0x480, RXD_AMOUNT = 0x53c };
enum { START = 0x00, COUNT = 0x08, CLEAR = 0x0c, CAPTURE = 0x40, COMPARE = 0x140, MODE = 0x504, CC = 0x540 };
enum { OVRFLW = 0x104, COUNTER = 0x504 };
enum { CHENSET = 0x504, EEP = 0x510, TEP = 0x514 };
enum { UART_INTERRUPT = 2, RING_SIZE = 128, SVCALL = 11, FIRST_INTERRUPT = 16 };

extern uint32_t stack_top[];
volatile uint8_t ring[RING_SIZE];
volatile uint16_t arrived, taken;

static void await(volatile uint32_t *event) {
    while (!*event) {
    }
    *event = 0;
}

void connect(int channel, volatile uint32_t *event, volatile uint32_t *task) {
    PPI(EEP + 8 * channel) = (uint32_t)event;
    PPI(TEP + 8 * channel) = (uint32_t)task;
    PPI(CHENSET) = 1 << channel;
}

#if defined(POLLED_DMA) || defined(COUNTED_DMA) || defined(UNTIL_IDLE)
static void put(uint8_t byte) {
    static volatile uint8_t unsent;
    unsent = byte;
    UART(TXD_PTR) = (uint32_t)&unsent;
    UART(TXD_MAXCNT) = 1;
    UART(STARTTX) = 1;
    await(&UART(ENDTX));
}

static void start_uart(void) {
    UART(ENABLE) = 8;
    UART(RXD_PTR) = (uint32_t)ring;
    UART(RXD_MAXCNT) = 1;
#ifdef COUNTED_DMA
    UART(RXD_MAXCNT) = RING_SIZE;
    UART(SHORTS) = 1 << 5;  // ENDRX_STARTRX
    TIMER(MODE) = 1;
    TIMER(START) = 1;
    connect(0, &UART(RXDRDY), &TIMER(COUNT));
#elif defined(UNTIL_IDLE)
    UART(RXD_MAXCNT) = 8;
    TIMER(CC) = 500;             // microseconds
    TIMER(SHORTS) = 1 | 1 << 8;  // then it clears and stops itself
    connect(0, &UART(RXDRDY), &TIMER(CLEAR));
    connect(1, &UART(RXDRDY), &TIMER(START));
    connect(2, &TIMER(COMPARE), &UART(STOPRX));
#endif
    UART(STARTRX) = 1;
}
#else
static void put(uint8_t byte) {
    UART(TXD) = byte;
    await(&UART(TXDRDY));
}

static void start_uart(void) {
    UART(ENABLE) = 4;
    UART(STARTTX) = 1;
    UART(STARTRX) = 1;
#ifdef INTERRUPT
    UART(INTENSET) = 1 << 2;  // RXDRDY
    NVIC_ISER = 1 << UART_INTERRUPT;
#endif
}
#endif

static void on_uart(void) {
    UART(RXDRDY) = 0;
    ring[arrived++ % RING_SIZE] = UART(RXD);
}

static uint8_t get(void) {
#if defined(INTERRUPT)
    while (taken == arrived) {
    }
    return ring[taken++ % RING_SIZE];
#elif defined(COUNTED_DMA)
    do TIMER(CAPTURE) = 1;
    while (TIMER(CC) == taken);
    return ring[taken++ % RING_SIZE];
#elif defined(POLLED_DMA)
    await(&UART(ENDRX));
    const uint8_t byte = ring[0];
    UART(STARTRX) = 1;
    return byte;
#else
    await(&UART(RXDRDY));
    return UART(RXD);
#endif
}

#ifdef REGISTERS
static uint32_t get_word(void) {
    uint32_t word = 0;
    for (int shift = 0; shift < 32; shift += 8) word |= (uint32_t)get() << shift;
    return word;
}

static void serve(uint8_t command) {
    const uint32_t address = get_word();
    if (command == 'w') {
        REGISTER(address) = get_word();
        return;
    }
    const uint32_t word = REGISTER(address);
    for (int shift = 0; shift < 32; shift += 8) put(word >> shift & 0xff);
}
#else
#define serve put
#endif

void put_buffer(void) {
    await(&UART(ENDRX));
    for (uint32_t at = 0; at < UART(RXD_AMOUNT); at++) put(ring[at]);
}

static void on_supervisor_call(void) {
}

void reset_handler(void) {
    arrived = taken = 0;
#ifdef PIN_RESET
    if (UICR_PSELRESET != 18) {
        NVMC_CONFIG = 1;
        UICR_PSELRESET = 18;
        AIRCR = 0x05fa0004;
        for (;;) {
        }
    }
#endif
#ifdef SUPERVISOR
    __asm__ volatile("svc 0x10");
#endif
    CLOCK(HFCLKSTART) = 1;
    await(&CLOCK(HFCLKSTARTED));
    start_uart();
#ifdef DELAY
    RTC(INTENSET) = 1 << 1;  // OVRFLW
    RTC(START) = 1;
    while (RTC(COUNTER) < 100 && !RTC(OVRFLW)) {}
    put('0' + RTC(OVRFLW));
#endif
#ifdef UNTIL_IDLE
    for (;;) {
        await(&UART(RXTO));
        put_buffer();
        put('|');
        UART(FLUSHRX) = 1;
        put_buffer();
        put('0' + UART(ERRORSRC));
        start_uart();
    }
#endif
    for (;;) serve(get());
}

__attribute__((section(".boot"), used)) static const void *const vectors[] = {
    stack_top,
    reset_handler,
    [SVCALL] = on_supervisor_call,
    [FIRST_INTERRUPT + UART_INTERRUPT] = on_uart,
};
