"""Standing in for hmmlearn."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_HMMLEARN_VERSION = "0.3.3"
_PUBLIC = ("base", "hmm", "vhmm", "stats", "utils")
_PRIVATE = ("_hmmc", "_kl_divergence", "_utils")
#: Our module, by the name of hmmlearn's.
_MODULES = {
    **{f"hmmlearn.{name}": f"hmmfast.{name}" for name in _PUBLIC},
    **{f"hmmlearn.{name}": f"hmmfast._hmmlearn.{name}" for name in _PRIVATE},
}


class _Importer:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name == "hmmlearn" or name in _MODULES:
            return ModuleSpec(name, self, is_package=name == "hmmlearn")  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "hmmlearn":
            _fill(module)
        else:
            # Swapped in here, since what `create_module` returns has its spec overwritten.
            sys.modules[module.__name__] = importlib.import_module(_MODULES[module.__name__])


_IMPORTER = _Importer()


def _fill(package: ModuleType) -> None:
    modules = {theirs: importlib.import_module(ours) for theirs, ours in _MODULES.items()}
    sys.modules.update(modules)
    attributes = {name.partition(".")[2]: module for name, module in modules.items()}
    vars(package).update(attributes, __version__=_HMMLEARN_VERSION)


def install_as_hmmlearn(*, like_hmmlearn: bool = False) -> None:
    """Make every later ``import hmmlearn...`` in this process give hmmfast's modules.

    Other people's packages and pickles then work unedited, whether hmmlearn is installed or not.
    Names that were imported from hmmlearn before the call stay as they are. The estimators, and
    with them scikit-learn and SciPy, are loaded only when hmmlearn is imported.

    To reach subprocesses and workers too, start the program with ``hmmfast run``.

    Parameters
    ----------
    like_hmmlearn : bool
        The default of the estimators' argument of that name, for code that can't be edited.
    """
    # Here, so that they add nothing to `import hmmfast`.
    import logging

    from hmmfast._hmmlearn.defaults import set_like_hmmlearn

    set_like_hmmlearn(like_hmmlearn)
    if _IMPORTER in sys.meta_path:
        sys.meta_path.remove(_IMPORTER)
    sys.meta_path.insert(0, _IMPORTER)
    # An import looks in `sys.modules` first, where the real hmmlearn may be already.
    if getattr(sys.modules.get("hmmlearn"), "__loader__", None) is not _IMPORTER:
        for name in ("hmmlearn", *_MODULES):
            sys.modules.pop(name, None)
    # Code that silences or captures hmmlearn's logger then does the same to ours.
    logging.getLogger("hmmfast").parent = logging.getLogger("hmmlearn")
