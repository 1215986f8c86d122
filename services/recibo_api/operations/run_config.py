"""Validates a run's `config` and `context`, and merges them with those of its assistant."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from recibo_api.auth.project_user import ProjectUser
from recibo_contracts.calls.models import INTEGRATION_ROLE, Principal
from recibo_contracts.errors import Forbidden, InvalidPayload
from recibo_contracts.run_config import AUTH_KEY_PREFIX, RunConfig, remove_reserved_keys, remove_reserved_metadata

_Values = Mapping[str, Any] | None


class _ClientConfig(BaseModel):
    """The members of a `RunnableConfig` that apply to a remote run."""

    configurable: dict[str, Any] | None = None
    recursion_limit: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    tags: list[str] | None = None
    metadata: dict[str, Any] | None = None


def _parse_config(config: _Values) -> _ClientConfig:
    try:
        return _ClientConfig.model_validate(config or {})
    except ValidationError as error:  # The message omits the value, which may be a secret.
        detail = error.errors()[0]
        path = ".".join(map(str, ("config", *detail["loc"])))
        raise InvalidPayload(f"`{path}` is not valid: {detail['msg']}.") from None


def _merge_values(config: _ClientConfig, context: _Values) -> dict[str, Any]:
    """A context schema may declare a field such as `thread_id`, so `context` loses only the user's keys."""
    context_values = {key: value for key, value in (context or {}).items() if not key.startswith(AUTH_KEY_PREFIX)}
    return remove_reserved_keys(config.configurable or {}) | context_values


def check_may_set_values(principal: Principal, config: _Values, context: _Values) -> None:
    """Raise `Forbidden` if `config` or `context` has a value for the graph, and `principal` may not set one.

    For a project's user, the project's `Auth` handlers see the values and decide.
    """
    is_trusted = isinstance(principal, ProjectUser) or principal.has_any_role((INTEGRATION_ROLE,))
    if _merge_values(_parse_config(config), context) and not is_trusted:
        raise Forbidden(
            f"A graph trusts its context, so passing `context` or `config.configurable` needs the role "
            f"{INTEGRATION_ROLE}, which {principal.name} lacks."
        )


def resolve_run_config(
    principal: Principal,
    *,
    config: _Values = None,
    context: _Values = None,
    metadata: _Values = None,
    default_config: _Values = None,
    default_context: _Values = None,
    assistant_id: str | None = None,
    run_id: str | None = None,
) -> RunConfig:
    """Return the config to store. The run's values override `default_config` and `default_context`."""
    check_may_set_values(principal, config, context)
    defaults, overrides = _parse_config(default_config), _parse_config(config)
    return RunConfig(
        configurable=_merge_values(defaults, default_context) | _merge_values(overrides, context),
        recursion_limit=overrides.recursion_limit or defaults.recursion_limit,
        tags=tuple(dict.fromkeys([*(defaults.tags or ()), *(overrides.tags or ())])),
        metadata=remove_reserved_metadata(
            {**(defaults.metadata or {}), **(overrides.metadata or {}), **(metadata or {})}
        ),
        assistant_id=assistant_id,
        run_id=run_id,
    )
