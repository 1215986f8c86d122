"""The results of a verification."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from recibo_platform.audit.documents import Entry


class Finding(NamedTuple):
    kind: Literal["altered", "removed", "inserted", "damaged", "restored"]
    subject: str
    message: str

    @property
    def is_failure(self) -> bool:
        """A loss in a restore that an operator has recorded is reported, but is not a failure."""
        return self.kind != "restored"


def describe_entry(entry: Entry) -> str:
    if entry.type == "action":
        return f"action '{entry.name}'" + (f" by {entry.by}" if entry.by else "") + f" at {entry.at}"
    return f"{entry.type} '{entry.name}' ({entry.state} at {entry.at})"


def format_parts(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))
