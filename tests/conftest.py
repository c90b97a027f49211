"""Options of the test run, and fixtures that several test files use."""

import os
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

SKIPPED = "hmmfast/skipped"


def pytest_addoption(parser):
    parser.addoption(
        "--last-skipped", action="store_true", help="run only the tests that the last run skipped"
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--last-skipped"):
        return
    skipped = set(config.cache.get(SKIPPED, []))
    kept, left_out = [], []
    for item in items:
        was_skipped = any(node.nodeid in skipped for node in item.listchain())
        (kept if was_skipped else left_out).append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept


def pytest_terminal_summary(terminalreporter, config):
    if hasattr(config, "cache") and not hasattr(config, "workerinput"):
        skipped = terminalreporter.stats.get("skipped", [])
        config.cache.set(SKIPPED, sorted({report.nodeid for report in skipped}))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """More would wait for the longest file, and some tests take gigabytes."""
    return min(_runtime.thread_count(), 4)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """A file to a process, since its tests share their oracles' results."""
    from xdist.scheduler import LoadFileScheduling

    return LoadFileScheduling(config, log)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """Idle threads must not spin on the cores that other processes need."""
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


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
