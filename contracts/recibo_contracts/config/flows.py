"""The entries under `flows` in `recibo.yaml`."""

from typing import Annotated

from recibo_contracts.config.base import Budget, EngineFields, ImportPath, PolicyFields
from recibo_contracts.config.plans import PLAN_TAG, TEXT_OR_PLAN_DISCRIMINATOR, TEXT_TAG, PlanEntry
from recibo_contracts.durations import PositiveSeconds
from recibo_contracts.ids import Label

FlowSource = Annotated[Annotated[ImportPath, TEXT_TAG] | Annotated[PlanEntry, PLAN_TAG], TEXT_OR_PLAN_DISCRIMINATOR]


class FlowEntry(PolicyFields, EngineFields, PlanEntry):
    """A flow. It has either a `graph` or exactly one plan."""

    graph: ImportPath | None = None
    """The import path of a graph or a plan that is written in Python."""
    version: Label = "1"
    """An execution is pinned to the version and the graph signature that it started on."""
    draining: dict[Label, FlowSource] = {}  # noqa: RUF012
    """The graphs or plans of earlier versions. They finish their existing executions and start no new ones."""
    deadline: PositiveSeconds | None = None
    """The duration after which an execution is cancelled."""
    budget: Budget | None = None
    stream: bool = False
    """Whether every execution publishes its tokens and updates, even if its start request did not ask for streaming."""
    caller_as: Label = "caller"
    """The field of the graph's context that receives the caller's name."""

    @classmethod
    def list_variant_fields(cls) -> list[str]:
        return ["graph", *super().list_variant_fields()]
