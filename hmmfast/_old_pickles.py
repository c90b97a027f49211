"""The private modules that the first release's pickles name, and where their contents are now."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

#: By the old name of a module or package, the modules to look in.
_MOVED = {
    "_estimators": ("hmm", "vhmm", "base", "_hmmlearn.abstract", "_model.stream"),
    "_em": ("base",),
    "_functions": ("_inference.functions",),
    "_models": ("_loading", "_model.scoring"),
    "_hmmc": ("_hmmlearn._hmmc",),
    # A stream pickled its working objects, of which it now needs only some attributes.
    "_chain": (),
    "_families": (),
    "_request": (),
}


class Retired:
    """Stands in for any class or function that no longer exists."""

    def __new__(cls, *args: Any) -> "Retired":
        return super().__new__(cls)


class _Finder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        if package == "hmmfast" and rest.partition(".")[0] in _MOVED and rest.count(".") < 2:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def find(name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            homes = _MOVED[module.__name__.split(".")[1]]
            for home in homes:
                if found := getattr(importlib.import_module(f"hmmfast.{home}"), name, None):
                    return found
            if homes:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return Retired

        vars(module)["__getattr__"] = find


def install() -> None:
    """Let those names be imported."""
    sys.meta_path.append(_Finder())
