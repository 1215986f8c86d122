"""Removes secrets from text before it is stored, logged or shown."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

MASK = "***"
# A shorter value would also match ordinary words.
_MIN_CREDENTIAL_LENGTH = 8
_CREDENTIAL_NAME = re.compile("KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH", re.IGNORECASE)
# These name a credential's location or limit, such as AUTH_URL or MAX_TOKENS_LIMIT, which an error needs to show.
_SETTING_NAME = re.compile(r"_(URL|HOST|PORT|FILE|PATH|DIR|SOCK|NAME|LIMIT)$", re.IGNORECASE)
_PREFIXED_SECRETS = (
    re.compile(r'(://[^/\s:@"]*:)[^/\s"]+(?=@)'),
    re.compile(r"""([?&][\w-]{0,32}(?:key|token|secret|password|signature|sig)=)[^&\s'"\\]+""", re.IGNORECASE),
    re.compile(r"(\bBearer )(?=[\w.~+/-]{0,64}\d)[\w.~+/-]{8,}=*"),
)
_PYDANTIC_INPUT_VALUE = re.compile(r"input_value=.{0,400}?, input_type=")

scoped_secrets: ContextVar[tuple[str, ...]] = ContextVar("scoped_secrets", default=())
"""The credentials of the user for whom the current task runs. They are masked like those of the process."""


def iterate_possible_secrets(value: Any) -> Iterator[str]:
    """Yield each string in the JSON `value` that is long enough to be a credential, and a header's credential alone."""
    if isinstance(value, str):
        parts = {value, *re.findall(r"(?:^\w+ +|(?:^|; *)[\w.-]+=)([^\s;]+)", value)}  # A scheme, or a cookie's name.
        yield from (part for part in parts if len(part) >= _MIN_CREDENTIAL_LENGTH)
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from iterate_possible_secrets(member)


def mask_values(text: str, secrets: Iterable[str]) -> str:
    """Replace each of `secrets` in `text`, longest first, so that a secret that contains another is masked whole."""
    for secret in sorted(filter(None, map(str.strip, secrets)), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def get_credentials(variables: Mapping[str, str]) -> list[str]:
    """Return the values of the `variables` whose names mark them as credentials."""
    values = (variables[name] for name in variables if _CREDENTIAL_NAME.search(name))
    return [value for value in values if len(value) >= _MIN_CREDENTIAL_LENGTH]


def list_process_secrets() -> set[str]:
    """Return the credentials in the environment and in `scoped_secrets`, each also as `repr` and JSON escape it."""
    variables = {name: value for name, value in os.environ.items() if not _SETTING_NAME.search(name)}
    # Masking a number would corrupt the numbers of a JSON log line.
    credentials = [value for value in (*get_credentials(variables), *scoped_secrets.get()) if not value.isdigit()]
    # An exception may quote a value with repr(), and the log renderer escapes the exception's text again.
    encodings = {encoding for value in credentials for encoding in (value, repr(value)[1:-1])}
    return encodings | {json.dumps(encoding)[1:-1] for encoding in encodings}


def mask_prefixed_secrets(text: str) -> str:
    """Mask bearer tokens and secrets in URLs."""
    for pattern in _PREFIXED_SECRETS:
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def redact_secrets(text: str) -> str:
    """Mask this process's credentials, bearer tokens, secrets in URLs, and the values that Pydantic's errors quote."""
    return _PYDANTIC_INPUT_VALUE.sub("input_type=", mask_prefixed_secrets(mask_values(text, list_process_secrets())))
