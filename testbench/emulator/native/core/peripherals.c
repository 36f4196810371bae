// The instances of the models: their states, their interrupt lines, and what they tell each other.
#include <string.h>

#include "usb/host.h"

// build.py defines MODELS as MODEL(name) for each one that it finds.
#define MODEL(name) extern const Model name;
MODELS
#undef MODEL
#define MODEL(name) &name,
static const Model *const models[] = {MODELS NULL};

// NULL after the last.
const Model *core_model(uint32_t index) {
    return models[index];
}

static uint32_t aligned(size_t size) {
    return (uint32_t)(size + 7) & ~7u;
}

static bool is_usb(const Model *model) {
    return model->serial && model->serial->usb;
}

static uint32_t whole_state_size(const Model *model) {
    return aligned(model->state_size) + (is_usb(model) ? aligned(sizeof(UsbHost)) : 0);
}

// False if the states of all instances would be too large. Python has checked the other limits.
bool core_add_peripheral(Core *core, const PeripheralSetup *setup) {
    const Model *model = models[setup->model];
    const uint32_t state_size = whole_state_size(model);
    if (core->model_states_size + state_size > sizeof core->state.model_states) return false;
    Instance *instance = &core->instances[core->instance_count];
    *instance = (Instance){.core = core, .model = model, .index = core->instance_count++, .port = -1};
    instance->peripheral.state = core->state.model_states + core->model_states_size;
    instance->peripheral.start = setup->start;
    memcpy(instance->peripheral.settings, setup->settings, sizeof setup->settings);
    memcpy(instance->interrupts, setup->interrupts, sizeof setup->interrupts);
    core->model_states_size += state_size;
    if (model->serial) {
        instance->port = (int32_t)core->port_count;
        core->ports[core->port_count++] = instance;
    }
    if (is_usb(model))
        instance->usb_host = (UsbHost *)((uint8_t *)instance->peripheral.state + aligned(model->state_size));
    if (model->hear) core->hearers[core->hearer_count++] = instance;
    return true;
}

// All states are cleared before any model starts, as one may look at another.
void reset_peripherals(Core *core, ResetCause cause) {
    for (Instance *each = core->instances; each < core->instances + core->instance_count; each++) {
        const uint32_t kept = cause == RESET_POWER ? 0 : each->model->kept_size;
        memset((uint8_t *)each->peripheral.state + kept, 0, whole_state_size(each->model) - kept);
    }
    for (Instance *each = core->instances; each < core->instances + core->instance_count; each++)
        if (each->model->reset) each->model->reset(&each->peripheral, cause);
    deliver_signals(core);
}

// A hash of what the models keep through a reset. Python compares it with that of the boot.
uint64_t core_kept_state(Core *core) {
    uint64_t hash = 0;
    for (const Instance *each = core->instances; each < core->instances + core->instance_count; each++)
        for (uint32_t at = 0; at < each->model->kept_size; at++)
            hash = (hash ^ ((const uint8_t *)each->peripheral.state)[at]) * 0x100000001b3ull + 1;
    return hash;
}

// An interrupt's line is high while any output that is wired to it is high.
void output_set(Peripheral *self, uint32_t output, bool level) {
    const Instance *instance = instance_of(self);
    Devices *devices = &instance->core->state.devices;
    const int32_t interrupt = instance->interrupts[output];
    if (interrupt < 0 || (devices->outputs[instance->index] >> output & 1) == level) return;
    devices->outputs[instance->index] ^= (uint16_t)(1u << output);
    devices->high_outputs[interrupt] += level ? 1 : -1;
    set_interrupt_line(instance->core, (uint32_t)interrupt, devices->high_outputs[interrupt] != 0);
}

void signal_send(Peripheral *self, Signal signal, uint32_t value) {
    Core *core = instance_of(self)->core;
    for (uint32_t index = 0; index < core->signal_count; index++)
        if (core->signals[index].signal == signal && core->signals[index].value == value) return;
    if (core->signal_count < MAX_SIGNALS) core->signals[core->signal_count++] = (SentSignal){signal, value};
}

// One at a time, so that no model is entered while it runs. Firmware can wire peripherals into a ring that
// would never end, which a real chip would spread over time.
void deliver_queued_signals(Core *core) {
    enum { MOST_IN_A_ROW = 1 << 18 };
    core->is_delivering = true;
    for (uint32_t turn = 0; core->signal_count && turn < MOST_IN_A_ROW; turn++) {
        const SentSignal sent = core->signals[0];
        memmove(core->signals, core->signals + 1, --core->signal_count * sizeof *core->signals);
        for (uint32_t index = 0; index < core->hearer_count; index++)
            core->hearers[index]->model->hear(&core->hearers[index]->peripheral, sent.signal, sent.value);
    }
    if (core->signal_count) unsupported(&core->hearers[0]->peripheral, "keeps peripherals busy without end");
    core->signal_count = 0;
    core->is_delivering = false;
}

// No snapshot holds an input, so it stays through a reset and a restore.
void core_set_input(Core *core, uint32_t peripheral, uint32_t input, uint32_t value, bool is_given) {
    Instance *instance = &core->instances[peripheral];
    instance->inputs[input] = value;
    instance->given_inputs = (instance->given_inputs & ~(1u << input)) | (uint32_t)is_given << input;
    if (instance->model->input_changed) instance->model->input_changed(&instance->peripheral);
    deliver_signals(core);
}

bool core_pin_level(Core *core, uint32_t peripheral, uint32_t pin) {
    Instance *instance = &core->instances[peripheral];
    return instance->model->pin_level(&instance->peripheral, pin);
}

bool outside_input(const Peripheral *self, uint32_t input, uint32_t *value) {
    const Instance *instance = instance_of(self);
    if (!(instance->given_inputs >> input & 1)) return false;
    *value = instance->inputs[input];
    return true;
}

void outside_read(Peripheral *self, uint32_t offset) {
    Core *core = instance_of(self)->core;
    Status *status = &core->state.status;
    if (core->exit) return;
    status->last_register = status->last_unmodelled = self->start + offset;
    status->unmodelled_reader = status->block;
}

bool outside_call(Peripheral *self, uint32_t operation, uint32_t argument, uint32_t *result) {
    const Instance *instance = instance_of(self);
    Core *core = instance->core;
    if (!core->controls.outside) return false;
    core->idle_loop.anchor = NOWHERE;  // Python may answer differently each time
    return core->controls.outside(instance->index, operation, argument, result);
}

static void note_limit(const Peripheral *self, const char *what) {
    Status *status = &instance_of(self)->core->state.status;
    status->limited_peripheral = instance_of(self)->index;
    strncpy(status->limit, what, sizeof status->limit - 1);
}

void unsupported(Peripheral *self, const char *what) {
    note_limit(self, what);
    leave_at_once(instance_of(self)->core, EXIT_UNSUPPORTED);
}

void left_out(Peripheral *self, const char *what) {
    note_limit(self, what);
}

void request_reset(Peripheral *self, ResetCause cause) {
    request_restart(instance_of(self)->core, cause, instance_of(self), 0);
}
