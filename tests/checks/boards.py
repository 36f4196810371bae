"""The checks of minRPC by name, and a simulator that they take for a board."""

from testbench.links.base import Traits
from testbench.links.transports.simulated import SimulatorLink
from testbench.protocols.minrpc.checks.catalog import CHECKS

BY_NAME = {check.name: check for check in CHECKS}


def as_board(simulator, resettable=False):
    link = SimulatorLink(simulator)
    link.traits = Traits("a mock board", resettable=resettable)
    return link
