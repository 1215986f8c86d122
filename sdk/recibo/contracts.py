"""Contracts, which a graph and its workers share: a name, an input type, an output type and a call policy."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from typing import Any, ClassVar, Literal

from pydantic import Field, PydanticUserError, ValidationError
from pydantic_core import from_json

from recibo_contracts.calls.models import ApprovalRule, CallPolicy, UndoSpec
from recibo_contracts.durations import Duration, parse_duration
from recibo_contracts.errors import FrozenModel, UsageError, describe_error
from recibo_contracts.ids import NAME_PATTERN, NAME_RULE, suggest_name
from recibo_contracts.serialization.codec import Codec

DEFAULT_IDEMPOTENCY_KEY_TTL = "24h"
MAX_ATTEMPTS = 100
MAX_APPROVERS = 20


def validate_name(name: str) -> str:
    """Return `name` unchanged.

    Raises:
        UsageError: `name` is not a string that matches `NAME_PATTERN`.
    """
    if not isinstance(name, str) or not re.fullmatch(NAME_PATTERN, name):
        raise UsageError(f"{name!r} can't be a name. Use {NAME_RULE}.")
    return name


def validate_roles(roles: Sequence[str]) -> tuple[str, ...]:
    """Return `roles` as a tuple.

    Raises:
        UsageError: `roles` is a single string, is empty, or contains an item that is not a printable string.
    """
    if isinstance(roles, str) or not roles or not all(isinstance(role, str) and role.isprintable() for role in roles):
        raise UsageError(f"`roles` must be a list of one or more names, such as ['risk-officer'], not {roles!r}.")
    return tuple(roles)


@dataclass(frozen=True)
class Approval:
    """A requirement that users approve the exact input of an effect before it is applied.

    Args:
        roles: The roles that may approve. An approver needs one of them.
        expires: The time within which the effect must be approved and started.
        count: The number of distinct approvers, from 1 to 20.
        exclude_requester: Whether the user who started the execution is barred from approving. Pass False for a
            confirmation.
        threshold: An input field and a limit, such as `("amount", 1000)`. A smaller value needs no approval.
        editable: The input fields that an approver may change.
        escalate_after: The time after which the roles in `escalate_to` may also decide.
        escalate_to: The roles to escalate to. It requires `escalate_after`.

    Raises:
        UsageError: An argument is invalid.
    """

    roles: Sequence[str]
    _: KW_ONLY
    expires: Duration = "7d"
    count: int = 1
    exclude_requester: bool = True
    threshold: tuple[str, int | float | Decimal] | None = None
    editable: Sequence[str] = ()
    escalate_after: Duration | None = None
    escalate_to: Sequence[str] = ()

    def __post_init__(self) -> None:
        validate_roles(self.roles)
        rule = self.rule or ApprovalRule()
        if not 1 <= rule.count <= MAX_APPROVERS:
            raise UsageError(f"An approval's `count` is 1 to {MAX_APPROVERS}, not {self.count}.")
        if rule.escalate_to and rule.escalate_after is None:
            raise UsageError("`escalate_to` needs `escalate_after`.")
        if rule.escalate_after is not None and not 0 < rule.escalate_after < parse_duration(self.expires):
            raise UsageError("`escalate_after` must be above zero, and before the approval `expires`.")
        parse_duration(self.expires)

    @property
    def call_policy_fields(self) -> dict[str, Any]:
        """The `CallPolicy` fields that this approval sets."""
        return {"roles": tuple(self.roles), "expires": parse_duration(self.expires), "rule": self.rule}

    @property
    def rule(self) -> ApprovalRule | None:
        """The options other than `roles` and `expires`, or None if all of them have their defaults."""
        try:
            rule = ApprovalRule.model_validate(
                {
                    "count": self.count,
                    "excludes_requester": self.exclude_requester,
                    "threshold": self.threshold,
                    "editable": self.editable,
                    "escalate_after": None if self.escalate_after is None else parse_duration(self.escalate_after),
                    "escalate_to": self.escalate_to and validate_roles(self.escalate_to),
                }
            )
        except ValidationError as error:
            example = "Write threshold=('amount', 1000) and editable=['amount']."
            raise UsageError(f"The approval is not valid: {describe_error(error)}. {example}") from None
        return None if rule == ApprovalRule() else rule


class Applied[In, Out](FrozenModel):
    """An effect that was applied: its input, after any edits by approvers, and its result."""

    input: In
    output: Out
    reused: bool = Field(default=False, exclude_if=lambda reused: not reused)
    """The result is that of an earlier call, such as the holder of the business key, and nothing was sent again."""


class Contract[In, Out]:
    """The base class of `Capability` and `Effect`. Its `input` and `output` are the codecs of its types."""

    kind: ClassVar[Literal["delegation", "effect"]]

    def __init__(self, name: str, input: type[In], output: type[Out], policy: CallPolicy) -> None:
        self.name = validate_name(name)
        self.policy = policy
        if policy.timeout <= 0 or not 1 <= policy.attempts <= MAX_ATTEMPTS:
            raise UsageError(f"'{name}' needs a timeout above zero and 1 to {MAX_ATTEMPTS} attempts.")
        try:
            self.input: Codec[In] = Codec(input, f"The input of '{name}'", accepts_aliases=False)
            self.output: Codec[Out] = Codec(
                output, f"The output of '{name}'", accepts_aliases=False, ignores_extra_fields=True
            )
        except PydanticUserError as error:
            raise UsageError(f"Pydantic can't validate the types of '{name}': {error.message.split('. ')[0]}") from None

    def get_output_codec(self, input: In) -> Codec[Out]:
        """Return the output codec for a call. A subclass that serves several kinds of task may narrow it.

        Args:
            input: The call's validated input.

        Returns:
            The codec that validates the call's output.
        """
        return self.output

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class Capability[In, Out](Contract[In, Out]):
    """A task for a specialist. It has no external side effects, so it is safe to retry.

    Args:
        name: The name under which workers serve it: 1 to 63 letters, digits, '-' or '_'.
        input: The input type. Pydantic must be able to validate it.
        output: The output type. Pydantic must be able to validate it.
        timeout: The time limit of each attempt.
        attempts: The maximum number of attempts, from 1 to 100.
        backoff: The delay before the first retry. Later delays grow exponentially.

    Raises:
        UsageError: An argument is invalid, or Pydantic can't validate one of the types.
    """

    kind = "delegation"

    def __init__(
        self,
        name: str,
        input: type[In],
        output: type[Out],
        *,
        timeout: Duration = 60,
        attempts: int = 3,
        backoff: Duration = 1,
    ) -> None:
        policy = CallPolicy(timeout=parse_duration(timeout), attempts=attempts, backoff=parse_duration(backoff))
        super().__init__(name, input, output, policy)


class Effect[In, Out](Contract[In, Out]):
    """A change to another system, which is applied once.

    Args:
        name: The name under which workers serve it: 1 to 63 letters, digits, '-' or '_'.
        input: The input type. Pydantic must be able to validate it.
        output: The output type. Pydantic must be able to validate it.
        timeout: The time limit of each attempt.
        attempts: The maximum number of attempts, from 1 to 100.
        backoff: The delay before the first retry. Later delays grow exponentially.
        idempotent: How long the target honours `ctx.idempotency_key`. True means 24 hours.
        settles_within: How long after an attempt's deadline an empty lookup proves that the effect was not applied.
        approval: The approval that each call requires.
        repeatable: Whether each request with the same input is a separate effect, and never a retry.

    Raises:
        UsageError: An argument is invalid, or Pydantic can't validate one of the types.
    """

    kind = "effect"

    def __init__(
        self,
        name: str,
        input: type[In],
        output: type[Out],
        *,
        timeout: Duration = 60,
        attempts: int = 3,
        backoff: Duration = 1,
        idempotent: bool | Duration = False,
        settles_within: Duration | None = None,
        approval: Approval | None = None,
        repeatable: bool = False,
    ) -> None:
        if not isinstance(repeatable, bool):
            raise UsageError(f"`repeatable` of '{name}' must be True or False, not {repeatable!r}.")
        if approval is not None and not isinstance(approval, Approval):
            raise UsageError(f"`approval` of '{name}' must be an Approval(roles=[...]), not {approval!r}.")
        policy = CallPolicy(
            timeout=parse_duration(timeout),
            attempts=attempts,
            backoff=parse_duration(backoff),
            idempotent_for=parse_duration(DEFAULT_IDEMPOTENCY_KEY_TTL if idempotent is True else idempotent or 0),
            settles_within=None if settles_within is None else parse_duration(settles_within),
            **(approval.call_policy_fields if approval else {}),
        )
        super().__init__(name, input, output, policy)
        self.repeatable = repeatable
        if rule := policy.rule:
            for field in rule.editable:
                self._require_input_field([field])
            if rule.threshold:
                self._require_input_field(rule.threshold[0].split("."))

    def _require_input_field(self, path: list[str]) -> None:
        """Raise `UsageError` unless the input type has a field at `path`."""
        schema = from_json(self.input.serialization_schema.text)
        field_schema = schema
        for name in path:
            for variant in (field_schema, *field_schema.get("anyOf", ())):
                field_schema = (
                    schema["$defs"][variant["$ref"].rpartition("/")[2]] if "$ref" in variant else field_schema
                )
            if field_schema.get("additionalProperties") and "properties" not in field_schema:
                return
            if name not in (fields := field_schema.get("properties", {})):
                message = f"The approval of '{self.name}' names '{name}', which is not a field of its input."
                raise UsageError(f"{message} {suggest_name(name, fields)}")
            field_schema = fields[name]

    def build_undo_spec(self, original: Effect[Any, Any]) -> UndoSpec:
        """Describe this effect as the compensation of another effect.

        Args:
            original: The effect to compensate.

        Returns:
            The specification. This effect's input type selects whether it receives the input of `original`, its output,
            or both as an `Applied`.

        Raises:
            UsageError: The input type matches none of those three, or more than one.
        """
        undo_input_type = self.input.value_type
        applied_type = Applied[original.input.value_type, original.output.value_type]  # type: ignore[name-defined]
        types_by_source: dict[Any, Any] = {
            "input": original.input.value_type,
            "output": original.output.value_type,
            "both": applied_type,
        }
        matching_sources = [source for source, source_type in types_by_source.items() if source_type == undo_input_type]
        if len(matching_sources) != 1:
            raise UsageError(
                f"'{self.name}' can't undo '{original.name}'. Its input type must be {applied_type.__name__}, "
                "or else that effect's input type or its output type, if those two types differ."
            )
        return UndoSpec(
            name=self.name,
            policy=self.policy,
            output_schema=self.output.serialization_schema.digest,
            takes=matching_sources[0],
            input_schema=self.input.validation_schema.digest,
        )
