// Keeps two numbers in the flash of an STM32G0, for store.toml. Each save adds a record to one of two pages; when
// that is full, the other is erased and takes over. A record counts once its last double word is there.
//   -DERASES_FIRST     has one page, which each save erases and then writes
//   -DTWO_STEPS        marks the record as whole before its second number is written
//   -DANSWERS_FIRST    answers a save, and writes a little later
//   -DNO_CHECK         trusts a record's mark, which a torn write can leave beside wrong numbers
//   -DTIDIES_AT_BOOT   after a record that is not whole, erases its page at boot and writes the last one again
//   -DHALTS_AT_BOOT    halts at such a record
//   -DSTUCK_AFTER_CUT  takes the place of such a record for free, and so cannot save there
//   -DCOUNTS_BOOTS     adds one to `a` at each boot, and saves that
#include <stdbool.h>
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define OWN_FRAME __attribute__((noinline))

enum { USART = 0x40004400, STATUS = 0x1c, RECEIVE = 0x24, TRANSMIT = 0x28, RXNE = 0x20, TXE = 0x80, TC = 0x40 };
enum { FLASH = 0x08000000, FLASH_KEY = 0x40022008, FLASH_STATUS = 0x40022010, FLASH_CONTROL = 0x40022014 };
enum { BUSY = 1 << 16, START = 1 << 16, PROGRAM = 1, ERASE = 2, PAGE_SIZE = 0x800, FIRST_PAGE = 24 };
enum { SLOTS = 2 };  // used in each page, so that a few saves fill one
enum { PING = 1, SET, GET, SAVE, REPLY = 0x80 };

typedef struct {
    uint32_t a, unused, b, unused_too, number, check;
} Record;

extern uint32_t stack_top[];
static Record current;
static uint32_t next_slot;

static const volatile Record *slot(uint32_t index) {
    return (const Record *)(FLASH + (FIRST_PAGE + index / SLOTS) * PAGE_SIZE) + index % SLOTS;
}

static uint32_t check_of(const volatile Record *record) {
    return (record->a * 0x9e3779b1u ^ record->b * 0x85ebca6bu ^ record->number) & 0x7fffffff;
}

static bool is_whole(const volatile Record *record) {
#if defined(NO_CHECK) || defined(TWO_STEPS)
    return record->number != UINT32_MAX;
#else
    return record->check == check_of(record);
#endif
}

static bool is_blank(const volatile Record *record) {
    return (record->a & record->unused & record->b & record->unused_too & record->number & record->check) == UINT32_MAX;
}

static void await_flash(void) {
    while (REGISTER(FLASH_STATUS) & BUSY) {}
}

OWN_FRAME void erase_page(uint32_t page) {
    REGISTER(FLASH_CONTROL) = ERASE | (FIRST_PAGE + page) << 3 | START;
    await_flash();
}

OWN_FRAME void program(const volatile uint32_t *at, uint32_t low, uint32_t high) {
    REGISTER(FLASH_CONTROL) = PROGRAM;
    REGISTER(at) = low;
    REGISTER(at + 1) = high;
    await_flash();
}

OWN_FRAME void save(void) {
#ifdef ERASES_FIRST
    next_slot = 0;
#endif
    if (next_slot % SLOTS == 0) erase_page(next_slot / SLOTS);
    const volatile Record *record = slot(next_slot);
    current.number++;
    program(&record->a, current.a, 0);
#ifdef TWO_STEPS
    program(&record->number, current.number, check_of(&current));
    program(&record->b, current.b, 0);
#else
    program(&record->b, current.b, 0);
    program(&record->number, current.number, check_of(&current));
#endif
    next_slot = (next_slot + 1) % (2 * SLOTS);
}

OWN_FRAME void load(void) {
    current.a = current.b = current.number = next_slot = 0;
    for (uint32_t index = 0; index < 2 * SLOTS; index++) {
        const volatile Record *record = slot(index);
        if (!is_whole(record) || record->number < current.number) continue;
        current.a = record->a;
        current.b = record->b;
        current.number = record->number;
        next_slot = (index + 1) % (2 * SLOTS);
    }
    if (next_slot % SLOTS == 0 || is_blank(slot(next_slot))) return;
#if defined(HALTS_AT_BOOT)
    for (;;) {}
#elif defined(TIDIES_AT_BOOT)
    next_slot -= next_slot % SLOTS;
    save();
#elif !defined(STUCK_AFTER_CUT)
    next_slot = (next_slot + 1) % (2 * SLOTS);
#endif
}

static uint8_t get(void) {
    while (!(REGISTER(USART + STATUS) & RXNE)) {}
    return REGISTER(USART + RECEIVE);
}

static void put(uint8_t byte) {
    while (!(REGISTER(USART + STATUS) & TXE)) {}
    REGISTER(USART + TRANSMIT) = byte;
}

// The frames are SLIP's. No value that the description allows needs an escape.
OWN_FRAME void serve(const uint8_t *request, uint32_t size) {
    const uint8_t command = request[0];
    if (command < PING || command > SAVE || size != (command == SET ? 3 : 1)) return;
    if (command == SET && (request[1] > 100 || request[2] > 100)) return;
    if (command == SET) current.a = request[1], current.b = request[2];
#ifndef ANSWERS_FIRST
    if (command == SAVE) save();
#endif
    put(REPLY | command);
    if (command == GET) put(current.a & 0x7f), put(current.b & 0x7f);
    put(0xc0);
#ifdef ANSWERS_FIRST
    while (!(REGISTER(USART + STATUS) & TC)) {}
    if (command == SAVE) save();
#endif
}

void reset_handler(void) {
    REGISTER(FLASH_KEY) = 0x45670123;
    REGISTER(FLASH_KEY) = 0xcdef89ab;
    load();
#ifdef COUNTS_BOOTS
    current.a++;
    save();
#endif
    REGISTER(USART) = 0xd;
    uint8_t request[4];
    for (uint32_t size = 0;;) {
        const uint8_t byte = get();
        if (byte == 0xc0 && size) serve(request, size);
        if (byte == 0xc0) size = 0;
        else if (size < sizeof request) request[size++] = byte;
    }
}

__attribute__((section(".boot"), used)) static const void *const vectors[] = {stack_top, reset_handler};
