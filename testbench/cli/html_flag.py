"""`--html`. A command imports its page only once the flag is given, since the templating is slow to load."""

import argparse
from pathlib import Path


def add_html(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--html", type=Path, metavar="FILE", help="write a report as one offline HTML page")
