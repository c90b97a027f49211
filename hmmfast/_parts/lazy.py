"""SciPy's modules, imported on first use because that takes up to a second."""

import importlib
from functools import cache
from typing import Any


@cache
def scipy(name: str) -> Any:
    """The module `scipy.<name>`."""
    return importlib.import_module(f"scipy.{name}")
