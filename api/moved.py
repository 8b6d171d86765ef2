"""Keeps the modules that released programs import from importable, wherever their code is now."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# From a module of a release to the one that took its place, both below `fabriclog`.
_MOVED = {
    "replay.detectors.case": "replay.detectors.detector",
}


class MovedModules(MetaPathFinder, Loader):
    """An import hook that answers an old module's name with the new module."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        return ModuleSpec(name, self) if package == "fabriclog" and rest in _MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sys.modules[name] = import_module(f"fabriclog.{_MOVED[name.partition('.')[2]]}")
