"""What each Python under ``hmmfast run`` executes as it starts: wait for ``import hmmlearn``.

This folder goes on PYTHONPATH, so it holds nothing else. Any Python 3 may run this file, with or
without hmmfast, so it keeps to old syntax and at first imports only what `site` has loaded.
"""

import os
import sys

TYPE_CHECKING = False  # importing `typing` would take longer than all the rest
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class _Importer:
    """Installs the alias at the first import of hmmlearn. The alias serves the later ones."""

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if name != "hmmlearn":
            return None
        from importlib.machinery import ModuleSpec

        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: "ModuleSpec") -> "ModuleType":
        import importlib

        is_like = os.environ.get("HMMFAST_LIKE_HMMLEARN") == "1"
        try:
            # By name, since this Python's hmmfast need not be the one that holds this file.
            importlib.import_module("hmmfast").install_as_hmmlearn(like_hmmlearn=is_like)
        except ImportError as error:
            raise ImportError(
                f"`hmmfast run` replaces hmmlearn with hmmfast, but {sys.executable} can't import "
                f"hmmfast ({error}). Install hmmfast for that Python."
            ) from error
        return importlib.import_module("hmmlearn")

    def exec_module(self, module: "ModuleType") -> None:
        pass


def _run_the_hidden_sitecustomize() -> None:
    """Python imports only the first module of this name, so import the one it would have found."""
    folder = os.path.dirname(os.path.abspath(__file__))
    places = [i for i, entry in enumerate(sys.path) if os.path.abspath(entry) == folder]
    for place in reversed(places):
        del sys.path[place]
    this = sys.modules.pop("sitecustomize", None)
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        if this is not None:
            sys.modules.setdefault("sitecustomize", this)
        # Some programs make their children's PYTHONPATH from `sys.path`.
        sys.path.insert(0, folder)


if not __name__.startswith("hmmfast."):  # as when a tool imports every module of the package
    sys.meta_path.insert(0, _Importer())
    _run_the_hidden_sitecustomize()
