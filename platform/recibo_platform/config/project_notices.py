"""Describes each key of a project's `langgraph.json` that has no effect on Recibo."""

from collections.abc import Iterator

from pydantic import BaseModel

from recibo.langchain._project_config import LangGraphProject
from recibo_contracts.ids import suggest_name
from recibo_platform.config.project_storage import ProjectStorage

_IMAGE_ADVICE = "It is for LangGraph's image. Put it in your own Dockerfile."
_APP_ADVICE = "Custom routes and middleware aren't served. Run the app by itself, and call Recibo's API from it."
_HEADER_ADVICE = (
    "No header reaches a graph or a log. Return the value from `@auth.authenticate`, or pass it in `context`."
)
_ADVICE_BY_KEY = {
    "auth.openapi": "The OpenAPI document describes only /v1, with bearer tokens.",
    "auth.cache": "`@auth.authenticate` runs for every request. Cache in the handler.",
    **dict.fromkeys(("http.app", "http.middleware_order", "http.enable_custom_route_auth"), _APP_ADVICE),
    **dict.fromkeys(("http.configurable_headers", "http.logging_headers"), _HEADER_ADVICE),
    **dict.fromkeys(
        (f"http.disable_{name}" for name in ("assistants", "threads", "runs", "store", "meta")),
        "Those routes are served. Deny their actions in an `@auth.on` handler, or block them at the ingress.",
    ),
    **dict.fromkeys(("http.disable_mcp", "http.disable_a2a"), "They serve only what `expose` in recibo.yaml lists."),
    "http.mount_prefix": "Routes are served at the root. Remove the prefix at the ingress.",
    "encryption": "Its handlers don't run. State is stored unencrypted unless RECIBO_ENCRYPTION_KEYS is set.",
    **dict.fromkeys(("webhooks", "http.disable_webhooks"), "Use `sinks` in recibo.yaml."),
    **dict.fromkeys(("ui", "ui_config", "http.disable_ui"), "Recibo serves no UI components."),
    "store.path": "Graphs get Recibo's Store. To use another one, compile the graph with it.",
    **dict.fromkeys(
        ("checkpointer.path", "checkpointer.backend", "checkpointer.serde"), "Recibo supplies the checkpointer."
    ),
    "source": "Only `dependencies` says where packages are. List the local ones there, or install them.",
    **dict.fromkeys(("dockerfile_lines", "pip_config_file", "pip_installer", "keep_pkg_tools"), _IMAGE_ADVICE),
    **dict.fromkeys(("python_version", "node_version", "api_version", "base_image", "image_distro"), _IMAGE_ADVICE),
}
_KEYS_WITHOUT_NOTICE = {
    *("store.index", "store.ttl", "checkpointer.ttl"),  # `project_storage` reads these.
    *("$schema", "name", "version"),  # These configure nothing.
    "auth.disable_studio_auth",  # Recibo never admits LangSmith's users.
}


class _UntypedSection(BaseModel, extra="allow"):
    """Has every key as an extra one."""


def list_ignored_keys(project: LangGraphProject) -> list[str]:
    """Return a message for each key that is set and that Recibo does not honour."""
    return list(_describe_extra_keys(project, ""))


def _describe_extra_keys(section: BaseModel, prefix: str) -> Iterator[str]:
    for name, value in section:
        key = prefix + name
        if isinstance(value, BaseModel):
            yield from _describe_extra_keys(value, f"{key}.")
        elif key in ProjectStorage.model_fields and isinstance(value, dict):
            yield from _describe_extra_keys(_UntypedSection(**value), f"{key}.")
        elif value and name in (section.model_extra or {}) and key not in _KEYS_WITHOUT_NOTICE:
            default_advice = f"Recibo doesn't recognize this key. {suggest_name(name, type(section).model_fields)}"
            yield f"`{key}` has no effect. {_ADVICE_BY_KEY.get(key, default_advice)}"
