import numpy as np
import pytest

import testbench
from testbench.links.transports.simulated import SimulatorLink
from testbench.protocols.minrpc.sim.heap import Refused

X = np.arange(6, dtype="float32").reshape(2, 3)


@pytest.fixture
def device():
    """The simulator has no executor, so it is given one whose model is `x - y`, in its system library."""
    simulator = testbench.Simulator()
    runtime = simulator._runtime
    made = []

    def create(library, place, name):
        if made:
            raise Refused("")
        made.append(name)
        return library

    def run():
        x, y, out = (
            np.frombuffer(simulator.heap.view(at, 0, X.nbytes), X.dtype) for at in simulator.heap.blocks
        )
        out[...] = x - y

    runtime._globals["tvm.aot_executor.create"] = create
    runtime.functions |= {
        "tvmgen_default_get_c_metadata": lambda: None,
        "get_num_inputs": lambda: 2,
        "get_num_outputs": lambda: 1,
        "get_input_name": lambda index: "xy"[index],
        "get_input": lambda index: np.zeros_like(X),
        "get_output": lambda index: np.zeros_like(X),
        "run": run,
    }
    with testbench.connect(SimulatorLink(simulator)) as device:
        yield device


def test_inputs_go_by_name_or_position(device):
    model = testbench.AotModel(device)
    assert {name: tensor.shape for name, tensor in model.inputs.items()} == {"x": (2, 3), "y": (2, 3)}
    for outputs in model(3 * X, X), model(3 * X, y=X), model(y=X, x=3 * X):
        np.testing.assert_array_equal(outputs, [2 * X])


@pytest.mark.parametrize(("args", "names"), [(1, ""), (3, ""), (1, "x"), (0, "xz"), (2, "z")])
def test_wrong_inputs_never_reach_the_device(device, args, names):
    with pytest.raises(testbench.UsageError, match="inputs once: 'x', 'y'"):
        testbench.AotModel(device)(*[X] * args, **dict.fromkeys(names, X))


def test_what_cannot_be_made_is_explained(device):
    with pytest.raises(testbench.NotFound, match="no model named 'kws'"):
        testbench.AotModel(device, "kws")
    testbench.AotModel(device)
    with pytest.raises(testbench.RemoteError, match="one per boot"):
        testbench.AotModel(device)
    with testbench.connect() as plain, pytest.raises(testbench.NotFound, match="no AOT executor"):
        testbench.AotModel(plain)
