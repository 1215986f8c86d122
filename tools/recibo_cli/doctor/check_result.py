"""The result of one check. Its field names are the keys in the output of `recibo doctor --json`."""

from typing import Literal, NamedTuple


class CheckResult(NamedTuple):
    check: str
    verdict: Literal["ok", "warning", "failed"]
    detail: str
    executions: tuple[str, ...] = ()
    """The ids of all affected executions. `detail` lists only the first few."""
