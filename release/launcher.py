"""Starts the refract program that this package holds."""

import os
import signal
import subprocess
import sys
from pathlib import Path


def main() -> None:
    program = str(Path(__file__).with_name("bin") / "refract")
    command = [program, *sys.argv[1:]]
    if os.name == "posix":
        os.execv(program, command)
    # Windows cannot replace a process. The program gets Ctrl-C too, and decides the exit code.
    signal.signal(signal.SIGINT, lambda _number, _frame: None)
    sys.exit(subprocess.call(command))


if __name__ == "__main__":
    main()
