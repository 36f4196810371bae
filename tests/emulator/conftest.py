from contextlib import ExitStack

import pytest

from testbench.emulator.link import EmulatorLink
from tests.emulator.probes import ask, probe


@pytest.fixture
def boot():
    """Gives a link to a probe that has said its greeting."""
    with ExitStack() as stack:

        def start(path, **options):
            link = stack.enter_context(EmulatorLink(path, **options))
            assert ask(link) == b">"
            return link

        yield start


@pytest.fixture(params=["m3", "rv32"])
def cpu(request):
    return request.param


@pytest.fixture
def link(boot, cpu):
    return boot(probe(cpu))
