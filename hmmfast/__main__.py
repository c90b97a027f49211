"""``python -m hmmfast``."""

import sys

from hmmfast._cli.main import command

if __name__ == "__main__":
    sys.exit(command())
