"""Runs SMP's checks."""

from testbench.checks.runner import CheckRunner, Settings


def results(link, *names, **settings):
    runner = CheckRunner(link, Settings(seed=1, **settings))
    checks = [check for check in link.traits.protocol.checks() if check.name in names or not names]
    return {check.name: runner.run(check) for check in checks}
