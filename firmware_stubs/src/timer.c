// Times a function of the system library by the port's clock.
#include "functions.h"
#include "heap.h"
#include "values.h"

enum { FIRST_TIMER = 0x20000, MAX_REPEAT = 1024 };

static uint64_t next_timer = FIRST_TIMER;

static struct {
    TVMBackendPackedCFunc function;
    uint32_t number;  // of runs in a mean, at least
    uint32_t repeat;  // means in a reply
    uint64_t min_nanoseconds;
} plan;

PACKED_FUNCTION(minrpc_time_evaluator) {
    MAY_IGNORE_PARAMETERS;
    if (!minrpc_arguments_are("msiiiiiiiiis")) return -1;
    TVMBackendPackedCFunc function = minrpc_library_function(args[1].v_str);
    int64_t number = args[4].v_int64, repeat = args[5].v_int64, min_ms = args[6].v_int64;
    if (!function) return minrpc_fail_call("the system library has no function of that name to time");
    if (number < 1 || number > INT32_MAX) return minrpc_fail_call("number must be from 1 to 2^31 - 1");
    if (repeat < 1 || repeat > MAX_REPEAT) return minrpc_fail_call("repeat must be from 1 to 1024");
    if (min_ms < 0 || min_ms > INT32_MAX) return minrpc_fail_call("the least time is out of range");
    plan.function = function;
    plan.number = (uint32_t)number;
    plan.repeat = (uint32_t)repeat;
    plan.min_nanoseconds = (uint64_t)min_ms * 1000000;
    result->v_int64 = (int64_t)next_timer++;
    *result_code = kTVMPackedFuncHandle;
    return 0;
}

static bool run_once(TVMValue *args, int *codes, int count) {
    TVMValue result = {.v_int64 = 0};
    int result_code = kTVMNullptr;
    return plan.function(args, codes, count, &result, &result_code, NULL) == 0;
}

static PACKED_FUNCTION(run_timed) {
    MAY_IGNORE_PARAMETERS;
    static TVMByteArray reply;
    if (!run_once(args, codes, count)) return -1;  // a warm-up, as in TVM
    double *means = minrpc_heap_allocate(plan.repeat * sizeof *means, sizeof *means, OWNER_KERNEL);
    if (!means) return -1;
    for (uint32_t i = 0; i < plan.repeat; i++) {
        uint64_t runs = 0, elapsed, start = minrpc_port_nanoseconds();
        do {
            for (uint32_t run = 0; run < plan.number; run++) {
                if (!run_once(args, codes, count)) return -1;
            }
            runs += plan.number;
            elapsed = minrpc_port_nanoseconds() - start;
        } while (elapsed < plan.min_nanoseconds);
        means[i] = (double)elapsed / 1e9 / (double)runs;
    }
    reply = (TVMByteArray){(const char *)means, plan.repeat * sizeof *means};
    result->v_handle = &reply;
    *result_code = kTVMBytes;
    return 0;
}

bool minrpc_was_timer(uint64_t handle) {
    return handle >= FIRST_TIMER && handle < next_timer;
}

TVMBackendPackedCFunc minrpc_timer_of(uint64_t handle) {
    return minrpc_was_timer(handle) && handle + 1 == next_timer ? run_timed : NULL;
}
