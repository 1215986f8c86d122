"""The items of a batch, and the idempotency keys that prevent an item from starting twice."""

import json
import unicodedata
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from recibo_cli.parsing.documents import read_json_lines
from recibo_contracts.http import Execution
from recibo_contracts.ids import hash_parts
from recibo_contracts.serialization.exact_json import RoundedFloat, replace_rounded_floats
from recibo_contracts.serialization.value_identity import compute_identity

StartOutcome = Literal["started", "already_started", "refused"]


@dataclass(slots=True)
class BatchItem:
    line_number: int
    input: Any
    idempotency_key: str
    outcome: StartOutcome | None = None
    """None until the API has responded."""
    rejection_reason: str | None = None
    has_different_options: bool = False
    """True if an earlier command started the item with different labels, priority or times."""
    execution_id: str | None = None
    status: str | None = None
    """The execution's status, or `undoing` or `erased`."""
    error_message: str | None = None

    def record_start(self, execution: Execution, *, is_new: bool) -> None:
        self.update_from_execution(execution)
        self.outcome = "started" if is_new else "already_started"

    def record_option_conflict(self, execution_id: str) -> None:
        self.outcome, self.execution_id, self.has_different_options = "already_started", execution_id, True

    def record_rejection(self, reason: str) -> None:
        self.outcome, self.rejection_reason = "refused", reason

    def mark_erased(self) -> None:
        self.status = "erased"

    def update_from_execution(self, execution: Execution) -> None:
        self.execution_id, error = execution.execution_id, execution.attention or execution.error
        self.error_message = error.message if error else None
        self.status = execution.status
        if execution.undo == "running":
            self.status = "needs_attention" if execution.attention else "undoing"


def _canonicalize_number(number: RoundedFloat) -> Any:
    """Return the value that represents `number` in an idempotency key.

    A float that was serialized with 17 significant digits has the key of that float, as it does in stored batches.
    """
    exact_value = Decimal(number.literal)
    return float(number) if exact_value == Decimal(f"{number:.17g}") else {"$number": number.literal}


def _compute_input_digest(input: Any) -> str:
    """Return a digest of `input` that is independent of its Unicode normalization form.

    Some programs save 'é' as one code point and others as two. NFD normalization cannot alter JSON syntax.
    """
    input = replace_rounded_floats(input, _canonicalize_number)
    return compute_identity(json.loads(unicodedata.normalize("NFD", json.dumps(input, ensure_ascii=False)))).digest


def read_batch(file: str, batch_name: str | None) -> list[BatchItem]:
    """Read the batch items from the JSON Lines file `file`.

    An item's idempotency key depends only on `batch_name`, the line's value and the number of earlier equal lines.
    """
    items = []
    occurrences: Counter[str] = Counter()
    for line_number, input in read_json_lines(file):
        occurrences[digest := _compute_input_digest(input)] += 1
        items.append(
            BatchItem(line_number, input, f"batch-{hash_parts(batch_name or '', digest, str(occurrences[digest]))}")
        )
    return items
