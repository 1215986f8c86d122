"""Formats the traceback of an exception from user code for storage, without local variables or secrets."""

import re
import traceback
from collections.abc import Iterator

from recibo_contracts.errors import describe_error, escape_unstorable_text
from recibo_contracts.limits import MAX_TRACEBACK_CHARS
from recibo_contracts.redaction import MASK, redact_secrets

_MAX_EXCEPTIONS = 8
_RUNTIME_PACKAGES = frozenset(
    {"asyncio", "concurrent", "contextlib", "threading", "langgraph", "langchain_core", "opentelemetry"}
    | {"recibo", "recibo_contracts", "recibo_orchestrator", "recibo_platform", "recibo_worker"}
)
# A source line can contain a credential as a literal, such as `api_key="..."`.
_CREDENTIAL_LITERAL = re.compile(
    r"""((?:password|passwd|secret|token|_key|apikey|authorization)["']?\s*[:=]\s*[bf]?(["']))[^\n]*?(?=\2)""",
    re.IGNORECASE,
)
_TRUNCATION_MARKER = "[truncated]\n"
CONTINUATION_PREFIX = "| "
"""Starts each line of a message but the first, so that no such line can be mistaken for a frame."""


def format_traceback(error: BaseException, *, requires_frames: bool = True) -> str | None:
    """Return the tracebacks of `error` and its causes.

    If `requires_frames` is true and all their frames belong to Recibo's runtime, return None.
    """
    sections = [(_format_frames(exception), exception) for exception in _iterate_exceptions(error, set())]
    if requires_frames and not any(frames for frames, _ in sections):
        return None
    text = "\n\nThen:\n\n".join(frames + _format_message(exception) for frames, exception in sections)
    # Redaction precedes truncation, which could otherwise split a secret.
    text = escape_unstorable_text(_CREDENTIAL_LITERAL.sub(rf"\1{MASK}", redact_secrets(text)))
    if len(text) <= MAX_TRACEBACK_CHARS:
        return text
    return _TRUNCATION_MARKER + text[len(_TRUNCATION_MARKER) - MAX_TRACEBACK_CHARS :].partition("\n")[2]


def _iterate_exceptions(error: BaseException | None, seen_ids: set[int]) -> Iterator[BaseException]:
    """Yield the causes and the group members of `error`, and then `error`."""
    if error is None or id(error) in seen_ids or len(seen_ids) >= _MAX_EXCEPTIONS:
        return
    seen_ids.add(id(error))
    yield from _iterate_exceptions(error.__cause__ if error.__suppress_context__ else error.__context__, seen_ids)
    for member in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
        yield from _iterate_exceptions(member, seen_ids)
    yield error


def _format_frames(error: BaseException) -> str:
    frames = traceback.StackSummary.extract(
        (frame, line_number)
        for frame, line_number in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _RUNTIME_PACKAGES
    )
    return "".join(("Traceback (most recent call last):\n", *frames.format())) if frames else ""


def _format_message(error: BaseException) -> str:
    type_name, description = type(error).__name__, describe_error(error)
    is_named = description == type_name or description.startswith(f"{type_name}: ")
    return (description if is_named else f"{type_name}: {description}").replace("\n", f"\n{CONTINUATION_PREFIX}")
