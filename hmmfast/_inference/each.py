"""A model per sequence: each is a problem of its own, and threads share the problems."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hmmfast import _runtime
from hmmfast._inference.batch import Array, Batch, is_list_of, real_array
from hmmfast._inference.chain import is_sparse
from hmmfast._inference.jumps import StayOrJump

Result = TypeVar("Result")

#: Less work than this, in steps times states, does not pay for starting a thread.
_MIN_WORK_FOR_THREADS = 200_000
#: A larger problem runs on the calling thread, which alone can see Ctrl-C.
_MAX_ON_OTHER_THREADS = 100_000_000


def solve_each(
    solve: Callable[[int, int], Result], sizes: Sequence[int], n_threads: int | None
) -> list[Result]:
    """`solve(n, n_threads)` for each problem. The first sequence that is at fault is named."""
    if n_threads is not None:
        _runtime.check_n_threads(n_threads)
    n_threads, total = _runtime.thread_count(n_threads), sum(sizes)
    results: list[Any] = [None] * len(sizes)

    def work_through(queue: Iterator[int], threads: int) -> None:
        for n in queue:
            try:
                results[n] = solve(n, threads)
            except ValueError as error:
                results[n] = error

    order = sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True)
    n_large = sum(size > min(_MAX_ON_OTHER_THREADS, 0.8 * total) for size in sizes)
    work_through(iter(order[:n_large]), n_threads)
    queue, n_helpers = iter(order[n_large:]), min(n_threads, len(sizes) - n_large) - 1
    if total < _MIN_WORK_FOR_THREADS or n_helpers < 1:
        work_through(queue, 1)
    else:
        from concurrent.futures import ThreadPoolExecutor  # it would slow `import hmmfast`

        with ThreadPoolExecutor(n_helpers) as pool:
            helpers = [pool.submit(work_through, queue, 1) for _ in range(n_helpers)]
            try:
                work_through(queue, 1)
            finally:
                list(queue)  # after Ctrl-C, the helpers find nothing more to take
            for helper in helpers:
                helper.result()
    for n, result in enumerate(results):
        if isinstance(result, ValueError):
            cause = str(result).replace("sequence 0, ", "")
            raise ValueError(f"In sequence {n}: {cause}") from None
    return results


def has_model_per_sequence(start: Any) -> bool:
    """Whether `start` has an entry per sequence."""
    if isinstance(start, list | tuple):
        return bool(start) and is_list_of(start, 1)
    return getattr(start, "ndim", 1) == 2


class Problems:
    """The arguments of a function, for a model per sequence."""

    def __init__(self, log_emit: Any, lengths: ArrayLike | None, **models: Any) -> None:
        self._batch = None
        if type(log_emit) is not np.ndarray and is_list_of(log_emit, 2):  # of any widths
            self._rows = [real_array(rows, "log_emit") for rows in log_emit]
            if lengths is not None and not np.array_equal(lengths, [*map(len, self._rows)]):
                raise ValueError("lengths differs from the lengths of the arrays in log_emit")
        else:
            self._batch = batch = Batch(log_emit, lengths, "log_emit")
            self._rows = list(batch.views(batch.rows, range(len(batch.lengths))))
        self._models = {name: own for name, own in models.items() if own is not None}
        for name, own in self._models.items():
            is_one = isinstance(own, StayOrJump) or is_sparse(own) or not hasattr(own, "__len__")
            if is_one or len(own) != len(self._rows):
                raise ValueError(
                    f"{name} must have an entry for each of the {len(self._rows)} sequences, "
                    "since a 2-D start, or a list of them, gives each sequence its own model"
                )

    def solve(
        self, function: Callable[..., Result], n_threads: int | None, **options: Any
    ) -> list[Result]:
        """The function's result for each sequence. An option that is a list has an entry each."""

        def solve(n: int, threads: int) -> Result:
            own = {name: values[n] for name, values in self._models.items()}
            own |= {k: v[n] if isinstance(v, list) else v for k, v in options.items()}
            rows = self._rows[n]
            if rows.shape == (0,):
                rows = rows.reshape(0, np.size(own["start"]))
            return function(log_emit=rows, n_threads=threads, **own)

        starts = self._models["start"]
        sizes = [len(rows) * np.size(own) for rows, own in zip(self._rows, starts, strict=True)]
        return solve_each(solve, sizes, n_threads)

    def like_input(self, parts: Sequence[Array], padding: float) -> Any:
        """Each sequence's rows, in the form of the data; a list if they differ in width."""
        if self._batch is None or len({part.shape[1:] for part in parts}) != 1:
            return list(parts)
        output = self._batch.new_output(parts[0].shape[1:], parts[0].dtype.type, padding)
        for view, part in zip(self._batch.views(output, range(len(parts))), parts, strict=True):
            view[...] = part
        return output

    def __len__(self) -> int:
        return len(self._rows)
