"""Imports point down only. docs/architecture.md describes the layers."""

import ast
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "hmmfast"
#: From the bottom up. Those in one layer may import each other.
LAYERS = [
    {"_kernels", "_process"},
    {"_runtime"},
    {"_inference"},
    {"_parts"},
    {"transitions", "emissions"},
    {"_model"},
    {"_hmmlearn", "base", "hmm", "vhmm", "stats", "utils"},
    {"tagging", "dask", "torch", "ctc", "plot", "librosa", "cython_api"},
    {"_loading", "_old_pickles"},
    {"__init__"},
    {"_cli"},
    {"__main__"},
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}
SOURCES = sorted(path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".pyx", ".pxd"))
CYTHON_IMPORT = re.compile(
    r"^\s*(?:from\s+(\S+)\s+c?import\s+(\([^)]*\)|.*)|c?import\s+(.*))", re.MULTILINE
)


def owner(path):
    return path.relative_to(PACKAGE).parts[0].partition(".")[0]


def imports(path):
    """The dotted names that a file imports, inside functions and for type checking too."""
    text = path.read_text("utf-8")
    if path.suffix != ".py":
        for module, names, modules in CYTHON_IMPORT.findall(text):
            for name in re.findall(r"(?:^|[(,])\s*([\w.]+)", names or modules):
                yield f"{module}.{name}" if module else name
        return
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported_owners(path):
    for name in imports(path):
        package, _, rest = name.partition(".")
        if package == "hmmfast":
            first = rest.partition(".")[0]
            yield first if first in HEIGHTS else "__init__"


def test_every_module_has_a_layer():
    assert {*map(owner, SOURCES)} == HEIGHTS.keys()


def test_imports_are_found_in_python_and_in_cython():
    assert {"_model", "tagging"} <= {*imported_owners(PACKAGE / "_loading.py")}
    assert {"_kernels", "_runtime"} <= {*imported_owners(PACKAGE / "cython_api.pyx")}


@pytest.mark.parametrize("name", sorted(HEIGHTS))
def test_imports_point_down(name):
    upward = [
        (str(path.relative_to(PACKAGE)), other)
        for path in SOURCES
        if owner(path) == name
        for other in imported_owners(path)
        if HEIGHTS[other] > HEIGHTS[name]
    ]
    assert upward == []


def test_the_model_and_all_below_it_know_nothing_of_their_users():
    """Not by a string for importlib either, nor through a name such as `like_hmmlearn`."""
    above = re.compile(r"_hmmlearn|\b_cli\b|hmmfast\.(?:v?hmm|base|dask|tagging)\b")
    outside = {"hmmlearn", "dask", "distributed", "argparse"}
    found = []
    for path in SOURCES:
        if HEIGHTS[owner(path)] <= HEIGHTS["_model"]:
            # Users configure that logger by its name.
            text = path.read_text("utf-8").replace('getLogger("hmmfast.base")', "")
            names = [name for name in imports(path) if name.partition(".")[0] in outside]
            found += [(path.name, name) for name in (*names, *above.findall(text))]
    assert found == []
