"""What the public kinds of transitions share."""

from typing import Any, ClassVar, Self

import numpy as np

from hmmfast._parts.arrays import Floats
from hmmfast._parts.part import Part
from hmmfast.transitions._matrix import Matrix

_PUBLIC = "hmmfast.transitions"


class Kind(Matrix):
    """Transitions with parameters of their own. `placed` makes a model's copy, with its start."""

    #: The constructor's arguments, and their defaults where they have any.
    defaults: ClassVar[dict[str, Any]]
    #: The key of `params_` that has the values of `trans`, if it is not ``transmat_``.
    key: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith(f"{_PUBLIC}."):  # pickles then name no private module
            cls.__module__ = _PUBLIC

    def arguments(self) -> dict[str, Any]:
        """What the constructor was given, by name."""
        given = {name: vars(self)[f"given_{name}"] for name in self.defaults}
        return {k: v for k, v in given.items() if v is not None and v is not self.defaults[k]}

    def __repr__(self) -> str:
        shown = (
            f"{k}={v.tolist() if type(v) is np.ndarray else v!r}"
            for k, v in self.arguments().items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def state(self) -> dict[Any, Any]:
        """What it has been given, in a form that shows any change."""
        given = self.arguments().items()
        return {k: {0: id(v), **v.values()} if isinstance(v, Part) else v for k, v in given} | {
            0: id(self)
        }

    def placed(self, start: Floats) -> Self:
        """With the (K,) start, and checked (1, K, ...) parameters that are NaN where not given."""
        raise NotImplementedError

    def with_fitted(self, params: dict[str, Any], transmat: Any) -> Self:
        """As if it had been given a fitted model's values."""
        return self.replace(**{f"given_{self.key.partition('.')[2]}": params.get(self.key)})

    def keys(self) -> dict[str, str]:
        return super().keys() | {self.key: "trans"}

    def matrix(self, model: int = 0) -> Any:
        return self.matrices()[model].copy()

    @property
    def is_plain(self) -> bool:
        return False

    @staticmethod
    def _given(name: str, values: Any, shape: tuple[int, ...]) -> Floats:
        try:
            array = np.array(np.nan if values is None else values, np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be an array of real numbers: {error}") from None
        if values is not None and array.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
        return np.full(shape, array)
