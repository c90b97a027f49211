"""`hmmfast run`, and the laziness of the alias. Nothing here needs hmmlearn or an extra."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import hmmfast

PYTHON = (sys.executable, "-P")
RUN = (*PYTHON, "-m", "hmmfast", "run")
STARTUP = Path(hmmfast.__file__).parent / "_cli" / "startup"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A folder on PYTHONPATH, with a package that plays the real hmmlearn."""
    (tmp_path / "hmmlearn").mkdir()
    for name in ("__init__.py", "hmm.py"):
        (tmp_path / "hmmlearn" / name).write_text("IS_REAL = True")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return tmp_path


def start(*words, status=0):
    done = subprocess.run([*map(str, words)], capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stderr
    return done


def code(text):
    return (*PYTHON, "-c", textwrap.dedent(text))


def test_the_alias_loads_nothing_until_hmmlearn_is_imported():
    script = """
        import importlib.util, pickle, sys, hmmfast
        hmmfast.install_as_hmmlearn(like_hmmlearn=True)
        assert importlib.util.find_spec("hmmlearn").submodule_search_locations == []
        assert not {"hmmlearn", "sklearn", "scipy"} & sys.modules.keys()

        from hmmfast import hmm, vhmm
        assert hmm.GaussianHMM().like_hmmlearn and vhmm.VariationalGaussianHMM().like_hmmlearn
        assert importlib.util.find_spec("hmmlearn.hmm")
        assert not importlib.util.find_spec("hmmlearn.other")
        assert pickle.loads(b"chmmlearn.hmm\\nGaussianHMM\\n.") is hmm.GaussianHMM

        del sys.modules["hmmlearn.hmm"]
        import hmmlearn.hmm
        assert hmmlearn.hmm is hmm and hmm.__spec__.name == "hmmfast.hmm"

        finders = len(sys.meta_path)
        hmmfast.install_as_hmmlearn()
        assert sys.modules["hmmlearn"] is hmmlearn and len(sys.meta_path) == finders
        assert not hmm.GaussianHMM().like_hmmlearn
    """
    start(*code(script))


def test_the_alias_replaces_an_hmmlearn_that_is_loaded():
    script = """
        import pickle, hmmfast
        from hmmlearn import hmm as before
        hmmfast.install_as_hmmlearn()
        assert pickle.loads(b"chmmlearn.hmm\\nGMMHMM\\n.").__module__ == "hmmfast.hmm"
        from hmmlearn import hmm
        assert before.IS_REAL and hmm is hmmfast.hmm
    """
    start(*code(script))


def test_children_and_workers_get_hmmfast(folder):
    script = """
        import multiprocessing, subprocess, sys

        def report():
            from hmmlearn import hmm
            return f"{hmm.__name__},{hmm.GaussianHMM().like_hmmlearn}"

        if __name__ == "__main__":
            if sys.argv[1:]:
                print(report())
                sys.exit()
            subprocess.run([sys.executable, __file__, "child"], check=True)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(report))
            from joblib import Parallel, delayed
            print(*Parallel(2)([delayed(report)()]))
    """
    (folder / "job.py").write_text(textwrap.dedent(script))
    assert start(*RUN, *PYTHON, folder / "job.py").stdout.split() == ["hmmfast.hmm,False"] * 3


def test_like_hmmlearn_holds_in_a_worker_that_never_imports_hmmlearn():
    script = """
        import sys
        from hmmlearn.hmm import GaussianHMM
        from joblib import Parallel, delayed
        report = lambda: (GaussianHMM().n_iter, "hmmlearn" in sys.modules)
        assert report() == (10, True)
        assert Parallel(2)([delayed(report)()]) == [(10, False)]
    """
    start(*RUN, "--like-hmmlearn", *code(script))


def test_threads_that_import_at_once_get_one_package():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        names = ["hmmlearn", "hmmlearn.hmm", "hmmlearn.vhmm", "hmmlearn"]
        [package] = set(ThreadPoolExecutor(4).map(__import__, names))
        assert package.hmm.__name__ == "hmmfast.hmm"
    """
    start(*RUN, *code(script))


def test_a_process_that_never_imports_hmmlearn_loads_nothing():
    listing = code("import sys; print(*sys.modules)")
    usual, under = (set(start(*words).stdout.split()) for words in (listing, RUN + listing))
    assert under - usual <= {"sitecustomize"}


def test_run_itself_needs_no_extra():
    loaded = start(*PYTHON, "-X", "importtime", *RUN[2:], "true").stderr.split()
    assert not {"conllu", "dnaio", "matplotlib", "pyarrow", "tqdm", "sklearn"} & {*loaded}


def test_nesting_keeps_the_path_and_the_option():
    shown = start(*RUN, "--like-hmmlearn", *RUN, "printenv", "PYTHONPATH", "HMMFAST_LIKE_HMMLEARN")
    assert shown.stdout.splitlines() == [f"{STARTUP}{os.pathsep}{os.environ['PYTHONPATH']}", "1"]


@pytest.mark.parametrize("copies", [0, 1], ids=["one installation", "two"])
def test_an_existing_sitecustomize_runs_once(folder, monkeypatch, copies):
    (folder / "sitecustomize.py").write_text("import sys; sys.runs = getattr(sys, 'runs', 0) + 1")
    if copies:
        other = shutil.copytree(STARTUP, folder / "other")
        monkeypatch.setenv("PYTHONPATH", str(other), prepend=os.pathsep)
    done = start(*RUN, *code("import sys, sitecustomize; print(sys.runs, sitecustomize.__file__)"))
    assert (done.stdout, done.stderr) == (f"1 {folder / 'sitecustomize.py'}\n", "")


def test_a_broken_sitecustomize_is_reported_and_leaves_the_alias(folder):
    (folder / "sitecustomize.py").write_text("import no_such_module")
    script = "import importlib.util; assert importlib.util.find_spec('hmmlearn').origin is None"
    assert start(*RUN, *code(script)).stderr.count("no_such_module") == 2  # `run`, and its command


def test_a_python_without_hmmfast_says_so():
    script = "import sys; sys.modules['hmmfast'] = None; from hmmlearn import hmm"
    message = start(*RUN, *code(script), status=1).stderr.splitlines()[-1]
    assert message.startswith("ImportError: `hmmfast run` replaces hmmlearn")
    assert f"{sys.executable} can't import hmmfast" in message


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_the_command_keeps_its_cores_where_openmp_pins_threads(monkeypatch):
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    count = code("import os; print(len(os.sched_getaffinity(0)))")
    assert int(start(*RUN, *count).stdout) == len(os.sched_getaffinity(0))


@pytest.mark.parametrize("lead", [(), ("--",)])
def test_arguments_pass_through(lead):
    words = ["--like-hmmlearn", "--", "-h", "--version", "a b", ""]
    done = start(*RUN, *lead, "sh", "-c", 'printf "%s\\n" "$@"', "sh", *words)
    assert done.stdout.splitlines() == words


@pytest.mark.parametrize(
    ("script", "status"),
    [("exit 7", 7), ("kill -TERM $$", -signal.SIGTERM), ("kill -PIPE $$", -signal.SIGPIPE)],
)
def test_the_status_and_signals_are_the_commands(script, status):
    start(*RUN, "sh", "-c", script, status=status)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ((), 2, "give a command to run"),
        (("--",), 2, "give a command to run"),
        (("--wrong", "true"), 2, "--wrong"),
        (("no-such-command",), 127, "no-such-command: command not found"),
        ((STARTUP / "sitecustomize.py",), 126, "Permission denied; try: hmmfast run python"),
    ],
)
def test_a_command_that_cannot_start_is_one_line(words, status, message):
    [line] = start(*RUN, *words, status=status).stderr.splitlines()
    assert line.startswith("hmmfast: error: ")
    assert message in line
