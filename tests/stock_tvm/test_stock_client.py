"""Today's TVM client on `serve --tvm`."""

from tests.builds import built
from tests.serve.server import serving


def assert_script_ran(seen):
    assert seen["sum"]
    assert seen["echoes"] == [None, -7, 0.1, True, "", "a longer text: héllo"]
    assert seen["bytes"] == ["fffd", "ff" * 20]
    assert seen["flags"] == [True, False, True]
    assert seen["timings"] == 3
    assert "sensor not ready" in seen["failure"]
    assert "it was not sent" in seen["too large"]
    assert seen["missing"].startswith("AttributeError")


def test_a_script_runs_on_the_simulator(stock_client, tmp_path):
    functions = tmp_path / "kernels.py"
    functions.write_text("import numpy as np\ndef arange(n): return np.arange(n, dtype='int32')\n")
    with serving("--tvm", 0, "--functions", functions, "--log") as server:
        seen = stock_client("simulator", server.port)
        log = server.stop()
    assert_script_ran(seen)
    assert seen["made"] == [0, 1, 2]
    assert "a session constructor cannot run" in seen["constructor"]
    assert "<add>(float32[25600] at" in log
    assert " ! " not in log


def test_a_script_drives_the_stub_firmware_through_the_bridge(stock_client):
    with serving(built("mps2-an385"), "--tvm", 0, "--log") as server:
        seen = stock_client("firmware", server.port)
        log = server.stop()
    assert_script_ran(seen)
    assert "<add>(float32[25600] at" in log
    assert " ! " not in log
