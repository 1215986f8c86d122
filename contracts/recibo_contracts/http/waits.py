"""What an unfinished execution waits for."""

from datetime import datetime
from typing import Literal

from recibo_contracts.errors import FrozenModel

WaitCause = Literal[
    "no_workers",
    "busy_workers",
    "admission",
    "retry",
    "timer",
    "key",
    "approval",
    "answer",
    "signal",
    "child",
    "nested",
]


class Wait(FrozenModel):
    """An execution's waiting calls that have the same name and reason."""

    name: str
    reason: WaitCause
    since: datetime
    """When the first of these calls was opened."""
    until: datetime | None = None
    """For the reasons `retry` and `timer`, when the first of these calls is due."""
