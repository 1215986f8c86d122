"""Checks for optional dependencies, and builds the command that installs them."""

import functools
import importlib.util
import json
import shlex
import traceback
from itertools import islice
from urllib.parse import unquote, urlsplit
lazy from importlib import metadata

lazy from packaging.requirements import Requirement

from recibo_contracts.errors import SetupError

MODULES_BY_EXTRA = {
    "agno": ("agno", "openai"),
    "crewai": ("crewai", "openai"),
    "openai-agents": ("agents", "openai"),
    "pydantic-ai": ("pydantic_ai", "openai", "tiktoken"),
    "anthropic": ("any_llm", "anthropic"),
    "google": ("any_llm", "google.genai"),
}
"""The modules that each extra installs."""

_FRAMEWORK_EXTRAS = ("agno", "crewai", "openai-agents", "pydantic-ai")
_OPENAI_3_EXTRAS = ("openai-agents", "pydantic-ai")


def require_extra(extra: str, feature_name: str) -> None:
    """Raise SetupError if `extra` is missing or has an unsupported version. `feature_name` starts the message."""
    if not all(map(_is_installed, MODULES_BY_EXTRA[extra])):
        raise SetupError(f"{feature_name} {describe_missing_extra(extra)}")
    if conflict := find_version_conflict(extra):
        raise SetupError(f"{feature_name} {conflict}")


def describe_missing_extra(extra: str) -> str:
    return f"needs the extra '{extra}'. {_describe_installation(extra)}"


@functools.cache
def find_version_conflict(extra: str) -> str | None:
    """Describe the first installed package whose version is outside the bounds that Recibo declares for `extra`."""
    for requirement in map(Requirement, metadata.requires("recibo") or ()):
        if requirement.marker and requirement.marker.evaluate({"extra": extra}):
            for distribution in islice(metadata.distributions(name=requirement.name), 1):
                if not requirement.specifier.contains(distribution.version, prereleases=True):
                    return (
                        f"needs {requirement.name}{requirement.specifier}, but version {distribution.version} is "
                        f"installed. {_describe_installation(extra)}"
                    )
    return None


def explain_import_error(error: BaseException) -> str | None:
    """Describe the missing or unsupported framework, if one caused `error` during the import of a user's module."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, ImportError) and error.name:
        modules.append(error.name)
    for extra in _FRAMEWORK_EXTRAS:
        package = MODULES_BY_EXTRA[extra][0]
        if isinstance(error, ModuleNotFoundError) and error.name == package:
            return describe_missing_extra(extra)
        if any(module.partition(".")[0] == package for module in modules):
            return find_version_conflict(extra) or _explain_eager_model_check(modules)
    return None


def _explain_eager_model_check(modules: list[str]) -> str | None:
    """Describe the remedy if Pydantic AI failed to create a provider, whose API key and client a worker lacks."""
    if not any(module.startswith("pydantic_ai.providers") for module in modules):
        return None
    return "creates a provider's client, but a worker uses the gateway. Pass `defer_model_check=True` to the Agent."


def _describe_installation(extra: str) -> str:
    if extra == "crewai":
        return (
            "CrewAI declares Python <3.14, so install it with uv, or with pip's --ignore-requires-python. "
            f"Run: uv pip install {_format_install_target(extra)}"
        )
    conflict = "It can't share an environment with CrewAI. " if extra in _OPENAI_3_EXTRAS else ""
    return f"{conflict}Run: pip install {_format_install_target(extra)}"


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # The parent package is missing too.
        return False


def _format_install_target(extra: str) -> str:
    """Return pip's arguments for `extra`, with this installation's source, because no registry has Recibo."""
    direct_url_json = next(
        (distribution.read_text("direct_url.json") for distribution in metadata.distributions(name="recibo")), None
    )
    origin = json.loads(direct_url_json or "{}")
    source = origin.get("url", "SOURCE")
    source_url = urlsplit(source)
    if (
        source_url.query
        or source_url.fragment
        or "@" in source_url.netloc.removeprefix("git@")
        or "subdirectory" in origin
    ):
        origin, source = {}, "SOURCE"  # A query, a fragment or user information may contain a credential.
    if origin.get("dir_info", {}).get("editable"):
        return "--editable " + shlex.quote(f"{unquote(source_url.path)}[{extra}]")
    if vcs := origin.get("vcs_info"):
        source = f"{vcs['vcs']}+{source}@{vcs['commit_id']}"
    return shlex.quote(f"recibo[{extra}] @ {source}")
