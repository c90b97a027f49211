"""``python -m hmmfast``."""

import sys

from hmmfast._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
