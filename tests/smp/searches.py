"""Runs the fuzzer on an SMP device."""

import random

from testbench.fuzz.case_runner import CaseRunner
from testbench.fuzz.fuzzer import Fuzzer, Plan
from tests.smp.broken import link_to


def fuzz(device, tmp_path, cases, disposable=True, may_call=(), seed=1):
    runner = CaseRunner(link_to(device, disposable), 1.0, may_call=may_call)
    fuzzer = Fuzzer(runner, Plan(tmp_path, may_call=may_call), f"{random.Random(seed).random()}")
    for _ in range(cases):
        fuzzer.step(lambda: True)
    return fuzzer
