"""Imports the objects that `recibo.yaml` references, and distinguishes workspace code from installed packages."""

import functools
import importlib
import importlib.util
import os
import sys
import traceback
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from recibo._internal.extras import explain_import_error
from recibo.langchain._project_config import read_project
from recibo_contracts.errors import SetupError, describe_error
from recibo_contracts.ids import hash_parts, suggest_name
from recibo_contracts.serialization.type_hints import UNDEFINED_NAME_ADVICE

_MISSING: Any = object()
_SITE_PACKAGES = f"{os.sep}site-packages{os.sep}"
# An editable install of Recibo may be inside the workspace directory, and its modules are not the user's.
_RECIBO_PACKAGES = {"recibo"} | {
    f"recibo_{name}"
    for name in (
        "api",
        "auth",
        "cli",
        "contracts",
        "gateway",
        "ledger",
        "orchestrator",
        "platform",
        "testing",
        "worker",
    )
}


def import_object(workspace_file: Path, import_path: str, description: str) -> Any:
    """Import `module:attribute` or `./file.py:attribute`, searching the workspace directory first.

    Args:
        workspace_file: The path of `recibo.yaml`.
        import_path: The reference to import.
        description: The workspace entry that contains the reference, for error messages.

    Raises:
        SetupError: The import failed, or the module has no such attribute.
    """
    root = workspace_file.resolve().parent
    project = read_project(root)
    import_directories = list(dict.fromkeys([root, *(project.get_import_directories(root) if project else ())]))
    # If the project is itself a package, its parent directory is appended last, so that unrelated files there do not
    # shadow other modules.
    sys.path[:0] = [
        str(directory)
        for directory in import_directories
        if directory != root.parent and str(directory) not in sys.path
    ]
    sys.path += [str(directory) for directory in import_directories if str(directory) not in sys.path]
    module_name, attribute = import_path.split(":")
    file = root / module_name if module_name.endswith(".py") else None
    if file and not file.is_file():
        raise SetupError(f"Can't import '{import_path}' for {description}: there is no file {file}.")
    top_level_name = module_name.partition(".")[0]
    if not file and top_level_name in sys.stdlib_module_names and PathFinder.find_spec(top_level_name, [str(root)]):
        raise SetupError(
            f"Can't import '{import_path}' for {description}: Python has its own '{top_level_name}'. Rename yours."
        )
    try:
        module = _import_file(file.resolve(), import_directories) if file else importlib.import_module(module_name)
        # The attribute may be a lazy import, which can fail like the module's own import.
        imported_object = functools.reduce(
            lambda owner, name: getattr(owner, name, _MISSING), attribute.split("."), module
        )
    except (Exception, SystemExit) as error:
        reason = describe_error(error) + format_error_location(error, workspace_file)
        if explanation := explain_import_error(error):
            reason += f". It {explanation}"
        if isinstance(error, NameError) and _is_raised_by_annotation(error):
            reason += f". {UNDEFINED_NAME_ADVICE}"
        raise SetupError(f"Can't import '{import_path}' for {description}: {reason}") from None
    if imported_object is _MISSING:
        names = [name for name in vars(module) if not name.startswith("_")]
        raise SetupError(f"'{module_name}' has no '{attribute}' for {description}. {suggest_name(attribute, names)}")
    return imported_object


def _is_raised_by_annotation(error: NameError) -> bool:
    frames = traceback.extract_tb(error.__traceback__)
    return any(frame.name in ("__annotate__", "get_type_hints") for frame in frames)


def _import_file(file: Path, import_directories: list[Path]) -> ModuleType:
    """Import `file` under the module name that the project's own imports use.

    The module therefore executes once, and each of its classes has a single identity.
    """
    package_parent = next(directory for directory in file.parents if not (directory / "__init__.py").is_file())
    candidate_roots = [directory for directory in import_directories if package_parent.is_relative_to(directory)] or [
        package_parent
    ]
    import_root = max(candidate_roots, key=lambda directory: len(directory.parts))
    if str(import_root) not in sys.path:
        sys.path.append(str(import_root))
    parts = (file.parent if file.name == "__init__.py" else file.with_suffix("")).relative_to(import_root).parts
    if not any("." in part for part in parts) and _resolves_to_file(parts, file):
        return importlib.import_module(".".join(parts))
    # The file's module name is not importable or belongs to another module, so a unique name is generated.
    name = f"{file.stem.replace('.', '_')}_{hash_parts(os.path.relpath(file, import_directories[0]))[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _resolves_to_file(parts: tuple[str, ...], file: Path) -> bool:
    top_level_spec = importlib.util.find_spec(parts[0]) if parts[0] != "__main__" else None
    locations = [top_level_spec.origin, *(top_level_spec.submodule_search_locations or ())] if top_level_spec else []
    return any(location and file.is_relative_to(Path(location).resolve()) for location in locations)


def format_error_location(error: BaseException, workspace_file: Path) -> str:
    """Return ` (file, line N)` for the innermost workspace frame of the traceback, or an empty string."""
    root = workspace_file.resolve().parent
    user_frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if is_workspace_file(frame.filename, root)
    ]
    return (
        f" ({Path(user_frames[-1].filename).relative_to(root)}, line {user_frames[-1].lineno})" if user_frames else ""
    )


def is_workspace_file(file: str, root: str | Path) -> bool:
    """Return whether `file` is under `root` and is not part of a package in a virtual environment there."""
    # Loading a workspace calls this for every imported module, and pathlib would dominate that time.
    return _SITE_PACKAGES not in file and file.startswith(f"{str(root).removesuffix(os.sep)}{os.sep}")


def is_user_module(name: str, location: object, root: Path) -> bool:
    """Return whether the module `name`, with the file or directory `location`, is in the workspace at `root`."""
    return isinstance(location, str) and is_workspace_file(location, root) and not is_recibo_module(name)


def is_recibo_module(name: str) -> bool:
    return name.partition(".")[0] in _RECIBO_PACKAGES


def get_user_modules(root: Path) -> dict[str, ModuleType]:
    """Return the imported modules of the workspace in `root`, by name."""
    return {
        name: module
        for name, module in list(sys.modules.items())
        if is_user_module(name, getattr(module, "__dict__", {}).get("__file__"), root)
    }
