"""Runs a function of `workloads` in a process of its own, with today's code or with an earlier commit's."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import NotRun

# The checkout joins the path only once the interpreter has imported the testbench that it has installed.
_PROGRAM = """
import json, sys, testbench
sys.path.insert(0, sys.argv[1])
from benchmarks import workloads
print(json.dumps(getattr(workloads, sys.argv[2])(*sys.argv[3:])))
"""


@dataclass(frozen=True)
class Commit:
    name: str
    variable: str = ""  # in the environment; it names an interpreter that has this commit installed

    def measure(self, workload, *arguments):
        python = os.environ.get(self.variable) if self.variable else sys.executable
        if not python:
            raise NotRun(f"set {self.variable}")
        command = [python, "-I", "-c", _PROGRAM, Path(__file__).parents[1], workload.__name__, *arguments]
        return json.loads(subprocess.run([*map(str, command)], check=True, stdout=subprocess.PIPE).stdout)


TODAY = Commit("Today's code")
RELEASE = Commit("The release, a06051e", "TESTBENCH_PEER_PYTHON")
UNTUNED = Commit("Commit 08089f1", "TESTBENCH_UNTUNED_PYTHON")  # the first that has the sensor node
