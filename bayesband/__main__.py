"""The command's own process."""

import gc
import sys

from bayesband.cli import main


def run() -> int:
    """Looking for garbage while PyMC loads, and again on leaving, would take a third of a short command's time."""
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    return status


if __name__ == "__main__":
    sys.exit(run())
