"""The `outboxes` section of `recibo.yaml`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from recibo_contracts.config.base import ConfigEntry, EnvironmentVariableName
from recibo_contracts.durations import PositiveSeconds
from recibo_contracts.ids import Label
from recibo_contracts.tenants import Tenant


class OutboxEntry(ConfigEntry):
    """The table `recibo_outbox` in an application's database, and the principal whose requests its rows are."""

    url_env: EnvironmentVariableName
    """The environment variable that contains the database's URL. Only the API reads it."""
    principal: Label | None = None
    """The principal's name. The default is `outbox:NAME`."""
    roles: Annotated[tuple[Label, ...], Field(min_length=1)] = ("starter",)
    tenant: Tenant | None = None
    allow_any_tenant: bool = False
    """Whether each row may name its own tenant."""
    poll_interval: PositiveSeconds = 0.1
    retention: PositiveSeconds = 7 * 86400
    """How long a delivered row is retained, without its body."""

    @model_validator(mode="after")
    def _validate_tenant(self) -> Self:
        if self.tenant and self.allow_any_tenant:
            raise ValueError("an outbox has `tenant` or `allow_any_tenant`, not both")
        return self
