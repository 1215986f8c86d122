"""Discovers the workspace file and server URLs that the environment does not specify."""

from pathlib import Path

from pydantic import SecretStr

from recibo_cli.dev_server.runtime.state_files import WORKSPACE_FILE, find_status
from recibo_platform.config.settings import Settings, load_settings


def find_workspace_file() -> Path:
    """Return the path of the workspace file. If it has the default name, also search the parent directories."""
    file = load_settings().workspace
    parent_candidates = (
        [directory / WORKSPACE_FILE for directory in file.resolve().parents] if str(file) == WORKSPACE_FILE else []
    )
    return next((candidate for candidate in (file, *parent_candidates) if candidate.exists()), file)


def apply_dev_server_urls(settings: Settings) -> Settings:
    """Return `settings` with each unset server URL taken from the workspace's running `recibo dev`, if any."""
    if (settings.postgres_url and settings.nats_url) or not (status := find_status()):
        return settings
    names = ("postgres_url", "nats_url", "redis_url")
    return settings.model_copy(
        update={name: getattr(settings, name) or SecretStr(getattr(status, name)) for name in names}
    )
