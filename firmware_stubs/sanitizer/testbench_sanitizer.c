// The run time of AddressSanitizer and UBSan for Cortex-M and RV32 firmware in testbench's emulator. Compile it
// with the rest of the firmware, with the flags that `testbench firmware sanitizer` prints.
//
// Each 8 bytes of memory have a byte of shadow. It is 0 if all of them may be used, 1 to 7 if only the first so
// many may, and otherwise says why none may. The emulator supplies the shadow, so it takes none of the chip's RAM,
// and such a build cannot run on a chip. A failed check stops at a breakpoint, and the host words the report.
#include <stddef.h>
#include <stdint.h>

// The start of 512 MiB at which the board has nothing. The compiler's flags must give the same address.
#ifndef TESTBENCH_SHADOW
#define TESTBENCH_SHADOW 0xc0000000
#endif

// Link-time optimization would drop these before the compiler has made its calls to them.
#define UNCHECKED __attribute__((no_sanitize("address", "kernel-address", "undefined")))
#define PUBLIC UNCHECKED __attribute__((used))
#define QUOTE(text) #text
#define QUOTE_VALUE(macro) QUOTE(macro)

enum { GRANULE = 8 };
enum { BEFORE_ALLOCA = 0xca, AFTER_ALLOCA = 0xcb, FRAME_START = 0xf1, FRAME_GAP = 0xf2, FRAME_END = 0xf3 };
enum { POISONED = 0xf7, OUT_OF_SCOPE = 0xf8, AFTER_GLOBAL = 0xf9, AROUND_BLOCK = 0xfa, FREED = 0xfd };
enum { BEFORE_CONSTANT = 0xf6 };  // may be used, as 0 may: see "Reads of the image"

// Volatile, so that no loop becomes a call of memset.
#define SHADOW(address) (*(volatile uint8_t *)((uintptr_t)(address) / GRANULE + TESTBENCH_SHADOW))

// ---- Reports

typedef struct {
    const char *check;      // "read", "write", "free", or the name of a UBSan handler
    uintptr_t values[3];    // an address, a size and the library function; or the handler's arguments
    const void *arguments;  // as given to testbench_set_arguments
    size_t argument_count;
} Report;

static const void *arguments;
static size_t argument_count;

// The host looks for the text, so it needs no symbol. Weak, so that callers assume nothing and keep their frames.
__attribute__((naked, weak)) PUBLIC void testbench_sanitizer_stop(__attribute__((unused)) const Report *report) {
    __asm__(
#ifdef __riscv
        "1: ebreak\n j 1b\n"
#else
        "1: bkpt #0\n b 1b\n"
#endif
        ".ascii \"testbench sanitizer\"\n .byte 2\n"  // and the version of Report and of the shadow
        ".4byte " QUOTE_VALUE(TESTBENCH_SHADOW));
}

UNCHECKED static void fail(const char *check, uintptr_t first, uintptr_t second, uintptr_t third) {
    const Report report = {check, {first, second, third}, arguments, argument_count};
    testbench_sanitizer_stop(&report);
}

// While a function runs for the host: a start and a size for each of its arguments, so that reports can name them.
PUBLIC void testbench_set_arguments(const void *spans, size_t count) {
    arguments = spans;
    argument_count = count;
}

// ---- The shadow. A granule can only have its end closed, so each function errs towards leaving bytes open.

UNCHECKED static void fill_shadow(uintptr_t shadow, size_t size, uint8_t value) {
    const uintptr_t end = shadow + size;
    for (; shadow < end && shadow % 4; shadow++) *(volatile uint8_t *)shadow = value;
    for (; end - shadow >= 4; shadow += 4) *(volatile uint32_t *)shadow = value * 0x01010101u;
    for (; shadow < end; shadow++) *(volatile uint8_t *)shadow = value;
}

UNCHECKED static uintptr_t open_bytes(uintptr_t address) {
    const uint8_t shadow = SHADOW(address);
    return !shadow || shadow == BEFORE_CONSTANT ? GRANULE : shadow < GRANULE ? shadow : 0;
}

PUBLIC void testbench_poison(const volatile void *memory, size_t size, uint8_t why) {
    uintptr_t start = (uintptr_t)memory, end = start + size;
    if (!size) return;
    if (open_bytes(end) <= end % GRANULE) end += -end % GRANULE;  // nothing after it in that granule is open
    if (start % GRANULE) {
        if (start / GRANULE == end / GRANULE) return;
        if (open_bytes(start) > start % GRANULE) SHADOW(start) = start % GRANULE;
        start += -start % GRANULE;
    }
    fill_shadow((uintptr_t)&SHADOW(start), (end - start) / GRANULE, why);
}

PUBLIC void __asan_poison_memory_region(const volatile void *memory, size_t size) {
    testbench_poison(memory, size, POISONED);
}

PUBLIC void __asan_unpoison_memory_region(const volatile void *memory, size_t size) {
    const uintptr_t start = (uintptr_t)memory, end = start + size;
    if (!size) return;
    fill_shadow((uintptr_t)&SHADOW(start), end / GRANULE - start / GRANULE, 0);
    if (open_bytes(end) < end % GRANULE) SHADOW(end) = end % GRANULE;
}

// ---- Reads of the image. Firmware that sums or sends its own flash goes through the redzones of its constants.
// Unlike an overrun, it comes to them from outside any constant. So the bytes before the constants are marked, and
// an instruction or a call that has read those is a reader of the image, which may go on through those redzones.

enum { MARK_SIZE = 64, MOST_READERS = 16 };  // the mark is wide enough for each load of an unrolled loop

#define CALLER ((uintptr_t)__builtin_return_address(0))

static uintptr_t readers[MOST_READERS];
static unsigned newest_reader;
static volatile char in_data = 1;  // only its address is used

// Flash has a sixteenth of the address space to itself. Where all is in one RAM, the variables come last, in either order
// of .data and .bss. Those that were linked before this file's then pass for constants, which can only hide a read.
UNCHECKED static int is_among_constants(uintptr_t address) {
    const uintptr_t code = (uintptr_t)testbench_sanitizer_stop, bss = (uintptr_t)readers;
    if (address >> 28 != code >> 28) return 0;
    return bss >> 28 != code >> 28 || (address < bss && address < (uintptr_t)&in_data);
}

UNCHECKED static void mark_before(uintptr_t constant) {
    for (uintptr_t at = constant; at >= GRANULE && constant - at < MARK_SIZE && !SHADOW(at - 1); at -= GRANULE) {
        SHADOW(at - 1) = BEFORE_CONSTANT;
    }
}

UNCHECKED static int is_reader(uintptr_t place) {
    for (int index = 0; place && index < MOST_READERS; index++) {
        if (readers[(newest_reader - index) % MOST_READERS] == place) return 1;
    }
    return 0;
}

// Whether the first `size` bytes of a granule whose shadow is not 0 may be used.
UNCHECKED static int may_use(uintptr_t granule, size_t size, uintptr_t place) {
    const uint8_t shadow = SHADOW(granule);
    if (shadow == BEFORE_CONSTANT && place && !is_reader(place)) readers[++newest_reader % MOST_READERS] = place;
    if (size <= open_bytes(granule)) return 1;
    const uint8_t why = shadow < GRANULE ? SHADOW(granule + GRANULE) : shadow;
    return why == AFTER_GLOBAL && is_among_constants(granule) && is_reader(place);
}

// `place` is where the firmware reads from, or 0 for an access that is never one of the image.
UNCHECKED static void check_at(uintptr_t place, const char *access, const volatile void *memory, size_t size,
                               const char *function) {
    uintptr_t granule = (uintptr_t)memory & -(uintptr_t)GRANULE;
    size_t left = size + (uintptr_t)memory % GRANULE;
    if (!size) return;
    if (left < size) left = SIZE_MAX;
    for (;; left -= GRANULE, granule += GRANULE) {
        if (SHADOW(granule) && !may_use(granule, left < GRANULE ? left : GRANULE, place)) {
            fail(access, (uintptr_t)memory, size, (uintptr_t)function);
            return;
        }
        if (left <= GRANULE) return;
    }
}

UNCHECKED static void check(const char *access, const volatile void *memory, size_t size, const char *function) {
    check_at(0, access, memory, size, function);
}

// ---- What instrumented code calls. A large function calls a check. A small one has it inline, and calls a report
// for any shadow that it does not know to be open.

#define ACCESS(kind, access, place, size)                                                                    \
    PUBLIC void __asan_report_##kind##size##_noabort(void *at) { check_at(place, access, at, size, NULL); }  \
    PUBLIC void __asan_##kind##size##_noabort(void *at) { check_at(place, access, at, size, NULL); }
#define ACCESSES(kind, access, place)                                                                        \
    ACCESS(kind, access, place, 1) ACCESS(kind, access, place, 2) ACCESS(kind, access, place, 4)             \
    ACCESS(kind, access, place, 8) ACCESS(kind, access, place, 16)                                           \
    PUBLIC void __asan_report_##kind##_n_noabort(void *at, int size) { check_at(place, access, at, size, NULL); } \
    PUBLIC void __asan_##kind##N_noabort(void *at, int size) { check_at(place, access, at, size, NULL); }
ACCESSES(load, "read", CALLER)
ACCESSES(store, "write", 0)

typedef struct {
    uintptr_t start, size, size_with_redzone, for_the_host[5];
} Global;

// From constructors, which run after the start-up code has swept over .data and .bss.
PUBLIC void __asan_register_globals(void *globals, int count) {
    for (const Global *global = globals; count--; global++) {
        if (is_among_constants(global->start)) {
            __asan_unpoison_memory_region((void *)global->start, global->size);  // the next one's mark may be on it
            mark_before(global->start);
        }
        testbench_poison((void *)(global->start + global->size), global->size_with_redzone - global->size, AFTER_GLOBAL);
    }
}

PUBLIC void __asan_unregister_globals(void *globals, int count) { (void)globals, (void)count; }
PUBLIC void __asan_before_dynamic_init(const void *module) { (void)module; }
PUBLIC void __asan_after_dynamic_init(void) {}

PUBLIC void __asan_poison_stack_memory(void *at, int size) {
    testbench_poison(at, (size + GRANULE - 1) & -GRANULE, OUT_OF_SCOPE);
}

PUBLIC void __asan_unpoison_stack_memory(void *at, int size) { __asan_unpoison_memory_region(at, size); }

#define SET_SHADOW(value) \
    PUBLIC void __asan_set_shadow_##value(uintptr_t shadow, size_t size) { fill_shadow(shadow, size, 0x##value); }
SET_SHADOW(00) SET_SHADOW(f1) SET_SHADOW(f2) SET_SHADOW(f3) SET_SHADOW(f5) SET_SHADOW(f8)

// The compiler leaves 32 bytes before an array of variable length, and 32 or more after it.
PUBLIC void __asan_alloca_poison(void *array, int size) {
    testbench_poison((char *)array - 32, 32, BEFORE_ALLOCA);
    testbench_poison((char *)array + size, (-size & 31) + 32, AFTER_ALLOCA);
}

PUBLIC void __asan_allocas_unpoison(void *top, int bottom) {
    if (top && (uintptr_t)top < (uintptr_t)bottom) __asan_unpoison_memory_region(top, (uintptr_t)bottom - (uintptr_t)top);
}

UNCHECKED static int is_of_a_frame(uint8_t shadow) {
    return (shadow >= FRAME_START && shadow <= FRAME_END) || shadow == OUT_OF_SCOPE || shadow == BEFORE_ALLOCA ||
           shadow == AFTER_ALLOCA;
}

// Before a longjmp, say, which leaves frames without clearing their redzones. Nothing tells where a task's stack
// ends, so this stops at the first redzone that is not a frame's.
PUBLIC void __asan_handle_no_return(void) {
    enum { DEEPEST = 16384 };
    uintptr_t at = (uintptr_t)__builtin_frame_address(0);
    for (const uintptr_t end = at + DEEPEST; at < end; at += GRANULE) {
        const uint8_t shadow = SHADOW(at);
        if (!shadow) continue;
        if (!is_of_a_frame(shadow < GRANULE ? SHADOW(at + GRANULE) : shadow)) return;
        SHADOW(at) = 0;
    }
}

// GCC knows the handlers' types, and they differ. Under other names it does not compare them with these.
#define UNDEFINED(name)                                                                            \
    PUBLIC void on_##name(uintptr_t data, uintptr_t left, uintptr_t right) __asm__("__ubsan_handle_" #name); \
    PUBLIC void on_##name(uintptr_t data, uintptr_t left, uintptr_t right) { fail(#name, data, left, right); }
UNDEFINED(add_overflow) UNDEFINED(sub_overflow) UNDEFINED(mul_overflow) UNDEFINED(negate_overflow)
UNDEFINED(divrem_overflow) UNDEFINED(shift_out_of_bounds) UNDEFINED(out_of_bounds) UNDEFINED(type_mismatch_v1)
UNDEFINED(vla_bound_not_positive) UNDEFINED(load_invalid_value) UNDEFINED(builtin_unreachable)
UNDEFINED(missing_return) UNDEFINED(pointer_overflow) UNDEFINED(float_cast_overflow) UNDEFINED(invalid_builtin)
UNDEFINED(nonnull_arg) UNDEFINED(nonnull_return_v1) UNDEFINED(alignment_assumption)
UNDEFINED(function_type_mismatch) UNDEFINED(implicit_conversion)

// ---- The C library was compiled without checks, so these take the place of its functions. They are weak, and a
// firmware's own, which has the checks compiled in, wins.

#define LIBRARY __attribute__((weak)) PUBLIC

UNCHECKED static void *copy(uintptr_t place, void *target, const void *source, size_t size, const char *function) {
    volatile char *to = target;
    const char *from = source;
    check_at(place, "read", source, size, function);
    check("write", target, size, function);
    if ((uintptr_t)target - (uintptr_t)source >= size) {
        while (size--) *to++ = *from++;
    } else {
        while (size--) to[size] = from[size];
    }
    return target;
}

UNCHECKED static void *fill(void *target, int byte, size_t size, const char *function) {
    check("write", target, size, function);
    for (volatile char *to = target; size--;) *to++ = (char)byte;
    return target;
}

// How many bytes come before `byte`, up to `most`. All that it looks at are checked.
UNCHECKED static size_t span(const void *text, int byte, size_t most, const char *function) {
    const volatile uint8_t *bytes = text;
    size_t size = 0;
    while (size < most && bytes[size] != (uint8_t)byte) size++;
    check("read", text, size + (size < most), function);
    return size;
}

UNCHECKED static int compare(const char *left, const char *right, size_t most, const char *function) {
    size_t at = 0;
    while (at < most && left[at] == right[at] && left[at]) at++;
    check("read", left, at + (at < most), function);
    check("read", right, at + (at < most), function);
    return at < most ? (uint8_t)left[at] - (uint8_t)right[at] : 0;
}

// Copies up to `most` characters and a terminator, and returns where that is.
UNCHECKED static char *copy_text(char *target, const char *source, size_t most, const char *function) {
    const size_t size = span(source, 0, most, function);
    check("write", target, size + 1, function);
    copy(0, target, source, size, function);
    target[size] = 0;
    return target + size;
}

LIBRARY void *memcpy(void *target, const void *source, size_t size) { return copy(CALLER, target, source, size, __func__); }
LIBRARY void *memmove(void *target, const void *source, size_t size) { return copy(CALLER, target, source, size, __func__); }
LIBRARY void *memset(void *target, int byte, size_t size) { return fill(target, byte, size, __func__); }
LIBRARY size_t strlen(const char *text) { return span(text, 0, SIZE_MAX, __func__); }
LIBRARY size_t strnlen(const char *text, size_t most) { return span(text, 0, most, __func__); }
LIBRARY int strcmp(const char *left, const char *right) { return compare(left, right, SIZE_MAX, __func__); }
LIBRARY int strncmp(const char *left, const char *right, size_t most) { return compare(left, right, most, __func__); }
LIBRARY char *stpcpy(char *target, const char *source) { return copy_text(target, source, SIZE_MAX, "strcpy"); }

LIBRARY int memcmp(const void *left, const void *right, size_t size) {
    const volatile uint8_t *ours = left, *theirs = right;
    check_at(CALLER, "read", left, size, __func__);
    check_at(CALLER, "read", right, size, __func__);
    for (size_t at = 0; at < size; at++) {
        if (ours[at] != theirs[at]) return ours[at] - theirs[at];
    }
    return 0;
}

LIBRARY void *memchr(const void *memory, int byte, size_t size) {
    const size_t at = span(memory, byte, size, __func__);
    return at < size ? (char *)memory + at : NULL;
}

LIBRARY char *strcpy(char *target, const char *source) {
    copy_text(target, source, SIZE_MAX, __func__);
    return target;
}

LIBRARY char *strncpy(char *target, const char *source, size_t size) {
    const size_t length = span(source, 0, size, __func__);
    return copy(0, fill(target, 0, size, __func__), source, length, __func__);
}

LIBRARY char *strcat(char *target, const char *source) {
    copy_text(target + span(target, 0, SIZE_MAX, __func__), source, SIZE_MAX, __func__);
    return target;
}

LIBRARY char *strncat(char *target, const char *source, size_t most) {
    copy_text(target + span(target, 0, SIZE_MAX, __func__), source, most, __func__);
    return target;
}

// ---- Heaps, through the linker's --wrap. A block gets a redzone on each side, and once it is freed it is held
// back for a while, so that a late use of it shows.
#if defined(TESTBENCH_WRAP_MALLOC) || defined(TESTBENCH_WRAP_FREERTOS)

enum { REDZONE = 16, HELD_BACK = 8 };

typedef struct {
    void *(*allocate)(size_t);
    void (*release)(void *);
    char *held[HELD_BACK];
    unsigned next;
} Heap;

UNCHECKED static size_t *size_of(void *block) { return (size_t *)((char *)block - REDZONE); }
UNCHECKED static size_t padded(size_t size) { return REDZONE + size + -size % GRANULE + REDZONE; }

// Holds `block` back in place of the oldest, which goes back to the heap. Tasks may do this at the same time.
UNCHECKED static void hold_back(Heap *heap, char *block) {
    uintptr_t mask;
#ifdef __riscv
    __asm__ volatile("csrrci %0, mstatus, 8" : "=r"(mask) : : "memory");
#else
    __asm__ volatile("mrs %0, primask\n cpsid i" : "=r"(mask) : : "memory");
#endif
    char **slot = &heap->held[heap->next++ % HELD_BACK], *oldest = *slot;
    *slot = block;
#ifdef __riscv
    __asm__ volatile("csrs mstatus, %0" : : "r"(mask & 8) : "memory");
#else
    __asm__ volatile("msr primask, %0" : : "r"(mask) : "memory");
#endif
    if (!oldest) return;
    __asan_unpoison_memory_region(oldest - REDZONE, padded(*size_of(oldest)));
    heap->release(oldest - REDZONE);
}

UNCHECKED static void *allocate(Heap *heap, size_t size) {
    const size_t total = padded(size) > size ? padded(size) : SIZE_MAX;
    char *start = heap->allocate(total);
    for (int tries = HELD_BACK; !start && tries--;) {
        hold_back(heap, NULL);
        start = heap->allocate(total);
    }
    if (!start) return NULL;
    *size_of(start + REDZONE) = size;
    testbench_poison(start, total, AROUND_BLOCK);
    __asan_unpoison_memory_region(start + REDZONE, size);
    return start + REDZONE;
}

// The C library allocates some blocks, such as strdup's, past the wrapper. They have no redzone.
UNCHECKED static int is_checked(void *block) {
    if (!block) return 0;
    const int after_redzone = SHADOW((char *)block - 1) == AROUND_BLOCK && SHADOW(size_of(block)) == AROUND_BLOCK;
    if (SHADOW(block) == FREED) fail("free", (uintptr_t)block, 0, 0);
    return after_redzone;
}

UNCHECKED static void release(Heap *heap, void *block) {
    if (!is_checked(block)) {
        heap->release(block);
        return;
    }
    fill_shadow((uintptr_t)&SHADOW(block), (*size_of(block) + GRANULE - 1) / GRANULE, FREED);
    hold_back(heap, block);
}
#endif

#ifdef TESTBENCH_WRAP_MALLOC
void *__real_malloc(size_t size), *__real_realloc(void *block, size_t size), __real_free(void *block);
static Heap c_heap = {__real_malloc, __real_free, {NULL}, 0};

PUBLIC void *__wrap_malloc(size_t size) { return allocate(&c_heap, size); }
PUBLIC void __wrap_free(void *block) { release(&c_heap, block); }

PUBLIC void *__wrap_calloc(size_t count, size_t size) {
    void *block = size && count > SIZE_MAX / size ? NULL : allocate(&c_heap, count * size);
    return block ? fill(block, 0, count * size, "calloc") : NULL;
}

PUBLIC void *__wrap_realloc(void *old, size_t size) {
    if (old && !is_checked(old)) return __real_realloc(old, size);
    void *block = allocate(&c_heap, size);
    if (block && old) release(&c_heap, (copy(0, block, old, size < *size_of(old) ? size : *size_of(old), "realloc"), old));
    return block;
}
#endif

#ifdef TESTBENCH_WRAP_FREERTOS
void *__real_pvPortMalloc(size_t size), __real_vPortFree(void *block);
static Heap freertos_heap = {__real_pvPortMalloc, __real_vPortFree, {NULL}, 0};

PUBLIC void *__wrap_pvPortMalloc(size_t size) { return allocate(&freertos_heap, size); }
PUBLIC void __wrap_vPortFree(void *block) { release(&freertos_heap, block); }
#endif
