"""The turns that a plan sends to its participants, and their output types.

The class docstrings and fields of the Pydantic models are part of JSON Schemas that are stored and sent to models. Do
not add, remove or change one: describe a model in a comment.
"""

import functools
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Discriminator,
    GetJsonSchemaHandler,
    SerializeAsAny,
    Tag,
    WithJsonSchema,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from recibo.contracts import Capability
from recibo_contracts.durations import Duration
from recibo_contracts.errors import FrozenModel, UsageError
from recibo_contracts.serialization.codec import Codec

TurnTask = Literal["contribute", "review", "consolidate", "write", "route", "reply", "draft", "critique", "vote"]
StringTuple = tuple[str, ...]
Author = SkipJsonSchema[str]
"""A participant name that the plan sets. It is omitted from the JSON Schema, so a model never generates it."""


class Built(FrozenModel):
    # Each value is serialized by its runtime class, so that a subclass retains its fields. A class whose schema
    # build is deferred has no serializer yet.
    model_config = ConfigDict(defer_build=False)


class Extensible(Built):
    # A process that has not imported a subclass still retains the subclass's fields.
    model_config = ConfigDict(extra="allow")


# The output of a `contribute` turn.
class Contribution(Extensible):
    participant: Author = ""
    title: str
    content: str


# A contribution that separates facts, evidence and inferences.
class ResearchOutput(Contribution):
    findings: StringTuple = ()
    facts: StringTuple = ()
    evidence: StringTuple = ()
    inferences: StringTuple = ()
    uncertainties: StringTuple = ()
    recommendation: str = ""
    next_tests: StringTuple = ()


# The output of a `review` turn. `target` is the author of the reviewed contribution.
class Review(Extensible):
    reviewer: Author = ""
    target: Author = ""
    strengths: StringTuple = ()
    concerns: StringTuple
    questions: StringTuple = ()


class PeerReview(Review):
    """The review of a piece of research."""

    unsupported_claims: StringTuple = ()


# The output of a `consolidate` turn.
class DeliberationState(Extensible):
    accepted_facts: StringTuple = ()
    open_conflicts: StringTuple = ()
    pending_gaps: StringTuple = ()
    decision: str = ""
    is_sufficient: bool


# The output of a `write` turn.
class FinalDocument(Extensible):
    summary: str
    accepted_facts: StringTuple = ()
    open_conflicts: StringTuple = ()
    pending_decisions: StringTuple = ()
    recommendations: StringTuple = ()
    body: str


# The output of a `route` turn.
class RouterDecision(Extensible):
    summary: str = ""
    missing_information: str = ""
    next_agent: str | None = None
    terminate: bool = False

    @model_validator(mode="after")
    def _require_agent_or_termination(self) -> Self:
        if not (self.terminate or self.next_agent):
            raise ValueError("name a `next_agent`, or set `terminate`")
        return self


# The output of a `critique` turn.
class Critique(Extensible):
    accepted: bool
    feedback: str = ""


# The output of a `vote` turn.
class Vote(Extensible):
    voter: Author = ""
    choice: str
    reason: str = ""


# The output of a `reply` turn, with the name of its participant.
class Message(Built):
    sender: str
    content: str


# The messages of an AgenticLoopPlan, oldest first.
class Conversation(Built):
    messages: tuple[Message, ...] = ()

    def add_message(self, sender: str, content: str) -> Conversation:
        """Append a message to a copy of this conversation.

        Args:
            sender: The name of the participant.
            content: The text of the message.

        Returns:
            The new conversation.
        """
        return Conversation(messages=(*self.messages, Message(sender=sender, content=content)))


INSTRUCTIONS_BY_TASK: dict[TurnTask, str] = {
    "contribute": "Give your own contribution on `topic` and `material`. If there are `follow_ups`, they are your "
    "peers' concerns and questions about your last one, which is in `contributions`: answer each.",
    "review": "Review the one entry of `contributions`, which a peer wrote on `topic` and `material`. List its "
    "strengths, your concerns and your questions.",
    "consolidate": "You lead this deliberation on `topic` and `material`. From `contributions`, `reviews` and the last "
    "`state`, say what is accepted, in conflict and missing, and decide. Set is_sufficient only if no further round "
    "is needed.",
    "write": "Write the final document of this deliberation on `topic` and `material`, from `state` and "
    "`contributions`. Its body is Markdown. Leave open what was left open.",
    "route": "You steer `conversation` towards the goal in `topic`, for `material`. Summarise it, say what is missing, "
    "and name one of `options` as next_agent. Set terminate instead once the goal is met.",
    "reply": "Add your next message to `conversation`, towards the goal in `topic`, for `material`. Supply what "
    "`follow_ups` says is missing.",
    "draft": "Write what `topic` and `material` ask for. If there is a `draft`, revise it to meet `follow_ups`. Answer "
    "with the whole text and nothing else.",
    "critique": "Judge whether `draft` does what `topic` and `material` ask for. Accept it, or say what must change.",
    "vote": "Answer the question in `topic`, for `material`. Your choice is one of `options` if there are any, and "
    "otherwise as few words as possible.",
}


class Turn(Built):
    """One task of a plan, with all that is needed to do it."""

    kind: Literal["recibo.turn"] = "recibo.turn"
    task: TurnTask
    instructions: str = ""
    """The default is the entry for `task` in INSTRUCTIONS_BY_TASK."""
    participant: str = ""
    """The name of the capability that receives this turn."""
    topic: str = ""
    material: Any = None
    """The plan's input as a JSON value. A field named `input` would shadow the whole turn in a CrewAI template."""
    round: int = 1
    follow_ups: StringTuple = ()
    contributions: tuple[SerializeAsAny[Contribution], ...] = ()
    reviews: tuple[SerializeAsAny[Review], ...] = ()
    state: SerializeAsAny[DeliberationState] | None = None
    conversation: Conversation | None = None
    options: StringTuple = ()
    draft: str | None = None

    def model_post_init(self, context: Any) -> None:
        if not self.instructions:
            vars(self)["instructions"] = INSTRUCTIONS_BY_TASK[self.task]


OUTPUT_TYPES_BY_TASK: dict[TurnTask, Any] = {
    "contribute": Contribution,
    "review": Review,
    "consolidate": DeliberationState,
    "write": FinalDocument,
    "route": RouterDecision,
    "reply": str,
    "draft": str,
    "critique": Critique,
    "vote": Vote,
}


@dataclass(frozen=True)
class _OptionsSchema:
    """Annotation metadata that adds `options` as an enum to the JSON Schema that a model receives."""

    options: StringTuple

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        schema = handler(core_schema)
        if self.options and handler.mode == "validation":
            fields, unique_options = handler.resolve_ref_schema(schema)["properties"], list(dict.fromkeys(self.options))
            if "next_agent" in fields:
                fields["next_agent"]["anyOf"] = [{"type": "string", "enum": unique_options}, {"type": "null"}]
            elif "choice" in fields:
                fields["choice"]["enum"] = unique_options
        return schema


@functools.lru_cache(maxsize=1024)
def get_turn_output_codec(name: str, output_type: Any, options: StringTuple = ()) -> Codec[Any]:
    """Return the codec for the output of a turn.

    Args:
        name: The participant name, for error messages.
        output_type: The output type of the turn's task.
        options: The allowed choices of a vote or a routing decision. Any other choice is an invalid output, which is
            repaired or retried like other invalid outputs.
    """

    def validate_choice(output: Any) -> Any:
        selects_agent = isinstance(output, RouterDecision) and not output.terminate
        choice = output.next_agent if selects_agent else output.choice if isinstance(output, Vote) else None
        if options and choice is not None and choice not in options:
            raise ValueError(f"the choice must be one of: {', '.join(options)}")
        return output

    validated_type = Annotated[SerializeAsAny[output_type], AfterValidator(validate_choice), _OptionsSchema(options)]
    return Codec(
        str if output_type is str else validated_type,
        f"The output of '{name}'",
        accepts_aliases=False,
        ignores_extra_fields=True,
    )


class Participant(Capability[Turn, Any]):
    """A capability that accepts any turn of any plan. Its output type depends on the turn's task.

    Args:
        name: The name of the specialist in recibo.yaml.
        contribution: The output type of `contribute` turns.
        review: The output type of `review` turns.
        timeout: The time limit of one attempt, in seconds or as a duration such as "5m".
        attempts: The maximum number of attempts of a call.

    Raises:
        UsageError: `contribution` is not a subclass of Contribution, `review` is not a subclass of Review, or another
            argument is invalid for a Capability.
    """

    _input_type: Any = Turn

    def __init__(
        self,
        name: str,
        *,
        contribution: type[Contribution] = Contribution,
        review: type[Review] = Review,
        timeout: Duration = 60,
        attempts: int = 3,
    ) -> None:
        for output_type, base in ((contribution, Contribution), (review, Review)):
            if not (isinstance(output_type, type) and issubclass(output_type, base)):
                raise UsageError(
                    f"The output type of the participant '{name}' must be a subclass of "
                    f"{base.__name__}, not {output_type!r}."
                )
        super().__init__(name, self._input_type, Any, timeout=timeout, attempts=attempts)
        self.answers: dict[TurnTask, Any] = {**OUTPUT_TYPES_BY_TASK, "contribute": contribution, "review": review}

    def get_output_codec(self, input: Any) -> Codec[Any]:
        """Return the output codec for a call.

        Args:
            input: The call's input.

        Returns:
            The codec of the task's output type if `input` is a Turn, and otherwise the codec of `str`.
        """
        if isinstance(input, Turn):
            return get_turn_output_codec(self.name, self.answers[input.task], input.options)
        return get_turn_output_codec(self.name, str)


def _get_input_tag(value: Any) -> str:
    has_turn_kind = isinstance(value, dict) and value.get("kind") == "recibo.turn"
    return "turn" if has_turn_kind or isinstance(value, Turn) else "other"


class UntypedCapability(Participant):
    """A participant that also accepts inputs other than a Turn, and returns text for them."""

    _input_type = Annotated[
        Annotated[Turn, Tag("turn")] | Annotated[Any, Tag("other")], Discriminator(_get_input_tag), WithJsonSchema({})
    ]


def create_untyped_capability(name: str, *, timeout: Duration = 60, attempts: int = 3) -> Capability[Any, Any]:
    """Create the capability of an agent that declares no types. The arguments are those of Participant."""
    return UntypedCapability(name, timeout=timeout, attempts=attempts)
