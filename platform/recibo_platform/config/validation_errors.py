"""Converts Pydantic validation errors for `recibo.yaml` into messages for the file's author."""

import builtins
from collections.abc import Iterable
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from recibo_contracts.config.base import ConfigError, ConfigPath, EnvironmentVariableName, ImportPath, Url
from recibo_contracts.config.plans import STEP_PATTERN
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.ids import NAME_PATTERN, NAME_RULE, suggest_name

_EXPECTED_FORMAT_BY_FIELD = {
    "api_key_env": "the name of an environment variable, such as OPENAI_API_KEY, and never the key itself.",
    "secret_env": "the name of an environment variable, such as WEBHOOK_SECRET, and never the key itself.",
    "webhook_env": "the name of an environment variable, such as WEBHOOK_URL.",
}
_EXPECTED_FORMAT_BY_PATTERN = {
    get_args(Url)[1].pattern: "a URL that starts with http:// or https://, with no user or password.",
    get_args(EnvironmentVariableName)[1].pattern: (
        "the name of an environment variable, in capitals, and never its value."
    ),
}
QUOTING_ADVICE = "Put text that has any of , : ? # [ ] { } in quotes."


def describe_first_error(error: ValidationError) -> tuple[ConfigPath, str]:
    """Return the config path and the message of the most relevant error in `error`."""
    # A misspelled field is reported as both unknown and missing. The unknown field is the cause.
    details = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
    config_path = tuple(str(part) for part in details["loc"] if part != "[key]" and "[" not in str(part))
    if isinstance(cause := details.get("ctx", {}).get("error"), ConfigError):
        config_path = cause.config_path
    return config_path, _format_error(details, config_path)


def _format_error(details: Any, config_path: ConfigPath) -> str:
    if details["type"] == "extra_forbidden":
        # In a flow mapping, YAML parses the text after an unquoted comma as a key with no value.
        if details["input"] == "" and " " in config_path[-1]:
            return f"unknown field. {QUOTING_ADVICE}"
        return f"unknown field. {suggest_name(config_path[-1], _get_field_names([Workspace], config_path[:-1]))}"
    if details["type"] == "string_pattern_mismatch":
        # The message omits the value, because it may be a secret.
        if len(config_path) > 2 and config_path[-1] in _EXPECTED_FORMAT_BY_FIELD:
            return f"must be {_EXPECTED_FORMAT_BY_FIELD[config_path[-1]]}"
        if (pattern := details["ctx"]["pattern"]) in _EXPECTED_FORMAT_BY_PATTERN:
            return f"must be {_EXPECTED_FORMAT_BY_PATTERN[pattern]}"
        if pattern == STEP_PATTERN:
            return f"{details['input']!r} must be a specialist's name, or 'module:attribute'."
        if pattern == get_args(ImportPath)[1].pattern:
            return f"{details['input']!r} must be 'module:attribute'.{_suggest_import_path(details['input'])}"
        if pattern == NAME_PATTERN:
            return f"{details['input']!r} must be {NAME_RULE}."
    if details["type"] in ("model_type", "dict_type"):
        if len(config_path) > 2 or config_path[0] not in ("flows", "specialists", "effects"):
            if fields := ", ".join(sorted(_get_field_names([Workspace], config_path))):
                return f"must be a mapping, as in {{field: value}}. Its fields: {fields}."
            return "must be a mapping, as in {name: value}."
        return "must be a mapping, as in {handler: 'module:attribute'} or {graph: 'module:attribute'}."
    if details["type"] == "too_short" and not details["input"]:
        return "must not be empty."
    if details["type"] == "tuple_type":
        return "must be a list, as in [first, second]."
    return str(details["msg"]).removeprefix("Value error, ")


def _suggest_import_path(value: str) -> str:
    module, _, name = value.rpartition(".")
    if not module and isinstance(getattr(builtins, name, None), type):
        module = "builtins"
    return f" Did you mean '{module}:{name}'?" if module and ":" not in value and name != "py" else ""


def _get_field_names(annotations: Iterable[Any], config_path: ConfigPath) -> set[str]:
    """Return the field names of every model that `annotations` allow at `config_path`."""
    field_names: set[str] = set()
    for annotation in annotations:
        origin, type_arguments = get_origin(annotation), get_args(annotation)
        if origin in (dict, tuple):
            field_names |= _get_field_names([type_arguments[origin is dict]], config_path[1:]) if config_path else set()
        elif origin:
            field_names |= _get_field_names(type_arguments, config_path)
        elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
            # Until the model is rebuilt, the annotation of a plan field is an unresolved forward reference.
            annotation.model_rebuild()
            if not config_path:
                field_names |= set(annotation.model_fields)
            elif field := annotation.model_fields.get(config_path[0]):
                field_names |= _get_field_names([field.annotation], config_path[1:])
    return field_names
