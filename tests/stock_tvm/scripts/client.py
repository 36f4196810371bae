"""`client.py SCENARIO PORT` does what a TVM user's script would, and prints what it saw as JSON."""

import json
import sys

import numpy as np
import tvm
from tvm import rpc

ELEMENTS = 100 * 1024 // 4


def error_of(action):
    try:
        action()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def add(remote):
    a, b = np.random.default_rng(0).random((2, ELEMENTS), dtype="float32")
    cpu = remote.cpu()
    out = tvm.runtime.empty((ELEMENTS,), "float32", cpu)
    remote.system_lib()["add"](tvm.runtime.tensor(a, cpu), tvm.runtime.tensor(b, cpu), out)
    return bool((out.numpy() == a + b).all())


def firmware(port):
    remote = rpc.connect("127.0.0.1", port)
    library, cpu = remote.system_lib(), remote.cpu()
    echo, small = library["echo"], tvm.runtime.tensor(np.ones(4, "float32"), cpu)
    flags = np.array([True, False, True])
    return {
        "sum": add(remote),
        "echoes": [echo(value) for value in (None, -7, 0.1, True, "", "a longer text: héllo")],
        "bytes": [bytes(echo(value)).hex() for value in (b"\xff\xfd", b"\xff" * 20)],
        "flags": tvm.runtime.tensor(flags, cpu).numpy().tolist(),
        "timings": len(library.time_evaluator("add", cpu, number=2, repeat=3)(small, small, small).results),
        "failure": error_of(library["fail"]),
        "too large": error_of(lambda: echo("x" * 100_000)),
        "missing": error_of(lambda: remote.get_function("no.such")),
    }


def simulator(port):
    seen = firmware(port)
    library = rpc.connect("127.0.0.1", port).system_lib()  # a second client, after the first
    seen["made"] = library["arange"](3).numpy().tolist()
    del library
    constructor = ["rpc.LocalSession"]
    seen["constructor"] = error_of(
        lambda: rpc.connect("127.0.0.1", port, session_constructor_args=constructor)
    )
    return seen


def server(port):
    remote = rpc.connect("127.0.0.1", port, key="bench")
    data = np.arange(ELEMENTS, dtype="float32")
    return {
        "echo": remote.get_function("testing.echo")("through the proxy"),
        "tensor": bool((tvm.runtime.tensor(data, remote.cpu()).numpy() == data).all()),
        "failure": error_of(lambda: remote.get_function("testing.test_raise_error")("ValueError", "boom")),
    }


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](int(sys.argv[2]))))
