// An STM32F4 whose start-up depends on what is around it. It then answers each byte on USART2 with a report:
// the letter of the way that it took, its reading of ADC channel 3, and register 0x0f of the I2C device at 0x48.
//   WAITS         it waits while PC13 is low, and then while PC2 is
//   HALTS         it halts if PC13 is high
//   SLOW          it takes 2 s longer if PC13 is low
//   BUFFERS       it waits while PC13 is low, with its receive interrupt already on
//   ONLY_LOOKS    it reads the port, and does nothing with that
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define PINS REGISTER(0x40020810)
#define USART(offset) REGISTER(0x40004400 + (offset))
#define ADC(offset) REGISTER(0x40012000 + (offset))
#define I2C(offset) REGISTER(0x40005400 + (offset))

enum { USART2_INTERRUPT = 38 };

extern uint32_t stack_top[];
static volatile uint32_t ticks, requests;

static void on_tick(void) {
    ticks++;
}

static void on_byte(void) {
    (void)USART(4);
    requests++;
}

static __attribute__((noinline, unused)) int is_high(int pin) {
    return PINS >> pin & 1;
}

static void put(uint8_t byte) {
    while (!(USART(0) & 0x80)) {}
    USART(4) = byte;
}

static int address_sensor(uint32_t direction) {
    I2C(0) = 0x101;
    while (!(I2C(0x14) & 1)) {}
    I2C(0x10) = 0x48 << 1 | direction;
    while (!(I2C(0x14) & 0x402)) {}
    return I2C(0x18) && !(I2C(0x14) & 0x400);
}

static uint8_t read_sensor(void) {
    if (!address_sensor(0)) return 0;
    I2C(0x10) = 0x0f;
    while (!(I2C(0x14) & 4)) {}
    address_sensor(1);
    I2C(0) = 0x201;
    while (!(I2C(0x14) & 0x40)) {}
    return I2C(0x10);
}

static uint8_t read_adc(void) {
    ADC(0x34) = 3;
    ADC(8) = 1 | 1u << 30;
    while (!(ADC(0) & 2)) {}
    return ADC(0x4c) >> 4;
}

static void listen(void) {
    USART(0xc) = 0x202c;
    REGISTER(0xe000e104) = 1 << (USART2_INTERRUPT - 32);
}

void reset_handler(void) {
    uint8_t way = '-';
    ticks = requests = 0;
    REGISTER(0xe000e014) = 160000;
    REGISTER(0xe000e010) = 7;
#if defined WAITS
    while (!is_high(13)) {}
    while (!is_high(2)) {}
#elif defined HALTS
    while (is_high(13)) {}
#elif defined SLOW
    if (!is_high(13)) {
        way = 's';
        while (ticks < 2000) __asm__ volatile("wfi");
    }
#elif defined BUFFERS
    listen();
    while (!is_high(13)) __asm__ volatile("wfi");
#elif defined ONLY_LOOKS
    (void)PINS;
#endif
    const uint8_t reading = read_adc(), sensor = read_sensor();
    listen();
    for (uint32_t answered = 0;; answered++) {
        while (answered == requests) __asm__ volatile("wfi");
        put(way), put(reading), put(sensor);
    }
}

__attribute__((section(".boot"), used)) static const void *const vectors[16 + USART2_INTERRUPT + 1] = {
    stack_top,
    reset_handler,
    [15] = on_tick,
    [16 + USART2_INTERRUPT] = on_byte,
};
