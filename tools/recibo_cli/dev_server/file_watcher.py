"""Watches a workspace's code and `recibo.yaml`."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import cache_from_source
from pathlib import Path
from typing import NamedTuple

import watchfiles

from recibo.langchain import _project_config as project_config
from recibo_cli.dev_server.runtime.state_files import WORKSPACE_FILE

IGNORED_DIRECTORIES = {"__pycache__", "node_modules", "site-packages"}
TEST_FILE_PATTERNS = ("test_*.py", "conftest.py")
VIRTUAL_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")


class SourceSnapshot(NamedTuple):
    directories: set[Path]
    files: dict[Path, tuple[int, int]]


def is_source(path: Path) -> bool:
    is_config_file = path.name in (WORKSPACE_FILE, project_config.PROJECT_CONFIG_FILE)
    return is_config_file or (path.suffix == ".py" and not path.name.startswith("."))


def exclude_test_files(root: Path, paths: list[Path]) -> list[Path]:
    """Return `paths` without test files. A module that `recibo.yaml` references is never treated as a test."""
    workspace_content = b""
    with suppress(OSError):
        workspace_content = (root / WORKSPACE_FILE).read_bytes()
    return [
        path
        for path in paths
        if not any(map(path.match, TEST_FILE_PATTERNS)) or os.fsencode(path.stem) in workspace_content
    ]


def is_watched(directory: Path) -> bool:
    if (
        directory.name.startswith(".")
        or directory.name in IGNORED_DIRECTORIES
        or not os.access(directory, os.R_OK | os.X_OK)
    ):
        return False
    return not any((directory / marker).exists() for marker in VIRTUAL_ENVIRONMENT_MARKERS)


def scan_sources(root: Path) -> SourceSnapshot:
    sources = SourceSnapshot(set(), {})
    for parent, subdirectories, files in os.walk(root):
        sources.directories.add(Path(parent))
        subdirectories[:] = [name for name in subdirectories if is_watched(Path(parent, name))]
        for path in filter(is_source, (Path(parent, name) for name in files)):
            with suppress(OSError):
                stat = path.stat()
                sources.files[path] = (stat.st_mtime_ns, stat.st_size)
    return sources


def iterate_changes(root: Path, snapshot: SourceSnapshot, stop_event: threading.Event) -> Iterator[list[Path]]:
    """Yield the changed files after each batch of file system events.

    Each directory is watched non-recursively, because a recursive watch would also receive every write of PostgreSQL in
    `.recibo/`. Events only trigger a scan, so no change is missed while the watch is created or renewed.
    """
    while not stop_event.is_set() and root.exists():
        watched_directories = snapshot.directories
        event_batches = watchfiles.watch(
            *watched_directories,
            watch_filter=None,
            recursive=False,
            stop_event=stop_event,
            rust_timeout=500,
            yield_on_timeout=True,
        )
        try:
            for batch_index, events in enumerate(event_batches):
                paths = [Path(path) for _, path in events]
                if batch_index and not any(
                    is_source(path) or path in watched_directories or path.is_dir() for path in paths
                ):
                    continue
                previous_snapshot, snapshot = snapshot, scan_sources(root)
                if changed_paths := {path for path, _ in previous_snapshot.files.items() ^ snapshot.files.items()}:
                    yield sorted(changed_paths)
                # A replaced directory has the same path but needs a new watch.
                if snapshot.directories != watched_directories or watched_directories.intersection(paths):
                    break
        except FileNotFoundError:
            snapshot = SourceSnapshot(scan_sources(root).directories, snapshot.files)


@contextmanager
def watch_workspace(
    root: Path, on_change: Callable[[list[Path]], None], on_error: Callable[[str], None]
) -> Iterator[None]:
    """Call `on_change` from a background thread for each edit during the block, or `on_error` if watching fails."""
    snapshot, stop_event = scan_sources(root), threading.Event()

    def watch() -> None:
        try:
            for paths in iterate_changes(root, snapshot, stop_event):
                for path in paths:
                    # Python reuses cached bytecode if the source's size and modification second are unchanged.
                    with suppress(OSError):
                        Path(cache_from_source(str(path))).unlink()
                if source_paths := exclude_test_files(root, paths):
                    on_change(source_paths)
        except (OSError, RuntimeError) as error:
            on_error(f"Can't watch {root}, so edits need a restart: {error}. WATCHFILES_FORCE_POLLING=true may help.")

    thread = threading.Thread(target=watch, name="reloader", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
