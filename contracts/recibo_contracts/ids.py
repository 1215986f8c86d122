"""Generates and validates names and ids. Their patterns make them safe in a NATS subject, a header or a query."""

import difflib
import hashlib
import os
import time
from collections.abc import Iterable
from typing import Annotated

from pydantic import Field, StringConstraints

from recibo_contracts import limits

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$"
NAME_RULE = "1 to 63 letters, digits, '-' or '_', starting with a letter or digit"
ACCEPTANCE_RECORD_NAME = "(accepted)"
"""The name of an acceptance record, which no user's record can have. See `compute_acceptance_id`."""

Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN)]
ExecutionId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{28}$")]
CallId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{28}-[0-9a-f]{20}$")]
Token = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16,64}$")]
# A user-supplied string, such as a conversation id, an idempotency key or a label.
Label = Annotated[str, StringConstraints(min_length=1, max_length=255, pattern=r"^[^\x00-\x1f\x7f]*$")]
Labels = Annotated[dict[Label, Label], Field(max_length=limits.MAX_LABELS)]
Priority = Annotated[int, Field(ge=-limits.MAX_PRIORITY, le=limits.MAX_PRIORITY)]


def generate_token() -> str:
    return os.urandom(12).hex()


def generate_execution_id() -> str:
    """Return a new id. Its timestamp prefix keeps index inserts local, and makes id order chronological."""
    return f"{time.time_ns() // 1000:013x}{os.urandom(8).hex()[:15]}"


def compute_min_execution_id(timestamp: float) -> str:
    """Return a lower bound for the ids of executions that started at or after `timestamp`, in Unix seconds."""
    return f"{min(max(int(timestamp * 1e6), 0), 16**13 - 1):013x}"


def hash_parts(*parts: str | bytes) -> str:
    """Return the hex digest of `parts`. Each part is length-prefixed, so different splits of one text don't collide."""
    hasher = hashlib.blake2b(digest_size=20)
    for part in parts:
        data = part if isinstance(part, bytes) else part.encode("utf-8", "surrogatepass")
        hasher.update(b"%d:" % len(data))
        hasher.update(data)
    return hasher.hexdigest()


def compute_call_id(execution_id: str, *parts: str) -> str:
    return f"{execution_id}-{hash_parts(*parts)[:20]}"


def compute_acceptance_id(call_id: str) -> str:
    """Return the id of the record that stores the output that the graph accepted for `call_id`."""
    return compute_call_id(get_execution_id(call_id), ACCEPTANCE_RECORD_NAME, call_id)


def compute_undo_id(call_id: str) -> str:
    """Return the id of the call that undoes the effect `call_id`."""
    return compute_call_id(get_execution_id(call_id), "undo", call_id)


def get_execution_id(call_id: str) -> str:
    return call_id[:28]


def get_span_id(call_id: str) -> str:
    """Return the id of a call's span. It is derived from `call_id`, so that any orchestrator can end the span."""
    return call_id[-16:]


def suggest_name(name: str, candidates: Iterable[str]) -> str:
    """Return a sentence for an error about the unknown `name`: the closest of `candidates`, or a list of them."""
    names = sorted(candidates)
    if matches := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean '{matches[0]}'?"
    return f"Known: {', '.join(names)}." if names else "None is declared."
