"""The request bodies and the response of the crons' routes, and the stored identity of a cron."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict
from pydantic_core import from_json

from recibo_api.agent_server.catalog_fields import PageRequest, Text
from recibo_api.auth.project_user import HandlerRunner, ProjectUser
from recibo_contracts.calls.models import ALL_ROLES, Principal
from recibo_contracts.config.cron import get_next_fire_time, validate_cron, validate_timezone
from recibo_contracts.errors import Forbidden, FrozenModel
from recibo_contracts.run_config import AuthUser
from recibo_contracts.serialization.exact_json import parse_json
from recibo_platform.config.settings import OIDC_PREFIX, ApiToken, Settings
from recibo_platform.database.queries.crons import CronRow

_RUN_FIELDS = frozenset(
    {"input", "config", "context", "webhook", "interrupt_before", "interrupt_after", "multitask_strategy"}
    | {"stream_mode", "stream_subgraphs", "stream_resumable", "durability", "checkpoint_during"}
)
_SortField = Literal["cron_id", "assistant_id", "thread_id", "created_at", "updated_at", "next_run_date", "end_time"]
_SelectField = Literal[
    _SortField, "schedule", "timezone", "user_id", "payload", "metadata", "now", "on_run_completed", "enabled"
]
_Schedule = Annotated[Text, AfterValidator(validate_cron)]
_Time = Annotated[datetime, AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))]


class CronUpdate(BaseModel):
    """A null `end_time` removes the end. Any other null field is treated as absent."""

    model_config = ConfigDict(extra="allow")

    schedule: _Schedule | None = None
    timezone: Annotated[Text, AfterValidator(validate_timezone)] | None = None
    end_time: _Time | None = None
    enabled: bool | None = None
    metadata: dict[str, Any] | None = None
    on_run_completed: Literal["delete", "keep"] | None = None

    def get_payload(self) -> dict[str, Any]:
        """Return the fields that are for the runs."""
        fields = {name: value for name, value in (self.model_extra or {}).items() if name in _RUN_FIELDS}
        fields["on_run_completed"] = self.on_run_completed
        return {name: value for name, value in fields.items() if value is not None}


class CronCreate(CronUpdate):
    assistant_id: Text
    schedule: _Schedule


class CronSearch(PageRequest):
    assistant_id: Text | None = None
    thread_id: Text | None = None
    user_id: Text | None = None
    """The name of the crons' principal. LangGraph's server has no such filter."""
    enabled: bool | None = None
    sort_by: _SortField = "created_at"
    select: list[_SelectField] | None = None


class CronIdentity(FrozenModel):
    """The principal as which a cron creates its runs. It may hold a user's credentials, so no route returns it."""

    principal: Principal
    user: AuthUser | None = None

    @classmethod
    def from_principal(cls, principal: Principal) -> Self:
        return cls(principal=principal, user=principal.user if isinstance(principal, ProjectUser) else None)

    def to_principal(self, run_handler: HandlerRunner | None, settings: Settings) -> Principal:
        """Return the principal, or raise `Forbidden`. A token's principal keeps only the roles that it still has."""
        if self.user is None:
            if not self.principal.name.startswith(OIDC_PREFIX):
                return _restrict_to_current_roles(self.principal, settings.api_tokens)
            if not settings.oidc_issuer:
                raise Forbidden("The cron belongs to an OIDC user, but RECIBO_OIDC_ISSUER is no longer set.")
            return self.principal
        if run_handler is None:
            raise Forbidden("The cron belongs to a user of the project's Auth, which is no longer configured.")
        return ProjectUser(**dict(self.principal), user=self.user, run_handler=run_handler)


def _restrict_to_current_roles(principal: Principal, api_tokens: Sequence[ApiToken]) -> Principal:
    """Tokens are matched by name and tenant, so a cron survives the rotation of its token."""
    tokens = [token for token in api_tokens if (token.name, token.tenant) == (principal.name, principal.tenant)]
    current_roles = {role for token in tokens for role in token.roles}
    if ALL_ROLES in current_roles:
        return principal
    roles = current_roles if ALL_ROLES in principal.roles else current_roles.intersection(principal.roles)
    if not roles:
        raise Forbidden("No API token has the name and a role of the cron's principal.")
    return principal.model_copy(update={"roles": tuple(sorted(roles))})


def get_next_firing(schedule: str, timezone: str | None, end_time: datetime | None, after: float) -> float | None:
    """Return the first fire time later than `after`, or None if that is past `end_time`. Both are Unix seconds."""
    fire_at = get_next_fire_time(schedule, timezone or "UTC", after)
    return None if fire_at is None or (end_time and fire_at > end_time.timestamp()) else fire_at


def format_cron(row: CronRow) -> dict[str, Any]:
    """Return the SDK's `Cron`."""
    payload = parse_json(row.payload)
    return {
        "cron_id": row.cron_id,
        "assistant_id": row.assistant_id,
        "thread_id": row.thread_id,
        "on_run_completed": None if row.thread_id else payload.get("on_run_completed", "delete"),
        "end_time": row.end_time,
        "schedule": row.schedule,
        "timezone": row.timezone,
        "created_at": row.created_at,
        "updated_at": row.updated_at,
        "payload": payload,
        "user_id": row.created_by,
        "next_run_date": row.next_at,
        "metadata": from_json(row.metadata),
        "enabled": row.is_enabled,
        "now": datetime.now(UTC),
    }
