"""Prevents frameworks from interpreting user input as a template.

Agno substitutes `{name}` and `$name` in a message, and CrewAI substitutes `{name}` repeatedly, with no escape syntax. A
Unicode noncharacter after the `{` or `$` prevents both substitutions, and the gateway client removes it.
"""

import re
from typing import Any

_ESCAPE_CHARACTER = "\ufdd0"
_PLACEHOLDER_START = re.compile(r"\{(?=\w)|\$(?=[${A-Za-z_])")


def escape_templates(text: str) -> str:
    """Return `text` with the escape character after each `{` or `$` that could start a placeholder."""
    return _PLACEHOLDER_START.sub(rf"\g<0>{_ESCAPE_CHARACTER}", text)


def unescape_templates(value: Any) -> Any:
    """Return the JSON value `value` with `escape_templates` reversed in every string value."""
    if isinstance(value, str):
        return value.replace("{" + _ESCAPE_CHARACTER, "{").replace("$" + _ESCAPE_CHARACTER, "$")
    if isinstance(value, list):
        return [unescape_templates(item) for item in value]
    if isinstance(value, dict):
        return {key: unescape_templates(item) for key, item in value.items()}
    return value
