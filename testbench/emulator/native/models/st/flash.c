// ST's flash controllers. That of the F0, F1 and F3: PM0075, section 2. That of the F2, F4 and F7: RM0090,
// section 3. That of the G0, G4 and L4: RM0444, section 3. The times are the data sheets' typical ones.
//
// An operation changes the flash at once, and the controller is then busy for its time. A real processor
// would stall if it fetched from that bank meanwhile; ours goes on, and so serves interrupts that a chip
// might miss.
//
// Left out: write and read protection, ECC, the second bank of the largest F1s, and any effect of option
// bytes.
#include "model.h"

#define FIRST_KEY 0x45670123u
#define SECOND_KEY 0xcdef89abu
#define SECOND_OPTION_KEY 0x4c5d6e7fu
#define LOCK (1u << 31)

enum { PROGRAM = 1, ERASE = 2, MASS_ERASE = 4, SECOND_MASS_ERASE = 1 << 15, UNIT_SHIFT = 3 };  // CR
enum { MICROSECONDS = 1000000 };
enum { UNIT_SIZE, BANK_SIZE, OPTIONS, BANK_BIT };  // keys; the unit is a page, or the smallest sector

// Where a controller has what they all have.
typedef struct {
    uint32_t key, status, control;  // offsets; the key of the options follows the first
    uint32_t busy, end;             // in the status
    uint32_t start, lock, end_interrupt, error_interrupt;  // in the control register
} Layout;

typedef enum { F1, F4, L4 } Family;
static const Layout LAYOUTS[] = {
    [F1] = {0x04, 0x0c, 0x10, 1, 1 << 5, 1 << 6, 1 << 7, 1 << 12, 1 << 10},
    [F4] = {0x04, 0x0c, 0x10, 1 << 16, 1, 1 << 16, LOCK, 1 << 24, 1 << 25},
    [L4] = {0x08, 0x10, 0x14, 1 << 16, 1, 1 << 16, LOCK, 1 << 24, 1 << 25},
};

enum { F1_ADDRESS = 0x14, F1_OPTIONS = 0x1c, F1_PROTECTION = 0x20, F1_SECOND_CONTROL = 0x50, F1_SIZE = 0x58 };
enum { F1_OPTIONS_UNLOCKED = 1 << 9, F1_NOT_ERASED = 1 << 2, F1_FACTORY_OPTIONS = 0x03fffffc };
enum { F4_OPTIONS = 0x14, F4_SIZE = 0x18, F4_OPTIONS_LOCK = 1, F4_OPTIONS_START = 2 };
enum { F4_WIDTH_SHIFT = 8, F4_WRONG_WIDTH = 1 << 6, F4_SECOND_BANK = 16 };
enum { L4_OPTIONS = 0x20, L4_SIZE = 0x24, L4_OPTIONS_START = 1 << 17, L4_FAST = 1 << 18 };
enum { L4_LOAD_OPTIONS = 1 << 27, L4_OPTIONS_LOCK = 1 << 30 };
enum { L4_NOT_ERASED = 1 << 3, L4_MISALIGNED = 1 << 5, L4_WRONG_SIZE = 1 << 6 };

typedef struct {
    uint32_t changed_options;  // bits that differ from the board's; kept through a reset
    uint32_t options, status, control, address, last_key;
    uint32_t first_word, first_word_at;  // of a double word, or 0
    Family family;
} Flash;

static const Layout *layout_of(const Flash *flash) {
    return &LAYOUTS[flash->family];
}

static void update_interrupt(Peripheral *self) {
    const Flash *flash = self->state;
    const Layout *layout = layout_of(flash);
    const bool has_failed = flash->status & ~(layout->busy | layout->end);
    output_set(self, 0,
               (flash->status & layout->end && flash->control & layout->end_interrupt) ||
                   (has_failed && flash->control & layout->error_interrupt));
}

static void stay_busy(Peripheral *self, uint64_t microseconds) {
    Flash *flash = self->state;
    flash->status |= layout_of(flash)->busy;
    alarm_after(self, 0, microseconds, MICROSECONDS);
}

// Only the F1 sets its end flag without the interrupt.
static void finish(Peripheral *self, uint32_t slot) {
    (void)slot;
    Flash *flash = self->state;
    const Layout *layout = layout_of(flash);
    flash->status &= ~layout->busy;
    flash->control &= ~layout->start;
    if (flash->family == F1 || flash->control & layout->end_interrupt) flash->status |= layout->end;
    update_interrupt(self);
}

static void refuse(Peripheral *self, uint32_t error) {
    Flash *flash = self->state;
    flash->status |= error;
    update_interrupt(self);
}

// Four small sectors, one of four times their size, and then those of eight times.
static void erase_sector(Peripheral *self, uint32_t number) {
    const uint32_t small = self->settings[UNIT_SIZE], bank_size = self->settings[BANK_SIZE];
    const uint32_t bank = bank_size && number >= F4_SECOND_BANK ? bank_size : 0;
    if (bank) number -= F4_SECOND_BANK;
    const uint32_t offset = number <= 4 ? number * small : (number - 4) * 8 * small;
    const uint32_t size = number < 4 ? small : number == 4 ? 4 * small : 8 * small;
    flash_erase(self, flash_start(self) + bank + offset, size);
    stay_busy(self, 150000 + size * 13ull / 2);  // 0.25 s for 16 KiB, and 1 s for 128
}

static uint32_t page_offset(const Peripheral *self) {
    const Flash *flash = self->state;
    const uint32_t size = self->settings[UNIT_SIZE], bank_size = self->settings[BANK_SIZE];
    if (flash->family == F1) return (flash->address - flash_start(self)) / size * size;
    const uint32_t bank_bit = 1u << self->settings[BANK_BIT];
    const uint32_t offset = ((flash->control & (bank_bit - 1)) >> UNIT_SHIFT) * size;
    return bank_size && flash->control & bank_bit ? bank_size + offset % bank_size : offset;
}

static void start_erase(Peripheral *self) {
    const Flash *flash = self->state;
    const uint32_t first_bank = self->settings[BANK_SIZE] ? self->settings[BANK_SIZE] : flash_size(self);
    if (flash->control & (MASS_ERASE | SECOND_MASS_ERASE)) {
        if (flash->control & MASS_ERASE) flash_erase(self, flash_start(self), first_bank);
        if (flash->control & SECOND_MASS_ERASE && first_bank < flash_size(self))
            flash_erase(self, flash_start(self) + first_bank, flash_size(self) - first_bank);
        stay_busy(self, flash->family == F4 ? first_bank * 8ull : 22000);
    } else if (flash->control & ERASE && flash->family == F4) {
        erase_sector(self, flash->control >> UNIT_SHIFT & 0x1f);
    } else {  // or the F1's option bytes
        if (flash->control & ERASE)
            flash_erase(self, flash_start(self) + page_offset(self), self->settings[UNIT_SIZE]);
        stay_busy(self, 22000);
    }
}

// The F1 and the L4 refuse to program what is not erased, unless it is with zeros.
static void program_erased(Peripheral *self, uint32_t address, uint64_t value, uint32_t size, uint32_t error,
                           uint32_t microseconds) {
    for (uint32_t at = 0, old; value && at < size; at += 2) {
        if (bus_read(self, address + at, 2, &old) && old == 0xffff) continue;
        refuse(self, error);
        return;
    }
    flash_program(self, address, &value, size);
    stay_busy(self, microseconds);
}

static void program_double_word(Peripheral *self, uint32_t address, uint32_t size, uint32_t value) {
    Flash *flash = self->state;
    const uint32_t first_at = flash->first_word_at;
    flash->first_word_at = 0;
    if (size != 4) {
        refuse(self, L4_WRONG_SIZE);
    } else if (!first_at && address % 8 == 0) {
        flash->first_word_at = address;
        flash->first_word = value;
    } else if (address != first_at + 4) {
        refuse(self, L4_MISALIGNED);
    } else {
        program_erased(self, first_at, (uint64_t)value << 32 | flash->first_word, 8, L4_NOT_ERASED, 82);
    }
}

static bool store(Peripheral *self, uint32_t address, uint32_t size, uint32_t value) {
    const Flash *flash = self->state;
    if (!(flash->control & (flash->family == L4 ? PROGRAM | L4_FAST : PROGRAM))) return false;
    if (flash->family == L4) {
        program_double_word(self, address, size, value);
    } else if (flash->family == F1) {
        if (size != 2) return false;  // a bus fault
        program_erased(self, address, value & 0xffff, size, F1_NOT_ERASED, 53);
    } else if (size != 1u << earlier(flash->control >> F4_WIDTH_SHIFT & 3, 2)) {
        refuse(self, F4_WRONG_WIDTH);
    } else {
        flash_program(self, address, &value, size);
        stay_busy(self, 16);
    }
    return true;
}

static uint32_t options_offset(const Flash *flash) {
    return flash->family == F1 ? F1_OPTIONS : flash->family == F4 ? F4_OPTIONS : L4_OPTIONS;
}

static bool read(Peripheral *self, Transfer *transfer) {
    const Flash *flash = self->state;
    const Layout *layout = layout_of(flash);
    const uint32_t offset = transfer->offset;
    if (offset == layout->status && flash->status & layout->busy) clock_awaited(self);
    if (offset == layout->status) transfer->value = flash->status;
    else if (offset == layout->control) transfer->value = flash->control;
    else if (offset == options_offset(flash)) transfer->value = flash->options;
    else if (flash->family == F1 && offset == F1_ADDRESS) transfer->value = flash->address;
    else if (flash->family == F1 && offset == F1_PROTECTION) transfer->value = UINT32_MAX;
    else return false;
    return true;
}

static void save_options(Peripheral *self) {
    Flash *flash = self->state;
    flash->changed_options = flash->options ^ self->settings[OPTIONS];
    if (flash->family == F4) flash->changed_options &= ~(uint32_t)F4_OPTIONS_LOCK;
    stay_busy(self, 22000);
}

static void write_control(Peripheral *self, uint32_t control) {
    Flash *flash = self->state;
    const Layout *layout = layout_of(flash);
    if (flash->control & layout->lock) return;
    const bool starts = control & ~flash->control & layout->start;
    if (flash->family != L4) {
        flash->control = control;
    } else {
        flash->control = (control & ~(uint32_t)L4_OPTIONS_START) | (flash->control & L4_OPTIONS_LOCK);
        if (control & L4_OPTIONS_START && !(flash->control & L4_OPTIONS_LOCK)) save_options(self);
        if (control & L4_LOAD_OPTIONS && !(flash->control & L4_OPTIONS_LOCK))
            request_reset(self, RESET_SOFTWARE);
    }
    if (starts) start_erase(self);
}

static void write_options(Peripheral *self, uint32_t options) {
    Flash *flash = self->state;
    if (flash->family == L4 && !(flash->control & L4_OPTIONS_LOCK)) flash->options = options;
    if (flash->family != F4 || flash->options & F4_OPTIONS_LOCK) return;
    flash->options = options & ~(uint32_t)F4_OPTIONS_START;
    if (options & F4_OPTIONS_START) save_options(self);
}

static void unlock_options(Flash *flash, uint32_t key) {
    if (flash->family == F1 && key == SECOND_KEY) flash->control |= F1_OPTIONS_UNLOCKED;
    if (flash->family == F4 && key == SECOND_OPTION_KEY) flash->options &= ~(uint32_t)F4_OPTIONS_LOCK;
    if (flash->family == L4 && key == SECOND_OPTION_KEY) flash->control &= ~(uint32_t)L4_OPTIONS_LOCK;
}

static bool write(Peripheral *self, const Transfer *transfer) {
    Flash *flash = self->state;
    const Layout *layout = layout_of(flash);
    const uint32_t offset = transfer->offset, value = transfer->value;
    if (offset == layout->key) {
        if (flash->last_key == FIRST_KEY && value == SECOND_KEY) flash->control &= ~layout->lock;
        flash->last_key = value;
    } else if (offset == layout->key + 4) {
        unlock_options(flash, value);
    } else if (offset == layout->status) {
        flash->status &= ~value | layout->busy;
    } else if (offset == layout->control) {
        write_control(self, merged(flash->control, transfer));
    } else if (offset == options_offset(flash)) {
        write_options(self, merged(flash->options, transfer));
    } else if (flash->family == F1 && offset == F1_ADDRESS) {
        flash->address = value;
    } else if (flash->family == F1 && offset == F1_SECOND_CONTROL && value & (PROGRAM | layout->start)) {
        unsupported(self, "changes the second bank of its flash");
    } else {
        return false;
    }
    update_interrupt(self);
    return true;
}

static void reset(Peripheral *self, Family family) {
    Flash *flash = self->state;
    flash->family = family;
    flash->control = LAYOUTS[family].lock | (family == L4 ? L4_OPTIONS_LOCK : 0);
    flash->options = family == F1 ? F1_FACTORY_OPTIONS : self->settings[OPTIONS] ^ flash->changed_options;
}

static void reset_f1(Peripheral *self, ResetCause cause) {
    (void)cause;
    reset(self, F1);
}

static void reset_f4(Peripheral *self, ResetCause cause) {
    (void)cause;
    reset(self, F4);
}

static void reset_l4(Peripheral *self, ResetCause cause) {
    (void)cause;
    reset(self, L4);
}

#define FLASH_CONTROLLER                                                                            \
    .outputs = 1, .state_size = sizeof(Flash), .kept_size = offsetof(Flash, options), .read = read, \
    .write = write, .alarm = finish, .flash_store = store

const Model stm32_flash_f1 = {
    .type = "stm32-flash-f1",
    .keys = {[UNIT_SIZE] = {"page_size", 0, 0x80, 0x10000}},
    .size = F1_SIZE,
    .reset = reset_f1,
    FLASH_CONTROLLER,
};

const Model stm32_flash_f4 = {
    .type = "stm32-flash-f4",
    .keys = {[UNIT_SIZE] = {"sector_size", 0x4000, 0x400, 0x10000},
             [BANK_SIZE] = {"bank_size", 0, 0, UINT32_MAX},
             [OPTIONS] = {"options", 0x0fffaaed, 0, UINT32_MAX}},
    .size = F4_SIZE,
    .reset = reset_f4,
    FLASH_CONTROLLER,
};

const Model stm32_flash_l4 = {
    .type = "stm32-flash-l4",
    .keys = {[UNIT_SIZE] = {"page_size", 0x800, 0x80, 0x10000},
             [BANK_SIZE] = {"bank_size", 0, 0, UINT32_MAX},
             [OPTIONS] = {"options", 0xffeff8aa, 0, UINT32_MAX},
             [BANK_BIT] = {"bank_bit", 11, 4, 14}},
    .size = L4_SIZE,
    .reset = reset_l4,
    FLASH_CONTROLLER,
};
