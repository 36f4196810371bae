"""A `MessageProtocol` built from a TOML file."""

from testbench.protocols.described.description import load, loads
from testbench.protocols.described.source import built_in_files

__all__ = ["built_in_files", "load", "loads"]
