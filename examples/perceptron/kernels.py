"""The perceptron's kernels in numpy, for the simulator. Each takes its inputs, and then its output."""

import numpy as np


def vm_mod_fused_nn_dense(x, weights, out):
    out[...] = x @ weights.T


def vm_mod_fused_nn_bias_add(x, bias, out):
    out[...] = x + bias


def vm_mod_fused_nn_relu(x, out):
    out[...] = np.maximum(x, 0)


vm_mod_fused_nn_dense_1 = vm_mod_fused_nn_dense
vm_mod_fused_nn_bias_add_1 = vm_mod_fused_nn_bias_add
