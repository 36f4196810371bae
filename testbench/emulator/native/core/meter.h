// The deepest stack and the longest time of a request. ../meter.py mirrors these declarations.
#pragma once

#include "core.h"

enum { MAX_STACKS = 32, NO_STACK = MAX_STACKS, WINDOW_SIZE = 8192 };
enum { FOUND_DEPTH = 1, FOUND_TIME = 2, FOUND_TOO_MANY_STACKS = 4 };

typedef struct {
    uint32_t top, lowest;
    uint32_t task;  // what `Meter.task_variable` held when the stack was first used
} Stack;

// What is known of the firmware's stacks. It is in every snapshot.
typedef struct {
    Stack known[MAX_STACKS];
    uint32_t count, current;
    uint32_t may_have_switched;
    uint32_t saved_below, saved[8];  // Cortex-M: a task's exception frame as PendSV began, and r4 to r11
} Stacks;

typedef struct {
    uint32_t start, size;
    uint8_t bytes[WINDOW_SIZE];
} Window;

// Enough of the machine to unwind its call chain later.
typedef struct {
    uint32_t is_taken, registers[MAX_REGISTERS], depth;
    ActiveException active[MAX_NESTING];
    Window windows[2];  // of the stack in use, and of the one that a handler has interrupted
} Moment;

// For one kind of request: the figures above which the caller wants to be told.
typedef struct {
    uint32_t tops[MAX_STACKS], depths[MAX_STACKS];  // a depth holds for the stack with that top
    uint64_t nanoseconds;
} Thresholds;

// The request that is being measured. No snapshot holds it.
typedef struct {
    uint64_t nanoseconds;
    uint32_t task_variable;  // the address at which an RTOS names the running task, or 0
    uint32_t deeper;         // a bit for each stack that has passed its threshold
    uint32_t depths[MAX_STACKS];
    Stack stacks[MAX_STACKS];
    Moment deepest[MAX_STACKS], slowest, sample;

    Thresholds thresholds;
    uint64_t transfer_at, elapsed, longest, longest_gap, sample_at;  // in cycles
    bool is_on, is_timing, has_received, has_too_many;
} Meter;

EXPORT Meter *core_meter(Core *core);
EXPORT void core_start_meter(Core *core, const Thresholds *thresholds);
EXPORT void core_stop_timing(Core *core);
EXPORT uint32_t core_stop_meter(Core *core);
