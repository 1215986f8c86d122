"""Plans as `recibo.yaml` declares them. Each entry has the arguments of its class in `recibo.plans`."""

from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, StringConstraints, Tag, model_validator

from recibo_contracts.config.base import ConfigEntry, PolicyFields
from recibo_contracts.durations import PositiveSeconds
from recibo_contracts.ids import Name

MAX_ROUNDS = 1000
MAX_PLAN_CONCURRENCY = 10_000
STEP_PATTERN = r"^([\w-]+|\w+(\.\w+)*:\w+(\.\w+)*)$"

RoundCount = Annotated[int, Field(ge=1, le=MAX_ROUNDS)]
NonEmptyText = Annotated[str, StringConstraints(min_length=1)]
NonEmptyNames = Annotated[tuple[Name, ...], Field(min_length=1)]


def _get_union_tag(value: Any) -> str:
    return "[text]" if isinstance(value, str) else "[plan]"


# The tags are in brackets because validation errors omit bracketed segments from the path that they report.
TEXT_TAG, PLAN_TAG, TEXT_OR_PLAN_DISCRIMINATOR = Tag("[text]"), Tag("[plan]"), Discriminator(_get_union_tag)
StepEntry = Annotated[
    Annotated[str, StringConstraints(pattern=STEP_PATTERN), TEXT_TAG] | Annotated["PlanEntry", PLAN_TAG],
    TEXT_OR_PLAN_DISCRIMINATOR,
]
"""A specialist's name, the import path of a plan, or a plan."""


class WorkflowEntry(PolicyFields):
    steps: Annotated[tuple[StepEntry, ...], Field(min_length=1)]
    fan_out: bool = False
    synthesiser: StepEntry | None = None


class DeliberationEntry(PolicyFields):
    topic: NonEmptyText
    participants: NonEmptyNames
    leader: Name | None = None
    max_rounds: RoundCount = 3


class AgenticLoopEntry(PolicyFields):
    goal: NonEmptyText
    router: Name
    participants: NonEmptyNames
    max_turns: RoundCount = 8
    timeout: PositiveSeconds | None = None
    stagnation_window: Annotated[int, Field(ge=2, le=MAX_ROUNDS)] = 2


class SubRunEntry(ConfigEntry):
    plan: StepEntry
    input_key: NonEmptyText | None = None
    output_key: Name | None = None


class CompositeEntry(PolicyFields):
    runs: Annotated[tuple[SubRunEntry, ...], Field(min_length=1)]


class MapReduceEntry(PolicyFields):
    mapper: StepEntry
    reducer: StepEntry | None = None
    concurrency: Annotated[int, Field(ge=1, le=MAX_PLAN_CONCURRENCY)] = 8


class CritiqueEntry(PolicyFields):
    topic: NonEmptyText
    drafter: Name
    critic: Name
    max_rounds: RoundCount = 3


class VoteEntry(PolicyFields):
    topic: NonEmptyText
    voters: NonEmptyNames
    options: tuple[NonEmptyText, ...] = ()


class PlanEntry(ConfigEntry):
    """A plan. Exactly one of its fields is set."""

    workflow: WorkflowEntry | None = None
    deliberation: DeliberationEntry | None = None
    agentic_loop: AgenticLoopEntry | None = None
    composite: CompositeEntry | None = None
    map_reduce: MapReduceEntry | None = None
    critique: CritiqueEntry | None = None
    vote: VoteEntry | None = None

    @classmethod
    def list_variant_fields(cls) -> list[str]:
        return list(PlanEntry.model_fields)

    @property
    def selected_variants(self) -> list[str]:
        return [name for name in self.list_variant_fields() if getattr(self, name)]

    @model_validator(mode="after")
    def _validate_variant(self) -> Self:
        if len(self.selected_variants) != 1:
            raise ValueError(
                f"must have exactly one of {', '.join(f'`{name}`' for name in self.list_variant_fields())}"
            )
        return self
