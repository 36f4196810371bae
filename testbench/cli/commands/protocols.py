import argparse
import sys

from testbench.errors import UsageError
from testbench.protocols.described import built_in_files
from testbench.wire.loader import coded_protocols
from testbench.wire.options import suggestion

EXAMPLES = """\
  testbench protocols
  testbench protocols modbus"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="print this description")


def run(args: argparse.Namespace) -> int:
    texts = {name: path.read_text("utf-8") for name, path in built_in_files().items()}
    coded = [protocol.name for protocol in coded_protocols()]
    if args.name is None:
        width = max(map(len, texts), default=0)
        for name, text in texts.items():  # each starts with a comment of one line
            print(f"{name:{width}}  {text.splitlines()[0].removeprefix('# ')}")
        print(f"\nBuilt in as code, with no description to print: {', '.join(coded)}")
    elif (name := args.name.lower()) in texts:
        sys.stdout.write(texts[name])
    elif name in coded:
        raise UsageError(f"{name} is built in as code, so it has no description to print")
    else:
        raise UsageError(f"there is no description named {args.name!r}; {suggestion(name, texts)}")
    return 0
