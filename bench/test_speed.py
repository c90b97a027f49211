"""The grid as a pytest-benchmark suite, to follow a change from one run to the next.

    pytest bench -k "hmmfast and categorical-batch" --benchmark-autosave --benchmark-compare

A peer may run on a share of the data, so compare libraries by `ns_per_step` in the saved JSON.
"""

import adapters
import pytest
from cases import Cell, grid, workload
from measure import checked_job
from pytest_benchmark.fixture import BenchmarkFixture


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.benchmark(max_time=0.2, min_rounds=3)
@pytest.mark.parametrize("library", [adapters.OURS, *adapters.installed()])
@pytest.mark.parametrize("cell", grid(), ids=str)
def test_speed(benchmark: BenchmarkFixture, cell: Cell, library: str) -> None:
    work = workload(cell.interface, cell.shape, cell.n_states)
    checked = checked_job(library, cell.operation, work, seconds=0.05)
    if checked is None:
        pytest.skip(f"{library} has nothing for this cell")
    job, n_steps = checked
    benchmark.group = f"{cell}, {n_steps:,} steps"
    benchmark(job.run)
    if benchmark.stats:  # there are none under --benchmark-disable
        benchmark.extra_info["ns_per_step"] = 1e9 * benchmark.stats["min"] / n_steps
