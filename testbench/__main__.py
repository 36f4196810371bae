import sys

from testbench.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
