"""Each group prints Markdown tables, in the form that docs/performance.md has them."""

import argparse
import importlib
import sys
import time

# By the name of each group, its module and function. They are imported late, so that a group needs only its
# own peers.
BY_WALL_CLOCK = {
    "speed": ("speed", "main"),
    "emulator": ("emulator", "main"),
    "workers": ("fuzzer", "workers"),
    "short-cases": ("fuzzer", "beside_boofuzz"),
}
BY_CPU_TIME = {
    "conversations": ("fuzzer", "conversations"),
    "framings": ("framings", "main"),
    "scaling": ("scaling", "main"),
    "power-cuts": ("state", "power_cuts"),
    "state": ("state", "main"),
}
LONG = {
    "bugs": ("bugs", "main"),
    "guidance": ("bugs", "guidance"),
    "boofuzz": ("bugs", "by_boofuzz"),
    "sound": ("sound", "main"),
}
GROUPS = BY_WALL_CLOCK | BY_CPU_TIME | LONG


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"These need an idle machine: {', '.join(BY_WALL_CLOCK)}. These count CPU time: "
        f"{', '.join(BY_CPU_TIME)}. So do these, which are long and run only by name: {', '.join(LONG)}.",
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP", help="default: all but the long ones")
    parser.add_argument("--only", nargs="+", metavar="WORD", help="the rows with one of these in their names")
    args = parser.parse_args()
    if unknown := [name for name in args.groups if name not in GROUPS]:
        parser.error(f"there is no group {unknown[0]}; choose from {', '.join(GROUPS)}")
    for name in args.groups or BY_WALL_CLOCK | BY_CPU_TIME:
        module, function = GROUPS[name]
        run, start = getattr(importlib.import_module(f"benchmarks.{module}"), function), time.monotonic()
        run(lambda row: not args.only or any(word in row for word in args.only))
        print(f"\n{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
