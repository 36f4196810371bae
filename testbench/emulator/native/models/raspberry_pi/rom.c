// The boot ROM's tables and functions, in its version 3: RP2040 Datasheet, section 2.8.3. Nothing here is
// from the real ROM.
//
// The model fills the board's `rom`. Each function there is a stub, which pushes r0 to r3, writes their
// address to its own register of this model, and pops the result. The chip has no such registers. Only
// memcpy and memset are loops of instructions, so that a bad pointer faults as in any other code.
//
// Left out: the boot itself, with the check of the second-stage loader; the time that flash takes; and code
// at fixed addresses. The USB bootloader, the debugger's trampoline and the second core get no verdict.
#include "rom_float.h"

// Page 0 has only data, so that a call through a null pointer is a wild jump.
enum { MAGIC = 0x10, FUNCTION_TABLE = 0x20, DATA_TABLE = 0x80, SINGLE_TABLE = 0x104, DOUBLE_TABLE = 0x188 };
enum { MEMCPY = 0x400, MEMSET = 0x420, STUBS = 0x440, STUB_SIZE = 16, THUMB = 1 };
enum { VERSION = 3, SECTOR_SIZE = 4096, PAGE_SIZE = 256 };

// The stubs in their order.
enum { LOOKUP, POPCOUNT, REVERSE, LEADING_ZEROS, TRAILING_ZEROS, ERASE, PROGRAM, NOTHING, EXIT_XIP };
enum { USB_BOOT = EXIT_XIP + 1, TRAMPOLINE, WAIT_FOR_VECTOR, FIRST_SINGLE };
enum { FIRST_DOUBLE = FIRST_SINGLE + FLOAT_FUNCTIONS, STUB_COUNT = FIRST_DOUBLE + FLOAT_FUNCTIONS };
enum { KEY_SSI };

#define STUB(index) (STUBS + STUB_SIZE * (index) + THUMB)
#define CODE(first, second) ((first) | (second) << 8)

static const uint16_t HEADER[] = {CODE('M', 'u'), CODE(1, VERSION), FUNCTION_TABLE, DATA_TABLE, STUB(LOOKUP)};

static const uint16_t FUNCTIONS[][2] = {
    {CODE('P', '3'), STUB(POPCOUNT)},      {CODE('R', '3'), STUB(REVERSE)},
    {CODE('L', '3'), STUB(LEADING_ZEROS)}, {CODE('T', '3'), STUB(TRAILING_ZEROS)},
    {CODE('M', 'S'), MEMSET + THUMB},      {CODE('S', '4'), MEMSET + THUMB},
    {CODE('M', 'C'), MEMCPY + THUMB},      {CODE('C', '4'), MEMCPY + THUMB},
    {CODE('R', 'E'), STUB(ERASE)},         {CODE('R', 'P'), STUB(PROGRAM)},
    {CODE('E', 'X'), STUB(EXIT_XIP)},      {CODE('I', 'F'), STUB(NOTHING)},  // connect_internal_flash
    {CODE('F', 'C'), STUB(NOTHING)},                                         // flash_flush_cache
    {CODE('C', 'X'), STUB(NOTHING)},                                         // flash_enter_cmd_xip
    {CODE('U', 'B'), STUB(USB_BOOT)},      {CODE('D', 'T'), STUB(TRAMPOLINE)},
    {CODE('D', 'E'), STUB(TRAMPOLINE)},    {CODE('W', 'V'), STUB(WAIT_FOR_VECTOR)},
};

// The halfword before a table of floating-point functions has its length.
static const uint16_t DATA[][2] = {
    {CODE('S', 'F'), SINGLE_TABLE},
    {CODE('S', 'D'), DOUBLE_TABLE},
    {CODE('F', 'Z'), SINGLE_TABLE - 2},
};

static const uint16_t MEMCPY_CODE[] = {
    0x4684,  //       mov  ip, r0
    0x188a,  //       adds r2, r1, r2
    0xe003,  //       b    test
    0x780b,  // next: ldrb r3, [r1]
    0x7003,  //       strb r3, [r0]
    0x3001,  //       adds r0, #1
    0x3101,  //       adds r1, #1
    0x4291,  // test: cmp  r1, r2
    0xd1f9,  //       bne  next
    0x4660,  //       mov  r0, ip
    0x4770,  //       bx   lr
};

static const uint16_t MEMSET_CODE[] = {
    0x2300,  //       movs r3, #0
    0xe001,  //       b    test
    0x54c1,  // next: strb r1, [r0, r3]
    0x3301,  //       adds r3, #1
    0x4293,  // test: cmp  r3, r2
    0xd1fb,  //       bne  next
    0x4770,  //       bx   lr
};

// The address of its register follows it.
static const uint16_t STUB_CODE[] = {
    0xb40f,  // push {r0-r3}
    0x4668,  // mov  r0, sp
    0x4901,  // ldr  r1, [pc, #4]
    0x6008,  // str  r0, [r1]
    0xbc0f,  // pop  {r0-r3}
    0x4770,  // bx   lr
};

static void fill_float_table(Peripheral *self, uint32_t address, uint32_t first_stub) {
    const uint16_t length = FLOAT_FUNCTIONS;
    uint32_t table[FLOAT_FUNCTIONS];
    for (uint32_t index = 0; index < length; index++) table[index] = STUB(first_stub + index);
    rom_fill(self, address - sizeof length, &length, sizeof length, false);
    rom_fill(self, address, table, sizeof table, false);
}

static void reset(Peripheral *self, ResetCause cause) {
    if (cause != RESET_POWER) return;
    rom_fill(self, MAGIC, HEADER, sizeof HEADER, false);
    rom_fill(self, FUNCTION_TABLE, FUNCTIONS, sizeof FUNCTIONS, false);
    rom_fill(self, DATA_TABLE, DATA, sizeof DATA, false);
    fill_float_table(self, SINGLE_TABLE, FIRST_SINGLE);
    fill_float_table(self, DOUBLE_TABLE, FIRST_DOUBLE);
    rom_fill(self, MEMCPY, MEMCPY_CODE, sizeof MEMCPY_CODE, true);
    rom_fill(self, MEMSET, MEMSET_CODE, sizeof MEMSET_CODE, true);
    for (uint32_t index = 0; index < STUB_COUNT; index++) {
        const uint32_t stub = STUB(index) - THUMB, its_register = self->start + 4 * index;
        rom_fill(self, stub, STUB_CODE, sizeof STUB_CODE, true);
        rom_fill(self, stub + sizeof STUB_CODE, &its_register, sizeof its_register, true);
    }
}

static uint32_t look_up(Peripheral *self, uint32_t table, uint32_t code) {
    uint32_t found, address = 0;
    for (uint32_t at = table; bus_read(self, at, 2, &found) && found; at += 4)
        if (found == code && bus_read(self, at + 2, 2, &address)) return address;
    if (table == DATA_TABLE) unsupported(self, "looks up data about the real ROM");
    return 0;
}

static uint32_t reversed(uint32_t value) {
    uint32_t result = 0;
    for (int bit = 0; bit < 32; bit++) result = result << 1 | (value >> bit & 1);
    return result;
}

// Sector by sector, and below page by page, so that the power can fail in between. The chip ignores the high
// bits of an address.
static void erase(Peripheral *self, uint32_t offset, uint32_t count) {
    for (uint32_t done = 0; done < earlier(count, flash_size(self)); done += SECTOR_SIZE)
        flash_erase(self, flash_start(self) + ((offset + done) % flash_size(self) & -SECTOR_SIZE),
                    SECTOR_SIZE);
}

// Always whole pages. Bytes that run past the end of one go on at its start.
static void program(Peripheral *self, uint32_t offset, uint32_t data, uint32_t count) {
    for (uint32_t done = 0; done < earlier(count, flash_size(self)); done += PAGE_SIZE) {
        uint8_t page[PAGE_SIZE];
        for (uint32_t at = 0, byte; at < PAGE_SIZE; at++) {
            if (!bus_read(self, data + done + at, 1, &byte)) {
                unsupported(self, "programs flash from an address with no memory");
                return;
            }
            page[(offset + at) % PAGE_SIZE] = (uint8_t)byte;
        }
        flash_program(self, flash_start(self) + ((offset + done) % flash_size(self) & -PAGE_SIZE), page,
                      PAGE_SIZE);
    }
}

static void call(Peripheral *self, uint32_t index, uint32_t r[4]) {
    switch (index) {
    case LOOKUP: r[0] = look_up(self, r[0], r[1]); break;
    case POPCOUNT: r[0] = (uint32_t)__builtin_popcount(r[0]); break;
    case REVERSE: r[0] = reversed(r[0]); break;
    case LEADING_ZEROS: r[0] = r[0] ? (uint32_t)__builtin_clz(r[0]) : 32; break;
    case TRAILING_ZEROS: r[0] = r[0] ? (uint32_t)__builtin_ctz(r[0]) : 32; break;
    case ERASE: erase(self, r[0], r[1]); break;
    case PROGRAM: program(self, r[0], r[1], r[2]); break;
    case NOTHING: break;
    case EXIT_XIP: bus_reset(self, self->settings[KEY_SSI]); break;  // for plain commands
    case USB_BOOT: unsupported(self, "reboots into the USB bootloader"); break;
    case TRAMPOLINE: unsupported(self, "calls the trampoline for debuggers"); break;
    case WAIT_FOR_VECTOR: unsupported(self, "waits as the second core does"); break;
    default:
        if (!rom_float_call((index - FIRST_SINGLE) % FLOAT_FUNCTIONS, index >= FIRST_DOUBLE, r))
            unsupported(self, "calls a deprecated floating-point function");
    }
}

static bool write(Peripheral *self, const Transfer *transfer) {
    uint32_t r[4];
    for (uint32_t number = 0; number < 4; number++)
        bus_read(self, transfer->value + 4 * number, 4, &r[number]);
    call(self, transfer->offset / 4, r);
    for (uint32_t number = 0; number < 4; number++)
        bus_write(self, transfer->value + 4 * number, 4, r[number]);
    return true;
}

const Model rp2040_rom = {
    .type = "rp2040-rom",
    .keys = {{"ssi", 0, 1, UINT32_MAX}},
    .size = 4 * STUB_COUNT,
    .reset = reset,
    .write = write,
};
