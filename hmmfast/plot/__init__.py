"""Pictures of a model and its data, on Matplotlib axes."""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError('hmmfast.plot needs Matplotlib: pip install "hmmfast[plot]"') from error

from hmmfast.plot._densities import densities
from hmmfast.plot._residuals import residuals
from hmmfast.plot._states import states
from hmmfast.plot._transitions import transitions

__all__ = ["densities", "residuals", "states", "transitions"]
