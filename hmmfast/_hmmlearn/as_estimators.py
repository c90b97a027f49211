"""Importing this makes the adapter's classes scikit-learn estimators, as every public module does.

That takes a second, which the command saves where it only reads a model's parameters.
"""

from sklearn.base import BaseEstimator

from hmmfast._hmmlearn.hooks import Hooks


def _announce(cls: type) -> None:
    """As if the classes were defined only now: scikit-learn gives each its `set_fit_request`."""
    cls.__init_subclass__()
    children: list[type] = cls.__subclasses__()
    for child in children:
        _announce(child)


Hooks.__bases__ += (BaseEstimator,)
_announce(Hooks)
