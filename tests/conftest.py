import contextlib
import io
import logging
import os
import re
import signal
import subprocess
import sys
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from testbench.cli.main import main

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would each command that a test means to interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# CI installs every program. What it may lack is named by a variable, or has a tox environment of its own.
MAY_SKIP_IN_CI = re.compile(r"TESTBENCH_[A-Z_]+|tox -e \w+")


def fail_a_skip_in_ci(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        _path, _line, reason = report.longrepr
        if not MAY_SKIP_IN_CI.search(reason):
            report.outcome = "failed"
            report.longrepr = f"{reason}\nWith CI set, this may not skip. Install what it needs in .ci/run."
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_a_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_a_skip_in_ci((yield))


def text_of(stream):
    stream.seek(0)
    return stream.read()


@pytest.fixture(scope="session")
def cli():
    """Runs `testbench ARGS` in this process, and gives its `returncode`, `stdout` and `stderr`."""

    def run(*args, cwd="."):
        argv = [str(arg) for arg in args]
        stdout, stderr = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8") for _ in range(2))
        with (
            contextlib.chdir(cwd),
            contextlib.redirect_stdout(stdout),
            contextlib.redirect_stderr(stderr),
            mock.patch.object(logging.root, "handlers", []),  # with pytest's, warnings would miss stderr
        ):
            try:
                status = main(argv)
            except SystemExit as end:  # argparse ends so
                status = end.code
        if status == 128 + signal.SIGINT:
            raise KeyboardInterrupt  # the command took a Ctrl-C that was meant for pytest
        done = subprocess.CompletedProcess(argv, status, text_of(stdout), text_of(stderr))
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def cli_process():
    """As `cli`, in a new process: for tests of signals, pipes, start-up, or what a child process prints."""

    def run(*args, **options):
        command = [sys.executable, "-m", "testbench", *map(str, args)]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run
