"""Takes the luck out of a check that generates its examples."""

from testbench.checks.runner import CheckRunner, Outcome, Settings


def first_failure(open_link, check, **settings):
    """The result and the seed of the first run that fails, of up to five. An exact check gets one."""
    for seed in range(5 if check.generated else 1):
        result = CheckRunner(open_link(), Settings(seed=seed, **settings)).run(check)
        if result.outcome is Outcome.FAILED:
            break
    return result, seed
