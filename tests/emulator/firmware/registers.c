// Does what the host says with any register, so that a test can try a model through its registers. Its own port
// is a CMSDK UART that registers.py adds to the board, so every peripheral of the chip is left to the test.
//   r SIZE ADDRESS        reads, and answers with a word
//   w SIZE ADDRESS VALUE  writes
//   c 0 ADDRESS           calls a function, and answers with its result
// Each interrupt is counted in `interrupts`, and then switched off, since nothing here clears its cause.
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define PORT_DATA REGISTER(0xb0000000)
#define PORT_STATE REGISTER(0xb0000004)
#define PORT_CONTROL REGISTER(0xb0000008)
#define NVIC_ICER 0xe000e180

enum { FIRST_INTERRUPT = 16, INTERRUPTS = 112 };

extern uint32_t stack_top[];
volatile uint8_t interrupts[INTERRUPTS];

static uint8_t get(void) {
    while (!(PORT_STATE & 2)) {}
    return PORT_DATA;
}

static uint32_t get_word(void) {
    uint32_t word = 0;
    for (int shift = 0; shift < 32; shift += 8) word |= (uint32_t)get() << shift;
    return word;
}

static void put_word(uint32_t word) {
    for (int shift = 0; shift < 32; shift += 8) PORT_DATA = word >> shift & 0xff;
}

static void on_interrupt(void) {
    uint32_t number;
    __asm__ volatile("mrs %0, ipsr" : "=r"(number));
    number -= FIRST_INTERRUPT;
    interrupts[number]++;
    REGISTER(NVIC_ICER + number / 32 * 4) = 1u << number % 32;
}

void reset_handler(void) {
    PORT_CONTROL = 3;
    for (;;) {
        const uint8_t command = get(), size = get();
        const uint32_t address = get_word();
        if (command == 'c') {
            put_word(((uint32_t (*)(void))address)());
        } else if (command == 'r') {
            if (size == 1) put_word(*(volatile uint8_t *)address);
            else if (size == 2) put_word(*(volatile uint16_t *)address);
            else put_word(REGISTER(address));
        } else {
            const uint32_t value = get_word();
            if (size == 1) *(volatile uint8_t *)address = value;
            else if (size == 2) *(volatile uint16_t *)address = value;
            else REGISTER(address) = value;
        }
    }
}

__attribute__((section(".boot"), used)) static const void *const vectors[FIRST_INTERRUPT + INTERRUPTS] = {
    stack_top,
    reset_handler,
    [FIRST_INTERRUPT... FIRST_INTERRUPT + INTERRUPTS - 1] = on_interrupt,
};
