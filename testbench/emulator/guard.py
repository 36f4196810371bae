"""A script that runs a command for as long as a parent process lives: `guard.py PARENT_ID COMMAND...`

QEMU does not leave when its input ends, so without this it would outlive a testbench that was killed.
"""

import os
import subprocess
import sys

_POLL = 0.1  # seconds


def main(parent: int, command: list[str]) -> int:
    child = subprocess.Popen(command)
    while os.getppid() == parent:
        try:
            return child.wait(_POLL)
        except subprocess.TimeoutExpired:
            continue
    child.kill()
    return child.wait()


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
