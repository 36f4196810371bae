"""A user's kernels, from `--source` to a call over the link."""

import itertools
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

from testbench.connection import connect
from testbench.errors import LinkClosed, RemoteError
from testbench.firmware.kernels import find_kernels
from testbench.links.transports.process import ProcessLink
from tests.builds import SANITIZED, built

SOURCES = (Path(__file__).parents[1] / "data" / "firmware" / "kernels.c",)
PARAMETERS = "(void *a, int32_t *b, int32_t c, void *d, int32_t *e, void *f)"


def sanitized_host():
    return ProcessLink([str(built("host", sources=SOURCES, **SANITIZED))], "server")


@pytest.fixture(params=["mps2-an385", "virt-rv32", "arm-none-eabi-gcc", "host"])
def device(request):
    if request.param == "host":
        target = sanitized_host()
    elif request.param.endswith("gcc"):
        if not shutil.which(request.param):
            pytest.skip(f"{request.param} is not installed")
        target = built("mps2-an385", sources=SOURCES, compiler=request.param)
    else:
        target = built(request.param, sources=SOURCES)
    with connect(target, timeout=60) as device:
        yield device


@pytest.mark.slow
def test_a_kernel_in_the_form_that_tvm_generates(device):
    x = np.linspace(-2, 2, 8, dtype="float32")
    out = device.empty(8)
    device.system_lib()["softmax"](device.array(x), out)
    np.testing.assert_allclose(out.numpy(), np.exp(x) / np.exp(x).sum(), rtol=1e-6)


@pytest.mark.parametrize("device", ["mps2-an385", "virt-rv32"], indirect=True)
def test_our_own_mathematical_functions(device):
    values = [0, -0.0, 1e-20, 2e-4, 0.5, -0.5, 1, -1, 2, -3, 3.9, -40, 1e30, math.inf, -math.inf, math.nan]
    x, y = np.array(list(itertools.product(values, values)), "float32").T
    out = device.empty((3, len(x)))
    device.system_lib()["mathematics"](device.array(x), device.array(y), out)
    with np.errstate(all="ignore"):
        expected = [np.tanh(x), list(map(math.erf, x)), np.float_power(x, y).astype("float32")]
    np.testing.assert_allclose(out.numpy(), expected, rtol=3e-7, atol=1e-44)


@pytest.mark.slow
def test_a_kernel_takes_32_tensors_and_no_more(device):
    tensors = [device.array([number], "float32") for number in range(33)]
    assert device.system_lib()["total"](*tensors[:32]) == sum(range(32))
    with pytest.raises(RemoteError, match="32 arguments"):
        device.system_lib()["total"](*tensors)


@pytest.mark.slow
def test_a_failing_kernel_leaks_no_workspace_and_no_error_text(device):
    library = device.system_lib()
    for _ in range(2):
        with pytest.raises(RemoteError, match="gave up"):
            library["leak"]()
    with pytest.raises(RemoteError, match="did not say why"):
        library["silent_failure"]()


def test_public_functions_are_registered_and_replace_samples(device):
    library = device.system_lib()
    assert library["say"]() == "replaced"
    assert library["echo"](7) == 7
    assert "hidden" not in library


def test_timing_by_the_ports_clock(device):
    timing = device.system_lib().time(
        "softmax", device.array(np.ones(8, "float32")), device.empty(8), repeat=2
    )
    assert len(timing.results) == 2
    assert min(timing.results) > 0


def test_the_heap_runs_out_and_comes_back_whole(device):
    blocks = [device.empty(100 * 1024, "uint8") for _ in range(5)]
    with pytest.raises(RemoteError, match="out of memory"):
        device.empty(100 * 1024, "uint8")
    for index in 1, 3, 0, 4, 2:
        blocks[index].free()
    assert device.empty(511 * 1024, "uint8").address % 64 == 0


def test_address_sanitizer_sees_a_kernel_overrun_its_tensor():
    with connect(sanitized_host(), timeout=60) as device, pytest.raises(LinkClosed):
        device.system_lib()["overrun"](device.empty(4))


@pytest.mark.parametrize(
    ("source", "names"),
    [
        (f"int32_t a{PARAMETERS} {{}}\nint\nb\n{PARAMETERS}\n{{}}", ["a", "b"]),
        (f'__attribute__((visibility("default"))) int a{PARAMETERS} {{}}', ["a"]),
        (f'# 1 "x.c"\nint\n# 2 "x.c"\na{PARAMETERS} {{}}', ["a"]),
        ("int a(TVMValue args[], int codes[], int n, TVMValue *r, int *c, void *h) {}", ["a"]),
        (f"signed int a{PARAMETERS} {{}}", ["a"]),
        (f"int declared{PARAMETERS};", []),
        (f"static inline int a{PARAMETERS} {{}}", []),
        (f"static int a{PARAMETERS}; int a{PARAMETERS} {{}}", []),
        (f"void a{PARAMETERS} {{}}", []),
        ("int a(float *a, float *b, float *c, float *d, float *e, float *f) {}", []),
        (f'char quote = \'"\', *text = "; int a{PARAMETERS} {{";', []),
        ("float weights[] = {" + "1.5, " * 200_000 + f"}}; int a{PARAMETERS} {{}}", ["a"]),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_finding_kernels(source, names):
    assert find_kernels(source) == names
