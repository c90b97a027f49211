"""Standing in for hmmlearn."""

import importlib
import importlib.machinery
import importlib.util
import logging
import sys

_HMMLEARN_VERSION = "0.3.3"
_MODULES = ("base", "hmm", "vhmm", "stats", "utils", "_hmmc", "_kl_divergence", "_utils")


def install_as_hmmlearn(*, like_hmmlearn: bool = False) -> None:
    """Make every later ``import hmmlearn...`` in this process give hmmfast's modules.

    Other people's packages and pickles then work unedited, whether hmmlearn is installed or not.
    Names that were imported from hmmlearn before the call stay as they are.

    Parameters
    ----------
    like_hmmlearn : bool
        The default of the estimators' argument of that name, for code that can't be edited.
    """
    spec = importlib.machinery.ModuleSpec("hmmlearn", loader=None, is_package=True)
    package = importlib.util.module_from_spec(spec)
    modules = {
        name: importlib.import_module(f"hmmfast{'._hmmlearn' * name.startswith('_')}.{name}")
        for name in _MODULES
    }
    importlib.import_module("hmmfast._hmmlearn.defaults").set_like_hmmlearn(like_hmmlearn)
    vars(package).update(modules, __version__=_HMMLEARN_VERSION)
    sys.modules["hmmlearn"] = package
    sys.modules.update({f"hmmlearn.{name}": module for name, module in modules.items()})
    # Code that silences or captures hmmlearn's logger then does the same to ours.
    logging.getLogger("hmmfast").parent = logging.getLogger("hmmlearn")
