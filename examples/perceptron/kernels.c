// The perceptron's kernels in C, for a board. Build with -DWRONG_RELU to plant a mistake.
#include <minrpc.h>

#define KERNEL(name) \
    int name(TVMValue *args, int *codes, int count, TVMValue *result, int *result_code, void *resource)

// A float32 matrix. A vector is one row.
typedef struct {
    float *data;
    int64_t rows, columns;
} Matrix;

static int refuse(void) {
    TVMAPISetLastError("the arguments are not float32 matrices of matching shapes");
    return -1;
}

static int unpack(TVMValue *args, int *codes, int count, Matrix *matrices, int due) {
    if (count != due) return 0;
    for (int i = 0; i < count; i++) {
        if (codes[i] != kTVMDLTensorHandle) return 0;
        DLTensor *tensor = args[i].v_handle;
        if (tensor->dtype.code != kDLFloat || tensor->dtype.bits != 32) return 0;
        if (tensor->ndim != 1 && tensor->ndim != 2) return 0;
        matrices[i] = (Matrix){tensor->data, tensor->ndim == 2 ? tensor->shape[0] : 1, tensor->shape[tensor->ndim - 1]};
    }
    return 1;
}

static int has_shape(Matrix matrix, int64_t rows, int64_t columns) {
    return matrix.rows == rows && matrix.columns == columns;
}

KERNEL(vm_mod_fused_nn_dense) {
    Matrix m[3];
    if (!unpack(args, codes, count, m, 3)) return refuse();
    Matrix x = m[0], weights = m[1], out = m[2];
    if (x.columns != weights.columns || !has_shape(out, x.rows, weights.rows)) return refuse();
    for (int64_t row = 0; row < out.rows; row++) {
        for (int64_t unit = 0; unit < out.columns; unit++) {
            float sum = 0;
            for (int64_t k = 0; k < x.columns; k++) {
                sum += x.data[row * x.columns + k] * weights.data[unit * x.columns + k];
            }
            out.data[row * out.columns + unit] = sum;
        }
    }
    return 0;
}

KERNEL(vm_mod_fused_nn_bias_add) {
    Matrix m[3];
    if (!unpack(args, codes, count, m, 3)) return refuse();
    Matrix x = m[0], bias = m[1], out = m[2];
    if (!has_shape(bias, 1, x.columns) || !has_shape(out, x.rows, x.columns)) return refuse();
    for (int64_t i = 0; i < x.rows * x.columns; i++) out.data[i] = x.data[i] + bias.data[i % x.columns];
    return 0;
}

KERNEL(vm_mod_fused_nn_relu) {
    Matrix m[2];
    if (!unpack(args, codes, count, m, 2) || !has_shape(m[1], m[0].rows, m[0].columns)) return refuse();
    for (int64_t i = 0; i < m[0].rows * m[0].columns; i++) {
        float value = m[0].data[i];
#ifdef WRONG_RELU
        m[1].data[i] = value > 0 ? value : value / 8;  // a leaky one
#else
        m[1].data[i] = value > 0 ? value : 0;
#endif
    }
    return 0;
}

KERNEL(vm_mod_fused_nn_dense_1) {
    return vm_mod_fused_nn_dense(args, codes, count, result, result_code, resource);
}

KERNEL(vm_mod_fused_nn_bias_add_1) {
    return vm_mod_fused_nn_bias_add(args, codes, count, result, result_code, resource);
}
