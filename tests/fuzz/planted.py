"""Every planted bug that the fuzzer is measured on, and the hunt for one. The benchmarks use them too."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import testbench
from testbench.firmware.bugs import bugs
from testbench.fuzz.case_runner import CaseRunner
from testbench.fuzz.fuzzer import Fuzzer, Plan
from tests.builds import built
from tests.emulator.firmwares import LOGGER, METER, logger, meter, ring
from tests.fuzz.firmwares import UPDATER, keyed, updater
from tests.fuzz.kernels import PLANTED, USER, signatures
from tests.fuzz.searches import first_success


@dataclass(frozen=True)
class Bug:
    build: Callable[[], Path]
    cause: str = ""  # a pattern that its finding's cause must hold
    protocol: Path | str | None = None
    calls: tuple[str, ...] = ()

    def open(self):
        return testbench.open_link(self.build(), protocol=self.protocol)


def _kernels(source, sanitize, names=None):
    """All of a file's functions are fuzzed at once, as a user would."""
    build, calls = partial(built, "mps2-an385", sources=(source,), sanitize=sanitize), signatures(source)
    given = tuple(calls) if names else tuple(calls.values())
    return {name: Bug(build, rf"\b{name}\b", calls=given) for name in names or calls}


def _defined(build, protocol, cpu, **causes):
    return {
        name: Bug(partial(build, cpu, f"-DBUG={name}"), cause, protocol) for name, cause in causes.items()
    }


def comparisons(cpu):
    return _defined(
        meter,
        METER,
        cpu,
        WIDE_KEY="crash in unlock",
        BYTE_CHAIN="crash in load",
        MEMCMP="crash in load",
        STRCMP="crash in run",
        SWITCH_TABLE="crash in write",
        DECIMAL="crash in run",
        STORED_VALUE="crash in apply",
    )


def races(cpu):
    causes = {"COUNTER": "race .* on count", "LOST_WAKEUP": "race ", "EVENT_FLAGS": "race .* on events"}
    return _defined(ring, None, cpu, **causes, **({} if cpu == "rv32" else {"TORN_READ": "race .* on t.cks"}))


SERVER = {name: Bug(partial(built, "mps2-an385", bug=name)) for name in bugs()}
USERS = _kernels(USER, sanitize=True)
BY_NAME = _kernels(USER, sanitize=False, names=("unlock", "load_config"))
KERNELS = _kernels(PLANTED, sanitize=True)
IN_LOGGER = _defined(
    logger,
    LOGGER,
    "m3",
    AFTER_LOGIN="crash in erase",
    INNER_CHECKSUM="crash in append",
    NESTED_OPTION="in options",
    NEGATIVE_VALUE="crash in tune",
    NARROW_RANGE="crash in tune",
    MASKED_BITS="crash in tune",
    ANY_CASE="crash in shell",
    SCALED_VALUE="crash in tune",
    EARLY_FLAG="race .* on job",
    STALE_CHECK="race .* on lease",
    SHARED_SCRATCH="race .* on scratch",
    RING_INDEX="race .* on (head|tail)",
)
BEHIND_LOGIN = _defined(
    updater,
    UPDATER,
    "m3",
    EMPTY_IMAGE="crash in finish",
    LAST_SLOT="crash in begin",
    SECOND_LEVEL="crash in calibrate",
)


def _undescribed(*flags):
    return Bug(
        partial(keyed, "m3", "-DBUG=CRASH", *(f"-D{flag}" for flag in flags)), "crash in service", "raw"
    )


UNDESCRIBED = {
    " ".join([framing, *check]): _undescribed(framing, *check)
    for framing in ("COBS", "LENGTH_PREFIX")
    for check in ((), ("TABLE",), ("RESIDUE", "POLLED"), ("OWN_CRC",), ("OWN_CRC", "TABLE", "POLLED"))
}


def hunt(wanted, out, seed, guided=True, is_over=lambda seconds, fuzzer: fuzzer.cases > 1000):
    """Fuzz until each of the bugs, which share one firmware, is shrunk and written.

    Returns the fuzzer, and by the name of each bug that it found, the CPU seconds and the discovery.
    """
    bug, found = next(iter(wanted.values())), {}
    bug.build()
    start = time.process_time()
    with bug.open() as link:
        runner = CaseRunner(link, timeout=2, may_call=bug.calls)
        fuzzer = Fuzzer(runner, Plan(Path(out), guided, may_call=bug.calls), f"{seed}/0")
        while len(found) < len(wanted) and not is_over(time.process_time() - start, fuzzer):
            fuzzer.step(lambda: True)
            for cause, discovery in fuzzer.discoveries.items():
                for name in wanted.keys() - found.keys():
                    if re.search(wanted[name].cause, cause):
                        found[name] = time.process_time() - start, discovery
    return fuzzer, found


def find(wanted, out):
    """The discovery of each of the bugs by its name, and the first seed that finds them all."""
    found, seed = first_success(
        lambda seed: (hunt(wanted, Path(out, str(seed)), seed)[1], seed),
        lambda result: result[0].keys() == wanted.keys(),
    )
    return {name: discovery for name, (_, discovery) in found.items()}, seed
