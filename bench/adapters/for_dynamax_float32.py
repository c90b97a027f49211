"""dynamax in its default precision, which is not compared with the others as a like for like."""

import jax
from cases import Workload

from adapters import Job, for_dynamax

EQUAL_LENGTHS = True
rough_ns = for_dynamax.rough_ns


def prepare(operation: str, work: Workload) -> Job:
    with jax.enable_x64(False):
        job = for_dynamax.prepare(operation, work)

    def run() -> jax.Array:
        with jax.enable_x64(False):
            return job.run()

    return Job(run)
