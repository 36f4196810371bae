// An STM32G0 that speaks enough of SMP on a raw UART to be updated, and swaps two slots as MCUboot does. The images
// are only data: this code runs whichever is in the first slot. Each step of a swap is marked in a page of status.
//   -DSWAPS_IN_RAM    keeps a page in RAM, and not in the scratch page, while it swaps
//   -DNEVER_REVERTS   keeps an image that was not confirmed
//   -DKEEPS_STATUS    does not erase the status before an upload, so only the first update works
#include <stdbool.h>
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define OWN_FRAME __attribute__((noinline))

enum { USART = 0x40004400, STATUS = 0x1c, RECEIVE = 0x24, TRANSMIT = 0x28, RXNE = 0x20, TC = 0x40, TXE = 0x80 };
enum { FLASH = 0x08000000, FLASH_KEY = 0x40022008, FLASH_STATUS = 0x40022010, FLASH_CONTROL = 0x40022014 };
enum { BUSY = 1 << 16, START = 1 << 16, PROGRAM = 1, ERASE = 2, PAGE = 0x800 };
enum { SLOT_PAGES = 2, FIRST_SLOT = 0x08008000, SECOND_SLOT = 0x08009000, SCRATCH = 0x0800a000, MARKS = 0x0800a800 };
enum { STEPS = 3 * SLOT_PAGES, PENDING = 0, FIRST_SWAP = 1, FIRST_REVERT = FIRST_SWAP + STEPS };  // marks
enum { MAGIC_LOW = 0xb83d, HEADER_SIZE = 8, BUFFER_SIZE = 256, HASH_SIZE = 32, TLV_HEADERS = 8 };
enum { UNSIGNED = 0, BYTES = 2, TEXT = 3, ARRAY = 4, MAP = 5, SIMPLE = 7, FALSE = 20, TRUE = 21 };  // CBOR
enum { OS_RESET = 0x0005, OS_PARAMETERS = 0x0006, IMAGE_STATE = 0x0100, IMAGE_UPLOAD = 0x0101, WRITE = 2 };

extern uint32_t stack_top[];
static uint8_t request[BUFFER_SIZE], reply[BUFFER_SIZE];
static uint32_t reply_size, uploaded;

static void await_flash(void) {
    while (REGISTER(FLASH_STATUS) & BUSY) {}
}

OWN_FRAME void erase(uint32_t address) {
    REGISTER(FLASH_CONTROL) = ERASE | (address - FLASH) / PAGE << 3 | START;
    await_flash();
}

OWN_FRAME void program(uint32_t address, const volatile uint8_t *bytes, uint32_t size) {
    REGISTER(FLASH_CONTROL) = PROGRAM;
    for (uint32_t at = 0; at < size; at += 4) {
        REGISTER(address + at) = bytes[at] | bytes[at + 1] << 8 | bytes[at + 2] << 16 | (uint32_t)bytes[at + 3] << 24;
        await_flash();
    }
}

static bool is_marked(uint32_t mark) {
    return (REGISTER(MARKS + 8 * mark) & REGISTER(MARKS + 8 * mark + 4)) != UINT32_MAX;
}

static void set_mark(uint32_t mark) {
    static const uint8_t zeros[8];
    program(MARKS + 8 * mark, zeros, sizeof zeros);
}

OWN_FRAME void copy_page(uint32_t to, uint32_t from) {
#ifdef SWAPS_IN_RAM
    static volatile uint8_t page[PAGE];
    for (uint32_t at = 0; to == SCRATCH && at < PAGE; at++) page[at] = ((const volatile uint8_t *)from)[at];
    if (to == SCRATCH) return;
    if (from == SCRATCH) from = (uint32_t)page;
#endif
    erase(to);
    program(to, (const volatile uint8_t *)from, PAGE);
}

OWN_FRAME void swap(uint32_t first_mark) {
    for (uint32_t page = 0, mark = first_mark; page < SLOT_PAGES; page++) {
        const uint32_t places[] = {SCRATCH, SECOND_SLOT + page * PAGE, FIRST_SLOT + page * PAGE, SCRATCH};
        for (uint32_t step = 0; step < 3; step++, mark++) {
            if (is_marked(mark)) continue;
            copy_page(places[step], places[step + 1]);
            set_mark(mark);
        }
    }
}

OWN_FRAME void boot(void) {
    if (!is_marked(PENDING)) return;
    if (!is_marked(FIRST_SWAP + STEPS - 1)) swap(FIRST_SWAP);
#ifndef NEVER_REVERTS
    else swap(FIRST_REVERT);
#endif
}

static void put_head(uint32_t type, uint32_t value) {
    reply[reply_size++] = type << 5 | (value < 24 ? value : 25);
    if (value < 24) return;
    reply[reply_size++] = value >> 8;
    reply[reply_size++] = value;
}

static void put_entry(const char *key, uint32_t type, uint32_t value) {
    uint32_t size = 0;
    while (((const volatile char *)key)[size]) size++;
    put_head(TEXT, size);
    while (*key) reply[reply_size++] = *key++;
    put_head(type, value);
}

static uint32_t take_head(const uint8_t **next) {
    uint32_t value = *(*next)++ & 31;
    if (value < 24) return value;
    const uint32_t size = 1u << (value - 24);
    value = 0;
    for (uint32_t at = 0; at < size; at++) value = value << 8 | *(*next)++;
    return value;
}

// The number or the size for the key that starts with this letter, and then `*data` is where its bytes are.
static uint32_t value_of(char letter, const uint8_t **data) {
    *data = request + HEADER_SIZE;
    for (uint32_t left = take_head(data); left && *data < request + BUFFER_SIZE; left--) {
        const uint32_t key_size = take_head(data);
        const bool is_wanted = **data == letter;
        *data += key_size;
        const uint32_t type = **data >> 5, value = take_head(data);
        if (is_wanted) return value;
        if (type == BYTES) *data += value;
    }
    return 0;
}

static bool has_image(uint32_t slot) {
    return (REGISTER(slot) & 0xffff) == MAGIC_LOW && REGISTER(slot + 12) < SLOT_PAGES * PAGE;
}

static void list_images(void) {
    put_head(MAP, 1);
    put_entry("images", ARRAY, has_image(FIRST_SLOT) + has_image(SECOND_SLOT));
    for (uint32_t slot = FIRST_SLOT; slot <= SECOND_SLOT; slot += SLOT_PAGES * PAGE) {
        if (!has_image(slot)) continue;
        const volatile uint8_t *hash = (uint8_t *)slot + (REGISTER(slot + 8) & 0xffff) + REGISTER(slot + 12) + TLV_HEADERS;
        put_head(MAP, 3);
        put_entry("slot", UNSIGNED, slot == SECOND_SLOT);
        put_entry("active", SIMPLE, slot == FIRST_SLOT ? TRUE : FALSE);
        put_entry("hash", BYTES, HASH_SIZE);
        for (uint32_t at = 0; at < HASH_SIZE; at++) reply[reply_size++] = hash[at];
    }
}

OWN_FRAME void upload(void) {
    const uint8_t *data;
    const uint32_t offset = value_of('o', &data), size = value_of('d', &data) & ~7u;
    if (!offset) {
#ifndef KEEPS_STATUS
        erase(MARKS);
#endif
        for (uint32_t page = 0; page < SLOT_PAGES; page++) erase(SECOND_SLOT + page * PAGE);
        uploaded = 0;
    }
    if (offset == uploaded && offset + size <= SLOT_PAGES * PAGE) {
        program(SECOND_SLOT + offset, data, size);
        uploaded += size;
    }
    put_head(MAP, 1);
    put_entry("off", UNSIGNED, uploaded);
}

static void serve(void) {
    const uint32_t command = request[5] << 8 | request[7];
    reply_size = HEADER_SIZE;
    if (command == IMAGE_UPLOAD) {
        upload();
    } else if (command == IMAGE_STATE) {
        if ((request[0] & 7) == WRITE && !is_marked(PENDING)) set_mark(PENDING);
        list_images();
    } else if (command == OS_PARAMETERS) {
        put_head(MAP, 2);
        put_entry("buf_size", UNSIGNED, BUFFER_SIZE);
        put_entry("buf_count", UNSIGNED, 1);
    } else {
        put_head(MAP, 1);
        put_entry("rc", UNSIGNED, command == OS_RESET ? 0 : 8);
    }
    request[0]++;
    request[3] = reply_size - HEADER_SIZE;
    for (uint32_t at = 0; at < reply_size; at++) {
        while (!(REGISTER(USART + STATUS) & TXE)) {}
        REGISTER(USART + TRANSMIT) = at < HEADER_SIZE ? request[at] : reply[at];
    }
    while (!(REGISTER(USART + STATUS) & TC)) {}
    if (command == OS_RESET) REGISTER(0xe000ed0c) = 0x05fa0004;
}

void reset_handler(void) {
    REGISTER(FLASH_KEY) = 0x45670123;
    REGISTER(FLASH_KEY) = 0xcdef89ab;
    uploaded = 0;
    boot();
    REGISTER(USART) = 0xd;
    for (;;) {
        for (uint32_t at = 0; at < BUFFER_SIZE && (at < HEADER_SIZE || at < HEADER_SIZE + (uint32_t)request[3]); at++) {
            while (!(REGISTER(USART + STATUS) & RXNE)) {}
            request[at] = REGISTER(USART + RECEIVE);
        }
        serve();
    }
}

__attribute__((section(".boot"), used)) static const void *const vectors[] = {stack_top, reset_handler};
