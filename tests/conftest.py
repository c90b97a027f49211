"""Fixtures that several test files use."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from contract import FUNCTIONS
from hypothesis import HealthCheck, settings

from hmmfast import _runtime

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    # `isa` holds no state that one example could leave for the next.
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(params=_runtime.AVAILABLE)
def isa(request, monkeypatch):
    """Run the test once for each instruction set that this CPU has."""
    monkeypatch.setattr(_runtime, "kernels", _runtime.load_kernels(request.param))
    return request.param


@pytest.fixture(params=FUNCTIONS)
def function(request):
    """Run the test once for each public function, by name."""
    return request.param


@pytest.fixture(scope="session")
def shared_data():
    """Other people's data, kept beside the checkout and not in it."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder


@pytest.fixture
def python():
    """Run a new interpreter, which must succeed, and return what it printed."""

    def run(*arguments, code=None):
        if code is not None:
            arguments = ("-c", textwrap.dedent(code), *arguments)
        # -P keeps the checkout's uncompiled package off the path.
        command = [sys.executable, "-P", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The `hmmfast` command, in an empty folder."""
    from command import Command

    monkeypatch.chdir(tmp_path)
    return Command(capsys)


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Make the command cut small files as it cuts large ones."""
    monkeypatch.setattr("hmmfast._cli.chunks.BLOCK_VALUES", 64)
    monkeypatch.setattr("hmmfast._cli.chunks.LONG_VALUES", 100)
    monkeypatch.setattr("hmmfast._cli.piecewise._LATTICE_ENTRIES", 90)
