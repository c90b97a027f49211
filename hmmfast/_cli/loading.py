"""Opening the model files that the command can use."""

from pathlib import Path
from typing import Any

import hmmfast
from hmmfast._cli.messages import CommandError


def load(path: Path) -> Any:
    """A tagger, or one of the classes of `hmm` and `vhmm`."""
    model = hmmfast.load(path)
    if isinstance(model, hmmfast.HMM):
        cause = "holds an hmmfast.HMM, which the command can't use yet"
        raise CommandError(path, f"{cause}; open it in Python with hmmfast.load")
    return model
