"""Runs a callback when a module is imported, so that a worker can patch a library without importing it."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


def register_import_callback(module_name: str, callback: Callable[[ModuleType], None]) -> None:
    """Call `callback` with the module: now if it has been imported, and otherwise at the end of its import."""
    if module := sys.modules.get(module_name):
        callback(module)
    else:
        sys.meta_path.insert(0, _CallbackImporter(module_name, callback))


class _CallbackImporter(MetaPathFinder, Loader):
    def __init__(self, module_name: str, callback: Callable[[ModuleType], None]) -> None:
        self._module_name = module_name
        self._callback = callback
        self._is_searching = False

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if fullname != self._module_name or self._is_searching:
            return None
        self._is_searching = True  # The nested search consults this finder too.
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self._is_searching = False
        if spec is None or spec.loader is None:
            return None
        self._loader, spec.loader = spec.loader, self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__spec__.loader = vars(module)["__loader__"] = self._loader
        self._loader.exec_module(module)
        self._callback(module)
