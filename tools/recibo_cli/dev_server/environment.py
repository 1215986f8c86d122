"""Builds the environment variables of a dev mesh's services."""

import json
from collections.abc import Mapping
from pathlib import Path

from recibo.langchain._project_config import read_project
from recibo_contracts.calls.models import ALL_ROLES
from recibo_platform.config.settings import ApiToken, hash_token

# A reload waits this many seconds for running calls. The production default would delay each edit.
DEFAULT_VARIABLES = {"RECIBO_SHUTDOWN_GRACE": "5"}
# A requester cannot approve their own request, but one developer has both roles, so the generated token votes under an
# alias.
DEFAULT_VARIABLES["RECIBO_APPROVER_ALIASES"] = json.dumps({"dev": "dev-approver"})


def build_token_entry(name: str, token: str, roles: tuple[str, ...], tenant: str | None = None) -> ApiToken:
    return ApiToken(name=name, sha256=hash_token(token), roles=roles, tenant=tenant)


def apply_default_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return `env` with defaults. Like `Settings`, treat `RECIBO_*` names as case-insensitive and empty as unset."""
    recibo_variables = {key.upper(): value for key, value in env.items() if key.upper().startswith("RECIBO_") and value}
    other_variables = {key: value for key, value in env.items() if not key.upper().startswith("RECIBO_")}
    return other_variables | DEFAULT_VARIABLES | recibo_variables


def read_project_variables(workspace_directory: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables from `langgraph.json` that `env` does not set.

    `RECIBO_*` variables are excluded, because other CLI commands would not read them.
    """
    project = read_project(workspace_directory)
    variables = project.load_env_variables(workspace_directory) if project else {}
    return {key: value for key, value in variables.items() if key not in env and not key.upper().startswith("RECIBO_")}


def build_api_tokens_json(env: Mapping[str, str], dev_token: str) -> str:
    """Return a value for `RECIBO_API_TOKENS` with the user's tokens and `dev_token`, which has every role."""
    user_tokens = json.loads(env.get("RECIBO_API_TOKENS", "[]"))
    return json.dumps([*user_tokens, build_token_entry("dev", dev_token, (ALL_ROLES,)).model_dump()])
