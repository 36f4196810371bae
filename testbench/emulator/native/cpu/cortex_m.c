// Entry to and return from a Cortex-M's exceptions, which Unicorn leaves to us: "Armv7-M Architecture
// Reference Manual", DDI 0403, sections B1.5.6 to B1.5.8.
//
// It leaves out the handlers of faults, since a fault ends the run, and TrustZone. The MPU judges where a
// frame is pushed, but not where it is popped.
#include <string.h>

#include "internal.h"

enum { QEMU_SVC = 2, QEMU_DATA_ABORT = 4, QEMU_EXCEPTION_RETURN = 8 };
enum {
    CONTROL_UNPRIVILEGED = 1,
    CONTROL_PROCESS_STACK = 2,
    CONTROL_FPU_ACTIVE = 4,
    CONTROL_SECURE_FPU_ACTIVE = 8
};
enum { RETURN_PROCESS_STACK = 4, RETURN_THREAD = 8, RETURN_NO_FPU = 16 };
enum { XPSR_NUMBER = 0x1ff, XPSR_PADDED = 1 << 9 };
#define EXC_RETURN 0xffffffe1u

// The FPU's registers are stacked at once, as if lazy stacking were off. Code cannot tell the difference.
typedef struct {
    uint32_t r0_to_r3[4], r12, lr, pc, xpsr;
    uint32_t s0_to_s15[16], fpscr, reserved;
} Frame;

static uint32_t frame_size(bool with_fpu) {
    return with_fpu ? sizeof(Frame) : offsetof(Frame, s0_to_s15);
}

// Unicorn writes registers as an MSR would, so the choice of stack can be changed only from privileged thread
// mode. Each write of the exception number or of that choice also swaps the stack pointers as needed.
static void switch_mode(const Core *core, uint32_t old_control, uint32_t control, uint32_t xpsr) {
    if (control != old_control) {
        if (old_control & CONTROL_UNPRIVILEGED) {
            set_register(core, ARM_IPSR, 1);
            set_register(core, ARM_CONTROL, old_control & ~(uint32_t)CONTROL_UNPRIVILEGED);
        }
        set_register(core, ARM_IPSR, 0);
        set_register(core, ARM_CONTROL, control);
    }
    set_register(core, ARM_XPSR_NZCVQG, xpsr);
    set_register(core, ARM_APSR_NZCV, xpsr);  // only this write makes Unicorn's translator see the new mode
}

// Unicorn is always restarted in Thumb state, so the loss of that bit is caught here.
static void jump(Core *core, uint32_t address, bool thumb) {
    set_register(core, ARM_PC, address | 1);
    if (!thumb) trap(core, TRAP_JUMP, address & ~1u);
}

// So that a STREX fails if an exception has come since its LDREX. Only Unicorn's saved state has the monitor.
static void clear_exclusive(const Core *core) {
    if (!core->checks.has_exclusives) return;
    const Setup *setup = &core->setup;
    const uint64_t none = UINT64_MAX;
    uint8_t *address = (uint8_t *)setup->context + setup->exclusive_offset;
    setup->unicorn.context_save(setup->engine, setup->context);
    if (!memcmp(address, &none, sizeof none)) return;
    memcpy(address, &none, sizeof none);
    setup->unicorn.context_restore(setup->engine, setup->context);
}

// With the frame of `interrupted` on its stack. `code` is the EXC_RETURN that leads back to it.
static void start_handler(Core *core, ActiveException interrupted, uint32_t code, uint32_t control,
                          uint32_t xpsr) {
    Status *status = &core->state.status;
    const uint32_t number = interrupted.number, vector = core->state.devices.nvic.vector_table + 4 * number;
    uint32_t handler;
    if (!read_memory(core, vector, &handler, sizeof handler)) {
        trap(core, TRAP_READ, vector);
        return;
    }
    interrupted.handler = handler & ~1u;
    interrupted.frame_pointer = get_register(core, ARM_R0 + 7);
    status->active[status->depth++] = interrupted;
    status->exceptions++;
    nvic_activate(core, number);
    clear_exclusive(core);
    set_register(core, ARM_LR, code);
    const uint32_t flags = xpsr & ~(uint32_t)(XPSR_IT | XPSR_NUMBER | XPSR_PADDED);
    switch_mode(core, control, control & CONTROL_UNPRIVILEGED, flags | XPSR_THUMB | number);
    if (number == PENDSV && code & RETURN_PROCESS_STACK) meter_enter_pendsv(core);
    note_exception(core);
    jump(core, handler, handler & 1);
}

void cortex_m_enter(Core *core, uint32_t number) {
    const uint32_t depth = core->state.status.depth;
    const uint32_t control = get_register(core, ARM_CONTROL), sp = get_register(core, ARM_SP);
    const bool with_fpu = control & CONTROL_FPU_ACTIVE;
    const uint32_t address = (sp - frame_size(with_fpu)) & ~7u;

    Frame frame;
    for (int index = 0; index < 4; index++) frame.r0_to_r3[index] = get_register(core, ARM_R0 + index);
    frame.r12 = get_register(core, ARM_R0 + 12);
    frame.lr = get_register(core, ARM_LR);
    frame.pc = get_register(core, ARM_PC);
    frame.xpsr = get_register(core, ARM_XPSR) | (sp & 4 ? XPSR_PADDED : 0);  // with the place in an IT block
    if (with_fpu) {
        for (int index = 0; index < 16; index++) frame.s0_to_s15[index] = get_register(core, ARM_S0 + index);
        frame.fpscr = get_register(core, ARM_FPSCR);
        frame.reserved = 0;
    }
    if (!mpu_allows(core, address, MAY_WRITE)) {
        trap(core, TRAP_MPU_WRITE, address);
        return;
    }
    if (depth == MAX_NESTING || !write_memory(core, address, &frame, frame_size(with_fpu))) {
        trap(core, TRAP_WRITE, address);
        return;
    }
    meter_frame(core, sp, address);
    set_register(core, ARM_SP, address);
    const uint32_t stack = control & CONTROL_PROCESS_STACK ? RETURN_PROCESS_STACK : 0;
    const uint32_t code = EXC_RETURN | (depth ? 0 : RETURN_THREAD | stack) | (with_fpu ? 0 : RETURN_NO_FPU);
    start_handler(core, (ActiveException){number, 0, frame.pc, sp, frame.lr, 0}, code, control, frame.xpsr);
}

static void return_from_exception(Core *core) {
    Status *status = &core->state.status;
    const uint32_t code = get_register(core, ARM_PC) | 1;
    const bool to_thread = code & RETURN_THREAD, with_fpu = !(code & RETURN_NO_FPU);
    if (!status->depth || code < 0xffffff80 || to_thread != (status->depth == 1)) {
        trap(core, TRAP_JUMP, code);
        return;
    }
    const int stack = code & RETURN_PROCESS_STACK ? ARM_PSP : ARM_MSP;
    const uint32_t address = get_register(core, stack), old_control = get_register(core, ARM_CONTROL);
    Frame frame;
    if (!read_memory(core, address, &frame, frame_size(with_fpu))) {
        set_register(core, ARM_PC, status->block | 1);
        trap(core, TRAP_READ, address);
        return;
    }
    const uint32_t sp = address + frame_size(with_fpu) + (frame.xpsr & XPSR_PADDED ? 4 : 0);
    if (status->active[status->depth - 1].number == PENDSV) meter_leave_pendsv(core);
    const uint32_t number = status->active[--status->depth].number;
    nvic_deactivate(core, number);
    if (number != NMI) set_register(core, ARM_FAULTMASK, 0);

    const uint32_t next = core->controls.frozen ? 0 : nvic_due(core, true);
    if (next) {  // tail-chaining: the frame stays where it is
        start_handler(core, (ActiveException){next, 0, frame.pc, sp, frame.lr, 0}, code, old_control,
                      frame.xpsr);
        return;
    }
    clear_exclusive(core);
    set_register(core, stack, sp);
    for (int index = 0; index < 4; index++) set_register(core, ARM_R0 + index, frame.r0_to_r3[index]);
    set_register(core, ARM_R0 + 12, frame.r12);
    set_register(core, ARM_LR, frame.lr);
    if (with_fpu) {
        for (int index = 0; index < 16; index++) set_register(core, ARM_S0 + index, frame.s0_to_s15[index]);
        set_register(core, ARM_FPSCR, frame.fpscr);
    }
    const uint32_t control = (old_control & CONTROL_UNPRIVILEGED) |
                             (stack == ARM_PSP ? CONTROL_PROCESS_STACK : 0) |
                             (with_fpu ? CONTROL_FPU_ACTIVE | CONTROL_SECURE_FPU_ACTIVE : 0);
    const uint32_t resumed = to_thread ? 0 : status->active[status->depth - 1].number;
    switch_mode(core, old_control, control, (frame.xpsr & ~(uint32_t)(XPSR_NUMBER | XPSR_PADDED)) | resumed);
    status->asleep = to_thread && core->state.devices.nvic.sleep_on_exit;
    note_exception(core);
    jump(core, frame.pc, frame.xpsr & XPSR_THUMB);
}

static void announce_supervisor_call(Core *core) {
    if (!core->hearer_count) return;
    const uint32_t number = stored(core, program_counter(core) - 2, 1);
    signal_send(&core->hearers[0]->peripheral, SIGNAL_SUPERVISOR_CALL, number);
    deliver_signals(core);
}

// `number` is QEMU's. A fault stops the run where it happens, and its handler is not entered.
void cortex_m_exception(Core *core, int number) {
    if (number == QEMU_EXCEPTION_RETURN) {
        return_from_exception(core);
    } else if (number == QEMU_DATA_ABORT) {  // with our own TLB, it has no other cause
        const Operand operand = thumb_operand(fetch(core, program_counter(core)));
        trap(core, TRAP_UNALIGNED, operand_address(core, operand));
    } else if (number != QEMU_SVC) {
        trap(core, TRAP_EXCEPTION, (uint32_t)number);
    } else if (!nvic_preempts(core, SVCALL, true)) {
        set_register(core, ARM_PC, (get_register(core, ARM_PC) - 2) | 1);
        trap(core, TRAP_SYSTEM_CALL, 0);
    } else {
        announce_supervisor_call(core);
        if (core->exit != EXIT_UNSUPPORTED) cortex_m_enter(core, SVCALL);
    }
}
