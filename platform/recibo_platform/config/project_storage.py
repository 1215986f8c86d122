"""The `store` and `checkpointer` settings of a project's `langgraph.json`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from recibo.langchain._project_config import PROJECT_CONFIG_FILE, read_project
from recibo_contracts.errors import FrozenModel, SetupError, describe_error

MAX_TTL_MINUTES = 100 * 365 * 24 * 60
MAX_EMBEDDING_DIMENSIONS = 16_000
"""The limit of pgvector's `vector` type."""

TtlMinutes = Annotated[float, Field(gt=0, le=MAX_TTL_MINUTES)]
TtlStrategy = Literal["delete", "keep_latest"]


class StoreIndexSettings(FrozenModel):
    embed: Annotated[str, Field(pattern=r"^\S.*$")]
    """The import path of a function or an `Embeddings` object, or `provider:model`."""
    dims: Annotated[int, Field(ge=1, le=MAX_EMBEDDING_DIMENSIONS)]
    fields: list[str] | None = None


class StoreTtlSettings(FrozenModel):
    default_ttl: TtlMinutes | None = None
    refresh_on_read: bool = True


class StoreSettings(FrozenModel):
    index: StoreIndexSettings | None = None
    ttl: StoreTtlSettings = StoreTtlSettings()


class ThreadTtlSettings(FrozenModel):
    default_ttl: TtlMinutes | None = None
    strategy: TtlStrategy = "delete"
    sweep_interval_minutes: TtlMinutes = 1


class CheckpointerSettings(FrozenModel):
    ttl: ThreadTtlSettings = ThreadTtlSettings()


class ProjectStorage(FrozenModel):
    store: StoreSettings = StoreSettings()
    checkpointer: CheckpointerSettings = CheckpointerSettings()


def read_project_storage(workspace_file: Path) -> ProjectStorage:
    """Return the settings in the `langgraph.json` beside `workspace_file`, or the defaults if there is no such file.

    Raises:
        SetupError: The file or one of these settings is invalid.
    """
    root = workspace_file.resolve().parent
    project = read_project(root)
    fields = project.model_dump(include=set(ProjectStorage.model_fields)) if project else {}
    sections = {
        name: {key: value for key, value in section.items() if value is not None}
        if isinstance(section, dict)
        else section
        for name, section in fields.items()
    }
    try:
        return ProjectStorage.model_validate(sections, extra="ignore")
    except ValidationError as error:
        raise SetupError(f"{root / PROJECT_CONFIG_FILE}: {describe_error(error)}") from None
