#define TVM_EXPORTS
#include "tvm/runtime/c_runtime_api.h"
#include "tvm/runtime/c_backend_api.h"
#include <math.h>
#include <minrpc.h>
#include <stdbool.h>
#include <string.h>
#include <tvm/runtime/crt/module.h>

#define TENSOR(index) ((DLTensor *)((TVMValue *)args)[index].v_handle)
#define FLOATS(index) ((float *)TENSOR(index)->data)
#define KERNEL(name) int name(TVMValue *args, int *codes, int count, TVMValue *result, int *code, void *resource)

#ifdef __cplusplus
extern "C"
#endif
TVM_DLL float tanhf(float);
#ifdef __cplusplus
extern "C"
#endif
TVM_DLL int32_t softmax(void* args, int32_t* arg_type_ids, int32_t num_args, void* out_ret_value, int32_t* out_ret_tcode, void* resource_handle) {
  int32_t dev_id = TENSOR(0)->device.device_id;
  if (!(TENSOR(0)->strides == NULL)) {
    TVMAPISetLastError("expected a compact array");
    return -1;
  }
  float *powers = TVMBackendAllocWorkspace(1, dev_id, (uint64_t)32, 2, 32), total = 0;
  if (powers == NULL) {
    return -1;
  }
  for (int32_t i = 0; i < 8; ++i) total += powers[i] = expf(FLOATS(0)[i]);
  for (int32_t i = 0; i < 8; ++i) FLOATS(1)[i] = powers[i] / total;
  if (TVMBackendFreeWorkspace(1, dev_id, powers) != 0) {
    return -1;
  }
  return 0;
}

// Fills rows of tanh(x), erf(x) and pow(x, y).
KERNEL(mathematics) {
  int size = (int)TENSOR(0)->shape[0];
  for (int i = 0; i < size; i++) {
    FLOATS(2)[i] = tanhf(FLOATS(0)[i]);
    FLOATS(2)[size + i] = erff(FLOATS(0)[i]);
    FLOATS(2)[2 * size + i] = powf(FLOATS(0)[i], FLOATS(1)[i]);
  }
  return 0;
}

KERNEL(total) {
  result->v_float64 = 0;
  for (int i = 0; i < count; i++) result->v_float64 += FLOATS(i)[0];
  *code = kTVMArgFloat;
  return 0;
}

// Keeps most of the heap, and fails.
KERNEL(leak) {
  TVMAPISetLastError(TVMBackendAllocWorkspace(1, 0, MINRPC_HEAP_SIZE * 3 / 4, 1, 8) ? "gave up" : "no room");
  return -1;
}

KERNEL(silent_failure) { return 1; }

KERNEL(overrun) {
  FLOATS(0)[TENSOR(0)->shape[0]] = 1;
  return 0;
}

static KERNEL(hidden) {
  result->v_str = "replaced";
  *code = kTVMStr;
  return 0;
}

KERNEL(say) { return hidden(args, codes, count, result, code, resource); }
