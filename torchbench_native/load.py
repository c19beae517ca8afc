"""`python -m torchbench_native.load`: the `load` command."""

import sys

from torchbench_native.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main(["load", *sys.argv[1:]]))
