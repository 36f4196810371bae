// Times a function of the system library by the port's clock.
#include "functions.h"
#include "values.h"

enum { MAX_REPEAT = 64 };

static struct {
    const MinrpcFunction *function;
    int64_t number;
    int64_t repeat;
} plan;

PACKED_FUNCTION(minrpc_time_evaluator) {
    MAY_IGNORE_PARAMETERS;
    if (!minrpc_arguments_are("msiiiiiiiiis")) return -1;
    const MinrpcFunction *function = minrpc_find_in_system_lib(args[1].v_str);
    int64_t number = args[4].v_int64, repeat = args[5].v_int64;
    if (!function) return minrpc_fail_call("the module has no function of that name");
    if (number < 1 || repeat < 1 || repeat > MAX_REPEAT) return minrpc_fail_call("number or repeat is out of range");
    plan.function = function;
    plan.number = number;
    plan.repeat = repeat;
    result->v_int64 = (int64_t)(uintptr_t)&minrpc_timer;
    *result_code = kTVMPackedFuncHandle;
    return 0;
}

static PACKED_FUNCTION(run_timed) {
    static double means[MAX_REPEAT];
    static TVMByteArray reply;
    if (!plan.function) return minrpc_fail_call("no function is being timed");
    for (int repeat = 0; repeat < plan.repeat; repeat++) {
        uint64_t start = minrpc_port_nanoseconds();
        for (int64_t run = 0; run < plan.number; run++) {
            int status = plan.function->call(args, codes, count, result, result_code, resource);
            if (status) return status;
        }
        means[repeat] = (double)(minrpc_port_nanoseconds() - start) / 1e9 / (double)plan.number;
    }
    reply = (TVMByteArray){(const char *)means, (size_t)plan.repeat * sizeof *means};
    result->v_handle = &reply;
    *result_code = kTVMBytes;
    return 0;
}

const MinrpcFunction minrpc_timer = {"timer", run_timed};
