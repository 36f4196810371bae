import argparse

from benchmarks import bugs, described, emulator, framings, previous, scaling, sound, speed, state

PARTS = {
    "speed": speed.main,
    "emulator": emulator.main,
    "scaling": scaling.main,
    "framings": framings.main,
    "described": described.main,
    "previous": previous.main,
    "bugs": bugs.main,
    "boofuzz": bugs.by_boofuzz,
    "state": state.main,
    "sound": sound.main,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Each part prints a Markdown table.")
    parser.add_argument("part", nargs="?", choices=PARTS, help="default: the first four")
    parser.add_argument("only", nargs="*", help="words that the wanted rows have in their names")
    args = parser.parse_args()
    for part in [args.part] if args.part else ["speed", "emulator", "scaling", "framings"]:
        PARTS[part](lambda name: not args.only or any(word in name for word in args.only))
