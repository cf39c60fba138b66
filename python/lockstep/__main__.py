"""The program `lockstep`, as the package has it."""

import os
import sys

from ._jobs import environment, program


def main() -> None:
    os.execve(program(), [program(), *sys.argv[1:]], environment())


if __name__ == "__main__":
    main()
