"""The shapes of a family's parameters: as users give and see them, and as a stack holds them."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hmmfast._parts.arrays import Floats
from hmmfast._parts.part import Part
from hmmfast.emissions._terms import Place


class ParameterShapes(Part):
    """What `Family` derives from the declared axes and from `shared`, without any data."""

    #: Set by a model, in its own copy.
    place: Place
    shared: tuple[str, ...]

    def axes(self, name: str) -> tuple[str, ...]:
        """A parameter's axes after those of the model and the state."""
        return self.declared[name].axes

    def size_of(self, axis: str) -> int:
        """The length of an axis that a parameter declares."""
        return self.place.n_columns

    def n_given_columns(self) -> int:
        """The number of columns that the given values imply."""
        sizes = [
            np.shape(values)[-1]
            for name, values in self.values().items()
            if np.ndim(values) == 2 - (name in self.shared)
        ]
        return max(sizes, default=1)

    def common_axes(self, name: str) -> tuple[int, ...]:
        """The axes of an (M, K, ...) parameter along which it has one value."""
        return (1,) if name in self.shared else ()

    def _shapes(self, name: str) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
        """A parameter's whole shape; that with 1 for its common axes; and as users see it."""
        axes, common = ("model", "state", *self.axes(name)), self.common_axes(name)
        whole = (1, self.place.n_states, *map(self.size_of, axes[2:]))
        distinct = tuple(1 if n in common else size for n, size in enumerate(whole))
        hidden = {0, *common, *(n for n, a in enumerate(axes) if a == "column" and whole[n] == 1)}
        return whole, distinct, tuple(size for n, size in enumerate(whole) if n not in hidden)

    def placed(self, place: Place, prefix: str = "") -> Self:
        """One model's copy, with checked (1, K, ...) parameters that are NaN where not given."""
        new, values = self.replace(place=place), {}
        for name, given in self.values().items():
            whole, distinct, shown = new._shapes(name)
            try:
                array = np.array(np.nan if given is None else given, dtype=np.float64)
            except (TypeError, ValueError) as error:
                raise ValueError(f"{prefix}{name} must hold real numbers: {error}") from None
            if array.ndim and array.shape not in (shown, (*shown, 1)):
                raise ValueError(f"{prefix}{name} must have shape {shown}, not {array.shape}")
            array = new.domain(name).tidied(array)
            values[name] = np.full(whole, array.reshape(distinct) if array.ndim else array)
            if given is not None:
                new.domain(name).check(prefix + name, np.full(shown, np.resize(array, shown)))
        return new.replace(**values)

    def _shown(self, name: str, values: NDArray[Any]) -> NDArray[Any]:
        _, distinct, shown = self._shapes(name)
        return values[(slice(None), *map(slice, distinct[1:]))].reshape(-1, *shown)

    def exported(self) -> dict[str, Floats]:
        """The parameters as users see them, after the axis of models."""
        return {name: self._shown(name, values) for name, values in self.values().items()}

    def count_free(self) -> int:
        """The number of parameters that training would estimate, from these starting values."""
        count = 0
        for name, values in self.values().items():
            is_free = np.broadcast_to(np.logical_not(self.held.get(name, False)), values.shape)
            count += self.domain(name).count(self._shown(name, values), self._shown(name, is_free))
        return count

    def indexed(self, index: Any) -> Self:
        """With this index applied to every parameter."""
        return self.replace(**{name: values[index] for name, values in self.values().items()})

    def pooled(self, name: str, sums: Floats) -> Floats:
        """Sums, added up over whatever shares the parameter."""
        axes = self.common_axes(name)
        return np.add.reduce(sums, axes, keepdims=True) if axes else sums
