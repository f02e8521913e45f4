"""The `lalian` command."""

import signal
import sys

from ._lalian import run_command


def main() -> int:
    # Python's own handler would wait for the command to end.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_command(["lalian", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
