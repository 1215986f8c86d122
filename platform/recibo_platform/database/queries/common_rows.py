"""Row types that the statements of several modules return."""

from typing import NamedTuple


class AdvisoryLockRow(NamedTuple):
    lock: bytes


class CallIdRow(NamedTuple):
    id: str


class ExecutionIdRow(NamedTuple):
    id: str
