"""Settings that are read from `RECIBO_*` environment variables. docs/reference/settings.md documents them."""

import hashlib
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import ByteSize, ConfigDict, Field, SecretStr, StringConstraints, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from recibo_contracts.config.base import Url
from recibo_contracts.durations import Seconds
from recibo_contracts.errors import FrozenModel, SetupError
from recibo_contracts.ids import Label
from recibo_contracts.tenants import Tenant

OIDC_PREFIX = "oidc:"
"""The name prefix of every principal that authenticates with a JWT. API token names must not use it."""


class ApiToken(FrozenModel):
    """The principal and roles of a bearer token. Only the token's SHA-256 hash is configured."""

    model_config = ConfigDict(extra="forbid")  # A misspelled `tenant` would give access to every tenant.

    name: Label
    sha256: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
    roles: tuple[str, ...]
    tenant: Tenant | None = Field(default=None, exclude_if=lambda tenant: tenant is None)

    @field_validator("name")
    @classmethod
    def _reject_oidc_prefix(cls, name: str) -> str:
        if name.startswith(OIDC_PREFIX):
            raise ValueError(f"names that start with '{OIDC_PREFIX}' are kept for those who come with a JWT")
        return name


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def is_secure_url(url: str) -> bool:
    """Return whether `url` uses HTTPS or loopback, so that responses cannot be modified in transit."""
    parts = urlsplit(url)
    return parts.scheme == "https" or parts.hostname in ("127.0.0.1", "::1", "localhost")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="RECIBO_", frozen=True, env_ignore_empty=True)

    workspace: Path = Path("recibo.yaml")
    postgres_url: SecretStr | None = None
    nats_url: SecretStr | None = None
    redis_url: SecretStr | None = None
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] | None = None
    """The HTTP port. The default is 8400 for the API, and any free port for another service's probes."""
    api_tokens: tuple[ApiToken, ...] = ()
    approver_aliases: dict[Label, Label] = {}
    """Maps an integration's token name to the approver that is recorded when a vote has no `on_behalf_of`."""
    oidc_issuer: Url | None = None
    oidc_audience: str | None = None
    oidc_jwks_url: Url | None = None
    oidc_roles_claim: str = "roles"
    oidc_identity_claim: str | None = None
    """The claim that identifies a person. The default is `oid` for Entra, `uid` for Okta, and otherwise `sub`."""
    oidc_display_name_claim: str | None = None
    oidc_tenant_claim: str | None = None
    oidc_global_tenant: Tenant | None = None
    """The value of the tenant claim whose principals are not limited to a tenant."""
    oidc_client_id: str | None = None
    """The id of the public OAuth client that the console uses for sign-in."""
    oidc_scope: str = "openid profile"
    auth_url: Url | None = None
    """The URL of the auth service, which runs the `auth` of langgraph.json."""
    cors_origins: str = ""
    """The comma-separated origins of the web pages that may call the API."""
    encryption_keys: SecretStr = SecretStr("")
    audit_keys: SecretStr = SecretStr("")
    public_url: Url | None = None
    """The API's external URL, which agent cards advertise."""
    run_webhook_urls: tuple[Url, ...] = ()
    """The URLs under which the `webhook` of an Agent Server run may be."""
    mcp_wait: Seconds = 25
    gateway_url: str | None = None
    trace_url: str | None = None
    """A URL template for trace links, with a `{trace_id}` placeholder."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["json", "text"] = "json"

    connect_timeout: Seconds = 5
    lease: Annotated[Seconds, Field(ge=1)] = 5
    shutdown_grace: Seconds = 25
    park_after: Seconds = 30
    guard_grace: Seconds = 5
    max_resident: Annotated[int, Field(ge=1)] = 10_000
    max_backlog: Annotated[int, Field(ge=1)] = 100_000
    memory_limit: Annotated[ByteSize, Field(gt=0)] | None = None
    """The bytes within which the service admits work. By default, `get_memory_limit` detects them."""
    direct_dispatch: bool = True
    eager_start: bool = True

    def get_server_url(self, server: Literal["postgres", "nats", "redis"]) -> str:
        """Return the connection URL of `server`. Raise `SetupError` if it is not configured."""
        value: SecretStr | None = getattr(self, f"{server}_url")
        if value is None:
            raise SetupError(f"RECIBO_{server.upper()}_URL is not set. Set it, or use `recibo dev` for local servers.")
        return value.get_secret_value()


def load_settings() -> Settings:
    """Read the settings from the environment. Raise `SetupError` for the first invalid variable."""
    try:
        return Settings()
    except ValidationError as error:
        first_error = error.errors()[0]
        variable, *nested_path = first_error["loc"]
        path_suffix = "".join(f"[{part}]" for part in nested_path)
        raise SetupError(f"RECIBO_{str(variable).upper()}{path_suffix} is not valid: {first_error['msg']}") from None
    except SettingsError:
        raise SetupError("RECIBO_API_TOKENS is not valid JSON. `recibo token` prints an entry for it.") from None
