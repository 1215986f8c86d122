"""The labels that only Recibo sets, so that a filter on one of them can be trusted."""

from collections.abc import Mapping

SCHEDULE_LABEL = "schedule"
SCHEDULED_FOR_LABEL = "scheduled_for"
FIRST_MESSAGE_LABEL = "a2a.message"
RESERVED_LABEL_PREFIX = "recibo."
USER_LABEL = "recibo.user"
ALLOW_RESERVED_LABELS = object()
"""The Pydantic validation context for a start request whose labels Recibo itself has built."""


def build_user_label(principal_name: str) -> dict[str, str]:
    """Return the label by which erasure finds the data of a user whose client can't set labels."""
    return {USER_LABEL: principal_name}


def find_reserved_label_error(labels: Mapping[str, str]) -> str | None:
    """Return why a caller or a flow may not set `labels`, or None if it may."""
    for name in labels:
        if name in (SCHEDULE_LABEL, SCHEDULED_FOR_LABEL, FIRST_MESSAGE_LABEL) or name.startswith(RESERVED_LABEL_PREFIX):
            return f"the label '{name}' is reserved for Recibo, so use another name"
    return None
