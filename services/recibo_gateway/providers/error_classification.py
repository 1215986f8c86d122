"""Classifies a provider's error response. It does no I/O, so the test kit uses it too."""

import contextlib
import re
from typing import Any

from pydantic_core import from_json

from recibo._internal.retry_after import parse_retry_after
from recibo_gateway.providers.errors import EngineError

_TRANSIENT_CLIENT_ERRORS = (408, 409, 429)
_IDENTIFIER_PATTERN = re.compile(r"[\w.\[\]]{1,200}", re.ASCII)


def classify_response(status: int, body: bytes, retry_after: str | None, key_variable: str | None) -> EngineError:
    """Return the failure for a response whose `status` is not 200. `retry_after` is the header's value."""
    try:
        error = from_json(body)["error"]
    except ValueError, KeyError, TypeError:
        error = body.decode(errors="replace")
    message = extract_error_message(error)
    # Google returns 400 for an invalid key. An account without credit gets 429 from OpenAI, and 400 or 402 from
    # Anthropic.
    if status in (401, 403) or (status == 400 and message.startswith("API key")):
        # Providers include part of the key in this message, so the message is discarded.
        credential = f"the key in {key_variable}" if key_variable else "a request with no key (`api_key_env`)"
        return EngineError(f"the provider rejected {credential} ({status})", "model_auth")
    if status == 402 or message.endswith("[insufficient_quota]") or message.startswith("Your credit balance"):
        return EngineError(f"the provider account has no credit ({status})", "model_auth")
    if status in (400, 404, 413, 422):
        summary = "found no such model or path" if status == 404 else "rejected the request"
        return EngineError(
            f"the provider {summary} ({status}): {message}",
            "model_rejected",
            status=status,
            code=_get_identifier(error, "code"),
            param=_get_identifier(error, "param"),
        )
    delay = parse_retry_after(retry_after or _extract_retry_delay(error))
    return EngineError(
        f"the provider returned HTTP {status}: {message}",
        retry_after=1 if delay is None and status == 429 else delay,
        transient=status >= 500 or status in _TRANSIENT_CLIENT_ERRORS,
    )


def check_document(document: dict[str, Any]) -> dict[str, Any]:
    """Return `document`, which is a body or a stream event with the status 200, unless it reports an error."""
    error = document.get("error") or (document.get("response") or {}).get("error")
    if error or document.get("type") in ("error", "response.failed"):
        raise EngineError(f"the provider returned an error: {extract_error_message(error or document)}", billed=True)
    return document


def _get_identifier(error: Any, field_name: str) -> str | None:
    value = error.get(field_name) if isinstance(error, dict) else None
    return value if isinstance(value, str) and _IDENTIFIER_PATTERN.fullmatch(value) else None


def extract_error_message(error: Any) -> str:
    """Return the message in a provider's `error` field, followed by its code if the code is a string."""
    if not isinstance(error, dict):
        return str(error)
    return str(error.get("message", error)) + (f" [{code}]" if isinstance(code := error.get("code"), str) else "")


def _extract_retry_delay(error: Any) -> str:
    """Return the retry delay in seconds that Google puts in the error's details, or an empty string."""
    with contextlib.suppress(KeyError, TypeError, AttributeError, StopIteration):
        return str(
            next(detail["retryDelay"] for detail in error["details"] if "retryDelay" in detail).removesuffix("s")
        )
    return ""
