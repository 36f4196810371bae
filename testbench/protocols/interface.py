"""All that the testbench asks of a protocol."""

from testbench.fuzz.protocol import FuzzProtocol
from testbench.links.protocol import LinkProtocol
from testbench.trace.protocol import TraceProtocol
from testbench.workers.protocol import SoakProtocol


class FullProtocol(LinkProtocol, TraceProtocol, FuzzProtocol, SoakProtocol):
    """Most methods make one part, and import it only then, so that a command loads no more than it uses."""
