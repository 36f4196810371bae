// An STM32 application in the style of vendor code: a PLL, a tick, and one-letter commands on USART2.
//   -DF1, -DF4, -DG0 or -DL4  picks the family
//   -DCONSOLE                 also has USART1 switched on, and prints to it
//   -DTWO_RECEIVERS           receives on USART1 too
//   -DTIMER_TICK              ticks with TIM3 instead of SysTick
//   -DSENSOR_AT_BOOT          gives up at boot unless the sensor answers
//   -DPOLLED                  has no receive interrupt
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define OWN_FRAME __attribute__((noinline))

#if defined(F1) || defined(F4)
enum { STATUS = 0x00, RECEIVE = 0x04, TRANSMIT = 0x04, CR1 = 0x0c, ENABLE = 1 << 13 };
#else
enum { STATUS = 0x1c, RECEIVE = 0x24, TRANSMIT = 0x28, CR1 = 0x00, ENABLE = 1 };
#endif
#ifdef F4
enum { RCC = 0x40023800, USART1 = 0x40011000, FLASH_CR = 0x40023c10, GPIO = 0x40020010 };
#else
enum { RCC = 0x40021000, USART1 = 0x40013800, FLASH_CR = 0x40022010, GPIO = 0x40010808 };
#endif
#ifdef G0
enum { USART1_IRQ = 27, USART2_IRQ = 28, TIM3_IRQ = 16, SENSOR_IRQ = 20 };
#else
enum { USART1_IRQ = 37, USART2_IRQ = 38, TIM3_IRQ = 29, SENSOR_IRQ = 20 };
#endif
enum { USART2 = 0x40004400, TIM3 = 0x40000400, SENSOR = 0x40006400, HERTZ = 48000000 };
enum { RE = 4, TE = 8, IDLE = 0x10, RXNE = 0x20, TXE = 0x80, PLLON = 1 << 24, PLLRDY = 1 << 25 };

extern uint32_t stack_top[];
uint32_t SystemCoreClock;
volatile uint32_t ticks, idle_lines, bits, address_for_handler, sensor_events;
volatile int16_t threshold;
volatile uint8_t ring[64], head, tail;

static void put(uint32_t usart, uint8_t byte) {
    while (!(REGISTER(usart + STATUS) & TXE)) {}
    REGISTER(usart + TRANSMIT) = byte;
}

static void put_word(uint32_t word) {
    for (int shift = 0; shift < 32; shift += 8) put(USART2, word >> shift);
}

OWN_FRAME uint8_t get(void) {
#ifdef POLLED
    while (!(REGISTER(USART2 + STATUS) & RXNE)) {}
    return REGISTER(USART2 + RECEIVE);
#else
    while (head == tail) {}
    return ring[tail++ % sizeof ring];
#endif
}

OWN_FRAME void halt(void) {
    __asm__ volatile("cpsid i");
    for (;;) {}
}

OWN_FRAME void delay(uint32_t milliseconds) {
    for (uint32_t start = ticks; ticks - start < milliseconds;) {}
}

// Every wait goes through this one function, and has a timeout.
OWN_FRAME uint32_t read_bits(uint32_t address, uint32_t mask) {
    return REGISTER(address) & mask;
}

OWN_FRAME void await(uint32_t address, uint32_t mask, uint32_t value) {
    for (uint32_t start = ticks; read_bits(address, mask) != value;)  // at: await
        if (ticks - start > 2) halt();
}

OWN_FRAME void start_clock(void) {
    REGISTER(RCC) |= PLLON;
    while (!(REGISTER(RCC) & PLLRDY)) {}  // at: lock
    REGISTER(RCC) &= ~PLLON;
    await(RCC, PLLRDY, 0);
    REGISTER(RCC) |= PLLON;
    await(RCC, PLLRDY, PLLRDY);
    REGISTER(RCC + 8) |= 3;
    await(RCC + 8, 0xc, 0xc);
    if (!(REGISTER(RCC) & PLLRDY)) halt();
}

OWN_FRAME int32_t read_sensor(uint32_t a, uint32_t b, uint32_t c, uint32_t d, uint8_t *reading) {
    *reading = REGISTER(SENSOR + 0x10);
    return REGISTER(SENSOR + 0x14) + a + b + c + d;
}
int32_t (*volatile const sensor_reader)(uint32_t, uint32_t, uint32_t, uint32_t, uint8_t *) = read_sensor;

// movs r0, #n for n from 1 to 7, then bx lr
static const uint16_t code_in_flash[] = {0x2001, 0x2002, 0x2003, 0x2004, 0x2005, 0x2006, 0x2007, 0x4770};

OWN_FRAME void run_from_ram(uint16_t difference) {
    uint16_t *const code = (uint16_t *)0x20002000;
    for (int index = 0; index < 8; index++) ((volatile uint16_t *)code)[index] = code_in_flash[index] + difference;
    put(USART2, ((uint8_t (*)(void))((uint32_t)code | 1))());
}

OWN_FRAME void obey(uint8_t command) {
    uint8_t reading = 0;
    switch (command) {
    case 'e': put(USART2, get()); break;
    case 'd': delay(100 * get()), put(USART2, '.'); break;
    case 'i': put(USART2, idle_lines); break;
    case 'h': halt(); break;
    case 's': put_word(sensor_reader(1, 2, 3, 4, &reading)), put(USART2, reading); break;
    case 'c': run_from_ram(0); break;
    case 'C': run_from_ram(0x100); break;
    case 'F': REGISTER(FLASH_CR) = get(), REGISTER(0x08008000) = 1; break;
    case 'a':  // a conversion whose result is a bad pointer
        await(SENSOR, 2, 2);
        put_word(REGISTER(0x90000000 + REGISTER(SENSOR + 4)));
        break;
    case 'g':  // a button, which is not ours to press
        while (!(REGISTER(GPIO) & 1)) {}
        put(USART2, '!');
        break;
    case 'b':
        REGISTER(0x22000000 + 32 * ((uint32_t)&bits - 0x20000000) + 4 * 9) = 1;
        REGISTER(0x42000000 + 32 * (SENSOR + 8 - 0x40000000) + 4 * 17) = 1;
        put_word(bits | REGISTER(SENSOR + 8));
        break;
    case 'x':  // the tick's handler reads an address where nothing is
    case 'X':  // or spins
        address_for_handler = command == 'x' ? 0x90000000 : 1;
        delay(1000);  // at: interrupted
        break;
    case 'w':  // starts a transfer, and waits for its interrupt
        REGISTER(0xe000e100) = 1 << SENSOR_IRQ;
        REGISTER(SENSOR + 12) = 1;
        while (!sensor_events) {}
        put(USART2, '!');
        break;
    case 'm':  // a long time with interrupts off
        __asm__ volatile("cpsid i");
        for (volatile int turn = 0; turn < 20000; turn++) {}
        __asm__ volatile("cpsie i");
        break;
    case 't': put(USART2, threshold < 0); break;
    }
    __asm__ volatile("");  // no tail calls
}

static void on_tick(void) {
#ifdef TIMER_TICK
    REGISTER(TIM3 + 0x10) = ~1u;
#endif
    ticks++;
    while (address_for_handler == 1) {}
    if (address_for_handler) ticks = REGISTER(address_for_handler);  // at: handler
}

static void on_usart(void) {
    const uint32_t status = REGISTER(USART2 + STATUS);
    const uint8_t byte = REGISTER(USART2 + RECEIVE);
    if (status & RXNE) ring[head++ % sizeof ring] = byte;
    if (status & IDLE) idle_lines++;
#if defined(G0) || defined(L4)
    REGISTER(USART2 + 0x20) = status;
#endif
}

static void on_sensor(void) {
    sensor_events++;
}

void enable_interrupt(int number) {
    REGISTER(0xe000e100 + number / 32 * 4) = 1u << number % 32;
}

void reset_handler(void) {
    SystemCoreClock = HERTZ;
#ifdef TIMER_TICK
    REGISTER(TIM3 + 0x28) = HERTZ / 1000000 - 1;
    REGISTER(TIM3 + 0x2c) = 999;
    REGISTER(TIM3 + 0x0c) = 1;
    REGISTER(TIM3) = 1;
    enable_interrupt(TIM3_IRQ);
#else
    REGISTER(0xe000e014) = HERTZ / 1000 - 1;
    REGISTER(0xe000e010) = 7;
#endif
    start_clock();
#ifdef SENSOR_AT_BOOT
    uint8_t identity;
    sensor_reader(0, 0, 0, 0, &identity);
    if (identity != 0x68) halt();
#endif
#ifdef CONSOLE
    REGISTER(USART1 + CR1) = ENABLE | TE | RE;
    put(USART1, '#');
#endif
#ifdef TWO_RECEIVERS
    REGISTER(USART1 + CR1) = ENABLE | TE | RE | RXNE;
    enable_interrupt(USART1_IRQ);
#endif
#ifdef POLLED
    REGISTER(USART2 + CR1) = ENABLE | TE | RE;
#else
    REGISTER(USART2 + CR1) = ENABLE | TE | RE | RXNE | IDLE;
    enable_interrupt(USART2_IRQ);
#endif
    delay(100);
    put(USART2, '>');
    for (;;) obey(get());
}

__attribute__((section(".boot"), used)) static const void *const vectors[] = {
    stack_top,
    reset_handler,
    [15] = on_tick,
    [16 + TIM3_IRQ] = on_tick,
    [16 + SENSOR_IRQ] = on_sensor,
    [16 + USART2_IRQ] = on_usart,
};
