"""Reads a project's `langgraph.json`, which remains the source of its package paths and environment variables."""

import json
from pathlib import Path
from typing import Annotated, Any

from dotenv import dotenv_values
from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError, field_validator, model_validator

from recibo_contracts.errors import SetupError

PROJECT_CONFIG_FILE = "langgraph.json"
_EXPECTED_FORMATS = {
    "graphs": 'a mapping from names to graphs, as in {"agent": "./src/agent/graph.py:graph"}',
    "dependencies": 'a list of directories and packages, as in ["."]',
    "env": 'the path of a file, as in ".env", or a mapping from variables to values',
    "auth": 'an object with the path of an `Auth`, as in {"path": "./src/auth.py:auth"}',
    "http": 'an object, as in {"cors": {"allow_origins": ["https://chat.example.com"]}}',
}


class _Section(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_null_members(cls, data: Any) -> Any:
        return {name: value for name, value in data.items() if value is not None} if isinstance(data, dict) else data


class AuthConfig(_Section):
    path: Annotated[str, StringConstraints(pattern=r"^[^:]+:[^:]+$")]


class CorsConfig(_Section):
    allow_origins: list[str] = []
    allow_origin_regex: str | None = None
    allow_methods: list[str] = ["*"]
    allow_headers: list[str] = ["*"]
    allow_credentials: bool = False
    expose_headers: list[str] = []
    max_age: int = 600


class HttpConfig(_Section):
    cors: CorsConfig = CorsConfig()


class LangGraphProject(_Section):
    graphs: dict[str, str] = {}
    dependencies: list[str] = []
    env: str | dict[str, str | bool] = {}
    auth: AuthConfig | None = None
    http: HttpConfig = HttpConfig()

    @field_validator("graphs", mode="before")
    @classmethod
    def _extract_graph_paths(cls, graphs: Any) -> Any:
        if not isinstance(graphs, dict):
            return graphs
        return {name: graph.get("path") if isinstance(graph, dict) else graph for name, graph in graphs.items()}

    def get_import_directories(self, root: Path) -> list[Path]:
        """Return the directories from which the project's local packages are imported."""
        directories = []
        for directory in (
            (root / normalize_path_separators(dependency)).resolve()
            for dependency in (".", *self.dependencies)
            if "\0" not in dependency
        ):
            if _is_directory(directory):
                directories += [
                    directory.parent if (directory / "__init__.py").is_file() else directory,
                    directory / "src",
                ]
        return [directory for directory in dict.fromkeys(directories) if directory.is_dir()]

    def get_env_file(self, root: Path) -> Path | None:
        return root / normalize_path_separators(self.env) if isinstance(self.env, str) and self.env else None

    def load_env_variables(self, root: Path) -> dict[str, str]:
        """Return the variables that `env` sets. A missing file counts as empty, because it is seldom committed."""
        values: dict[str, Any] = dict(self.env) if isinstance(self.env, dict) else {}
        if file := self.get_env_file(root):
            try:
                values = dotenv_values(file, encoding="utf-8-sig")
            except (OSError, ValueError) as error:
                reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
                raise SetupError(f"Can't read {file}, the `env` of {PROJECT_CONFIG_FILE}: {reason}.") from None
        variables = {name: json.dumps(value) if isinstance(value, bool) else value for name, value in values.items()}
        if invalid_names := [
            name for name, value in variables.items() if not name or "=" in name or "\0" in f"{name}{value}"
        ]:
            raise SetupError(
                f"The `env` of {root / PROJECT_CONFIG_FILE} sets {invalid_names[0][:40]!r}, "
                "which no process can be given."
            )
        return {name: value for name, value in variables.items() if value is not None}


def normalize_path_separators(path: str) -> str:
    return path.strip().replace("\\", "/")


def _is_directory(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError:  # A dependency's URL can exceed the maximum path length.
        return False


def read_project(root: Path) -> LangGraphProject | None:
    """Return the langgraph.json in `root`, or None if there is none. Raise `SetupError` if it is invalid."""
    path = root / PROJECT_CONFIG_FILE
    try:
        fields = json.loads(path.read_bytes(), object_pairs_hook=_reject_duplicate_keys)
    except FileNotFoundError, NotADirectoryError:
        return None
    except OSError as error:
        raise SetupError(f"Can't read {path}: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        advice = "JSON has no comments, single quotes or trailing commas." if error.doc.strip() else "It is empty."
        raise SetupError(f"{path}, line {error.lineno}: this is not valid JSON: {error.msg}. {advice}") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not valid: {error}.") from None
    if not isinstance(fields, dict):
        raise SetupError(f"{path} must be an object with `graphs`.")
    try:
        return LangGraphProject.model_validate(fields)
    except ValidationError as error:  # The message omits the value, which may be a secret.
        field = str(error.errors()[0]["loc"][0])
        raise SetupError(f"{path}: `{field}` must be {_EXPECTED_FORMATS[field]}.") from None


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"{name!r} is set twice")
        fields[name] = value
    return fields
