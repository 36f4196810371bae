"""A stock TVM RPC server on loopback, until standard input ends. Prints its port."""

import socket
import sys

from tvm import rpc

if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free = probe.getsockname()[1]
    server = rpc.Server("127.0.0.1", port=free, port_end=min(free + 100, 65536), key="bench", silent=True)
    print(server.port, flush=True)
    sys.stdin.read()
    server.terminate()
