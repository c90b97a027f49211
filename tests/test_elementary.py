"""The kernels' exp and log against libm, in ulps."""

import math

import numpy as np

from hmmfast import _runtime

RNG = np.random.default_rng(0)


def ulps(function, reference, arguments):
    return max(abs(function(x) - reference(x)) / math.ulp(reference(x)) for x in arguments)


def test_exp(isa):
    exp = _runtime.kernels.exp
    assert ulps(exp, math.exp, [*RNG.uniform(-499, 700, 20_000), *RNG.normal(size=20_000)]) <= 2
    assert [exp(x) for x in (0, -500, -1e300, -math.inf)] == [1, 0, 0, 0]


def test_log(isa):
    log = _runtime.kernels.log
    spread, near_one = np.exp(RNG.uniform(-744, 709, 20_000)), RNG.uniform(0.5, 2, 20_000)
    assert ulps(log, math.log, [*spread, *near_one, 5e-324, 1 - 2**-53, 1.7e308]) <= 2
    assert [log(1), log(0)] == [0, -math.inf]
