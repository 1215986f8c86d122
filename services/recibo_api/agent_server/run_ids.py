"""A run's id is a UUID whose digits are its execution's id and its segment, so every execution has a run."""

import uuid

from recibo_contracts.errors import NotFound

MAX_SEGMENT = 0xFFFF


def format_run_id(execution_id: str, segment: int) -> str:
    return str(uuid.UUID(f"{execution_id}{segment:04x}"))


def parse_run_id(run_id: str) -> tuple[str, int]:
    """Return the execution's id and the segment."""
    try:
        digits = uuid.UUID(run_id).hex
    except ValueError:
        raise build_missing_run_error(run_id) from None
    return digits[:28], int(digits[28:], 16)


def build_missing_run_error(run_id: str) -> NotFound:
    return NotFound(f"There is no run {run_id!r} in this thread.")
