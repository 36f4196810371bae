// Functions that read the firmware's own image, as a self-test does, beside overruns that must still be caught.
#include <minrpc.h>
#include <string.h>

#define FUNCTION(name) \
    int name(TVMValue *args, int *codes, int count, TVMValue *result, int *result_code, void *resource)
#define ARGUMENT(index) ((uintptr_t)args[index].v_int64)

static volatile uint32_t sink;
static const uint8_t table[5] = {1, 2, 3, 4, 5};
static uint8_t packet[5];

static void *hidden(const void *pointer) {
    __asm__ volatile("" : "+r"(pointer) : : "memory");
    return (void *)pointer;
}

__attribute__((noinline)) static uint32_t sum(const uint8_t *bytes, size_t size) {
    uint32_t total = 0;
    while (size--) total += *bytes++;
    return total;
}

// These take a start and a size.
FUNCTION(sum_bytes) {
    sink = sum((const uint8_t *)ARGUMENT(0), ARGUMENT(1));
    return 0;
}

FUNCTION(sum_words) {
    for (size_t at = 0; at < ARGUMENT(1) / 4; at++) sink += ((const uint32_t *)ARGUMENT(0))[at];
    return 0;
}

FUNCTION(sum_copies) {
    uint8_t page[100];
    for (size_t at = 0; at + sizeof page <= ARGUMENT(1); at += sizeof page) {
        memcpy(page, (const uint8_t *)ARGUMENT(0) + at, *(size_t *)hidden(&(size_t){sizeof page}));
        sink += page[0];
    }
    return 0;
}

FUNCTION(compare) {
    sink = (uint32_t)memcmp((const void *)ARGUMENT(0), hidden((const void *)ARGUMENT(0)), ARGUMENT(1));
    return 0;
}

// These take a size.
FUNCTION(sum_packet) {
    sink = sum(hidden(packet), ARGUMENT(0));
    return 0;
}

FUNCTION(copy_table) {
    uint8_t copy[16];
    memcpy(copy, hidden(table), ARGUMENT(0));
    sink = *(uint8_t *)hidden(copy);
    return 0;
}

FUNCTION(read_table) {
    sink = ((const uint8_t *)hidden(table))[ARGUMENT(0) - 1];
    return 0;
}
