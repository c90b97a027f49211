"""Run the tests that are installed with hmmlearn 0.3.3 against hmmfast, twice.

First with ``like_hmmlearn=True``, and then under hmmfast's defaults. ``--only like_hmmlearn`` or
``--only defaults`` runs one of the two. Other arguments are passed on to pytest.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

import hmmfast

MODES = ("like_hmmlearn", "defaults")

# It asserts that implementation="scaling" fails on an outlier, where hmmfast gives the answer.
ASSERTS_A_FAULT = "test_underflow_from_scaling[scaling]"

#: What is left out under our defaults, by file and test function.
PIN_THEIR_START_OR_PRIOR = {
    "test_gaussian_hmm.py::test_fit_with_priors": (
        "wants EM to gain after its first iteration, by which time our start has converged"
    ),
    "test_gmm_hmm_new.py::test_chunked": (
        "wants two fits with spare components to agree to 1e-3, as they do after ten iterations "
        "from one k-means start; converged, each follows its own flat ridge"
    ),
    "test_variational_gaussian.py::test_random_fit": (
        "wants EM to gain after its first iteration, by which time our start has converged"
    ),
    "test_variational_gaussian.py::test_common_initialization": (
        "wants the log-likelihood to rise, as it does from a poor start; from ours it falls a "
        "little while the bound rises"
    ),
    "test_variational_gaussian.py::test_initialization": (
        "wants the log-likelihood to rise, as it does from a poor start; from ours it falls a "
        "little while the bound rises"
    ),
    "test_variational_gaussian.py::test_fit_mcgrory_titterington1d": (
        "pins a posterior mean to 1e-6 under hmmlearn's default prior; under ours, fewer states "
        "have a higher bound"
    ),
}


class LeaveOut:
    def __init__(self, functions):
        self.functions = functions

    def pytest_collection_modifyitems(self, config, items):
        kept, left_out = [], []
        for item in items:
            is_listed = f"{item.path.name}::{item.originalname}" in self.functions
            (left_out if is_listed or item.name == ASSERTS_A_FAULT else kept).append(item)
        config.hook.pytest_deselected(items=left_out)
        items[:] = kept


def run(mode, arguments):
    spec = importlib.util.find_spec("hmmlearn")
    if spec is None:
        sys.exit("This needs hmmlearn's tests: pip install hmmlearn==0.3.3")
    folder, is_like = Path(spec.origin).parent, mode == "like_hmmlearn"
    hmmfast.install_as_hmmlearn(like_hmmlearn=is_like)
    importlib.import_module("hmmlearn").__path__.append(str(folder))  # to find hmmlearn.tests
    os.environ.setdefault("HMMLEARN_SEED", "0")  # a few of the tests fail by chance
    print(f"hmmlearn's tests: {mode}", flush=True)
    options = ["-q", "--disable-warnings", "-p", "no:cacheprovider", "--rootdir", str(folder)]
    plugin = LeaveOut(() if is_like else PIN_THEIR_START_OR_PRIOR)
    return pytest.main([str(folder / "tests"), *options, *arguments], plugins=[plugin])


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", choices=MODES)
    options, arguments = parser.parse_known_args()
    if options.only:
        return run(options.only, arguments)
    # A process each, since pytest imports a test module only once.
    commands = ([sys.executable, __file__, "--only", mode, *arguments] for mode in MODES)
    return max(abs(subprocess.run(command, check=False).returncode) for command in commands)


if __name__ == "__main__":
    sys.exit(main())
