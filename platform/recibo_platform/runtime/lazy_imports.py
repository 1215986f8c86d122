"""Resolves the `lazy` imports of a workspace's modules, so that the imported classes are discoverable at start-up."""

import importlib
import importlib.util
import itertools
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import LazyImportType

from recibo_contracts.errors import describe_error
from recibo_platform.config.user_imports import format_error_location, get_user_modules, is_user_module
from recibo_platform.observability.logging import log

type _PendingImport = tuple[str, Callable[[], object]]
"""A description of a lazy import, and the function that resolves it."""


def resolve_lazy_imports(workspace_file: Path) -> None:
    """Resolve each `lazy from ... import` in the workspace's modules, and each `lazy import` of one of those modules.

    A `lazy import` of an installed package binds no class, so it stays lazy. A failure is only logged: a module may
    be shared with a worker whose image has packages that this process lacks and never uses.
    """
    root = workspace_file.resolve().parent
    attempted: set[str] = set()
    # A module that one pass imports may have lazy imports of its own.
    while pending := {
        description: resolve
        for description, resolve in itertools.chain(_find_lazy_names(root), _find_lazy_modules(root))
        if description not in attempted
    }:
        attempted |= pending.keys()
        for description, resolve in pending.items():
            try:
                resolve()
            except (Exception, SystemExit) as error:
                cause = describe_error(error) + format_error_location(error, workspace_file)
                log.warning("lazy import failed, so code that uses it will fail", lazy_import=description, error=cause)


def _find_lazy_names(root: Path) -> Iterator[_PendingImport]:
    for module_name, module in get_user_modules(root).items():
        for name, value in list(vars(module).items()):
            if isinstance(value, LazyImportType):
                target = repr(value).split("'")[1]  # The proxy exposes its target only as <lazy_import 'a.b'>.
                if not _binds_top_level_module(name, target):
                    yield f"{target} in {module_name}", partial(getattr, module, name)


def _binds_top_level_module(name: str, target: str) -> bool:
    """Return True for `import a`, `import a as b` and `import a.b`, and False for `from a import a`."""
    parts = target.split(".")
    return len(parts) == 1 or parts[0] == name != parts[-1]


def _find_lazy_modules(root: Path) -> Iterator[_PendingImport]:
    for target in sorted(sys.lazy_modules):
        names = itertools.accumulate(target.split("."), "{}.{}".format)
        name = next((name for name in names if name not in sys.modules), None)
        parent = name.rpartition(".")[0] if name else ""
        if (
            name
            and (not parent or hasattr(sys.modules[parent], "__path__"))
            and (spec := importlib.util.find_spec(name))
        ):
            locations = (spec.origin, *(spec.submodule_search_locations or ()))
            if any(is_user_module(name, location, root) for location in locations):
                yield name, partial(importlib.import_module, name)
