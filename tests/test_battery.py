"""Every function on every problem, with each instruction set and several thread counts."""

import pytest
from contract import assert_identical
from problems import BUILDERS, problem_named


@pytest.mark.parametrize("name", BUILDERS)
def test_exact_and_the_same_on_any_number_of_threads(name, function, isa):
    problem = problem_named(name)
    serial = problem.check(function, n_threads=1)
    for n_threads in (2, 3):
        assert_identical(problem.run(function, n_threads=n_threads), serial)
