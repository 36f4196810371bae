// A device for updater.toml, on a Cortex-M. Each bug needs a login, and two
// further requests.
#include <stdbool.h>

#include "bare_metal.h"
#include "mps2.h"

enum {
    NONE,
    EMPTY_IMAGE,   // login, begin with no bytes, finish: the last byte of the image
                   // is read
    LAST_SLOT,     // login, select the slot that has no driver, begin
    SECOND_LEVEL,  // login, unlock with a key, then one address of the calibration
};
#ifndef BUG
#define BUG NONE
#endif

enum {
    PING = 1,
    STATUS,
    SET_RATE,
    LOGIN,
    LOGOUT,
    SELECT,
    BEGIN,
    WRITE,
    FINISH,
    UNLOCK,
    CALIBRATE,
    REFUSED = 0x7f
};
enum { MAX_PAYLOAD = 40 };

#define NOINLINE __attribute__((noinline)) static

typedef void (*Action)(void);

static volatile bool logged_in, is_unlocked, is_open;
static volatile uint32_t slot, image_size, written, rate, work;
static volatile uint8_t image[256];
static volatile Action missing;
static uint8_t frame[MAX_PAYLOAD + 2];

static void erase(void) {
    work++;
}

static uint32_t word_at(const uint8_t *bytes) {
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

NOINLINE bool login(const uint8_t *password, unsigned size) {
    static const volatile char secret[] = "fieldtech";
    if (size != sizeof secret - 1) return false;
    for (unsigned at = 0; at < size; at++)
        if (password[at] != secret[at]) return false;
    return logged_in = true;
}

NOINLINE bool begin(uint32_t size) {
    static const volatile Action erasers[6] = {erase, erase, erase, erase, erase};
    if (size > sizeof image || (!size && BUG != EMPTY_IMAGE)) return false;
    erasers[slot]();
    image_size = size;
    written = 0;
    return is_open = true;
}

NOINLINE bool write(const uint8_t *data, unsigned size) {
    if (!is_open || size > image_size - written) return false;
    while (size--) image[written++] = *data++;
    return true;
}

NOINLINE bool finish(void) {
    if (!is_open || written != image_size) return false;
    is_open = false;
    return image[(image_size - 1) & 0x0fffffff] != 0xff;
}

NOINLINE bool calibrate(uint32_t address) {
    if (!is_unlocked) return false;
    if (BUG == SECOND_LEVEL && address == 0x1fff7a2c) missing();
    return true;
}

static bool serve(uint8_t type, const uint8_t *rest, unsigned size) {
    if (type == PING || type == STATUS) return !size;
    if (type == SET_RATE && size == 4) return rate = word_at(rest), true;
    if (type == LOGIN) return login(rest, size);
    if (!logged_in) return false;
    if (type == LOGOUT && !size) return logged_in = is_unlocked = is_open = false, true;
    if (type == SELECT && size == 1 && rest[0] < (BUG == LAST_SLOT ? 6 : 5)) return slot = rest[0], true;
    if (type == BEGIN && size == 4) return begin(word_at(rest));
    if (type == WRITE) return write(rest, size);
    if (type == FINISH && !size) return finish();
    if (type == UNLOCK && size == 4) return is_unlocked = word_at(rest) == 0x51c3e7a9;
    return type == CALIBRATE && size == 4 && calibrate(word_at(rest));
}

static uint8_t sum(const uint8_t *bytes, unsigned size) {
    uint8_t total = 0;
    while (size--) total += *bytes++;
    return total;
}

// Frames are COBS, with a sum. No reply has a zero in it.
static void receive(uint8_t byte) {
    static unsigned size, left, code;
    static bool bad;
    if (!byte) {
        if (!bad && !left && size >= 2 && sum(frame, size - 1) == frame[size - 1]) {
            const uint8_t type = serve(frame[0], frame + 1, size - 2) ? 0x80 | frame[0] : REFUSED;
            put(3), put(type), put(type), put(0);
        }
        size = left = code = bad = false;
        return;
    }
    const bool is_data = left, is_zero = !left && code && code != 0xff;
    bad |= (is_data || is_zero) && size == MAX_PAYLOAD + 1;
    if ((is_data || is_zero) && !bad) frame[size++] = is_data ? byte : 0;
    left = is_data ? left - 1 : (code = byte) - 1;
}

void reset_handler(void) {
    initialize_ram();
    UART_CONTROL = UART_TX | UART_RX;
    for (;;)
        if (UART_STATE & UART_RX) receive((uint8_t)UART_DATA);
}

__attribute__((section(".boot"), used)) static const void *const vectors[] = {__stack_top, reset_handler};
