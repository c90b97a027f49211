"""Settings that were left alone, and which of the estimators' methods are the library's own."""

import os
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from hmmfast._kernels.attributes import default_hooks

Class = TypeVar("Class", bound=type)

_classes: list[type] = []
# `hmmfast run` sets this. A worker that is sent one of the classes never imports hmmlearn.
_is_like_hmmlearn = os.environ.get("HMMFAST_LIKE_HMMLEARN") == "1"


class Default:
    """Marks a number that the user did not pass, which `like_hmmlearn` may therefore change."""


class DefaultInt(int, Default):
    __module__ = "hmmfast.base"


class DefaultFloat(float, Default):
    __module__ = "hmmfast.base"


N_ITER, TOL = DefaultInt(1000), DefaultFloat(1e-4)


def is_unset(setting: object, default: float | None) -> bool:
    """Whether a prior is None, or one number that equals hmmlearn's default."""
    return setting is None or (isinstance(setting, int | float | np.number) and setting == default)


def built_in(module: str | None = None) -> Callable[[Class], Class]:
    """Record that a class's methods are defaults and no overrides, and give it a public module."""

    def register(cls: Class) -> Class:
        default_hooks.update(m for m in vars(cls).values() if isinstance(m, FunctionType))
        cls.__module__ = module or cls.__module__
        _classes.append(cls)
        _apply_like_hmmlearn(cls)
        return cls

    return register


def set_like_hmmlearn(value: bool) -> None:
    """Change the default in every constructor, and for pickles that have no such setting.

    Classes that are not loaded yet get it when they are.
    """
    global _is_like_hmmlearn
    _is_like_hmmlearn = bool(value)
    for cls in _classes:
        _apply_like_hmmlearn(cls)


def _apply_like_hmmlearn(cls: type) -> None:
    defaults: Any = getattr(vars(cls).get("__init__"), "__kwdefaults__", None) or {}
    if "like_hmmlearn" in defaults:
        defaults["like_hmmlearn"] = _is_like_hmmlearn
    if "like_hmmlearn" in vars(cls):
        cls.like_hmmlearn = _is_like_hmmlearn  # type: ignore[attr-defined]
