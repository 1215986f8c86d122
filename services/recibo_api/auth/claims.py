"""Maps the verified claims of a JWT to a principal."""

from typing import Any
from urllib.parse import urlsplit

from pydantic import TypeAdapter, ValidationError

from recibo_contracts.calls.models import ALL_ROLES, Principal
from recibo_contracts.ids import Label
from recibo_contracts.tenants import TENANT_RULE, Tenant
from recibo_platform.config.settings import OIDC_PREFIX, Settings
from recibo_platform.database import queries
from recibo_platform.database.query import Session

_ENTRA_DOMAINS = (
    *("login.microsoftonline.com", "login.microsoftonline.us", "login.partner.microsoftonline.cn"),
    *("sts.windows.net", "sts.chinacloudapi.cn", "ciamlogin.com"),
)
_DISPLAY_NAME_CLAIMS = ("name", "preferred_username", "email", "upn")
_LABEL_ADAPTER: TypeAdapter[str] = TypeAdapter(Label)
_TENANT_ADAPTER: TypeAdapter[str] = TypeAdapter(Tenant)


class InvalidClaim(Exception):
    """A claim that the settings require is missing or malformed."""


async def apply_stored_identity_claim(settings: Settings, database: Session) -> Settings:
    """Return `settings` with the identity claim under which the database stores its users, unless they name one.

    A different claim would separate users from their executions, Store namespaces and idempotency keys.
    """
    if settings.oidc_issuer and not settings.oidc_identity_claim:
        for row in await queries.access.get_stored_identity_claim(database):
            return settings.model_copy(update={"oidc_identity_claim": row.claim})
    return settings


def build_principal(claims: dict[str, Any], settings: Settings) -> Principal:
    """Return the principal that `claims` describe, or raise `InvalidClaim`.

    A missing identity claim has no fallback, because one person could then get two names.
    """
    identity_claim = settings.oidc_identity_claim or _select_identity_claim(claims)
    identity, alternate = _get_required_text(claims, identity_claim), _get_required_text(claims, "sub")
    if identity_claim == "sub" and _find_claim(claims, person_claim := _select_identity_claim(claims)) is not None:
        alternate = _get_required_text(claims, person_claim)
    if identity_claim == "email" and claims.get("email_verified") in (False, "false"):
        raise InvalidClaim("its claim `email` identifies the caller, but `email_verified` is false")
    return Principal(
        name=OIDC_PREFIX + identity,
        roles=_parse_roles(_find_claim(claims, settings.oidc_roles_claim)),
        tenant=_get_tenant(claims, settings),
        display_name=_get_display_name(claims, settings),
        alternate_name=None if alternate == identity else OIDC_PREFIX + alternate,
    )


def _select_identity_claim(claims: dict[str, Any]) -> str:
    """Return the claim that has the same value in all of one person's tokens."""
    host = urlsplit(claims["iss"]).hostname or ""
    if any(f".{host}".endswith(f".{domain}") for domain in _ENTRA_DOMAINS):
        return "oid"  # Entra's `sub` differs by application.
    return "uid" if _is_okta_user_access_token(claims) else "sub"


def _is_okta_user_access_token(claims: dict[str, Any]) -> bool:
    """In such a token, `sub` is the login, and `uid` is the `sub` of the user's ID tokens. Okta has custom domains."""
    return "uid" in claims and "cid" in claims


def _get_required_text(claims: dict[str, Any], path: str, adapter: TypeAdapter[str] = _LABEL_ADAPTER) -> str:
    value = _find_claim(claims, path)
    if value is None:
        raise InvalidClaim(f"it lacks the claim `{path}`")
    if isinstance(value, list) and len(value) == 1:
        (value,) = value
    try:
        return adapter.validate_python(str(value) if type(value) is int else value)
    except ValidationError:
        rule = f", which must be {TENANT_RULE}" if adapter is _TENANT_ADAPTER else ""
        raise InvalidClaim(f"its claim `{path}`{rule}{',' if rule else ''} is malformed") from None


def _get_tenant(claims: dict[str, Any], settings: Settings) -> str | None:
    """A token without the configured claim is rejected, because a principal with no tenant can access all tenants."""
    if settings.oidc_tenant_claim is None:
        return None
    tenant = _get_required_text(claims, settings.oidc_tenant_claim, _TENANT_ADAPTER)
    return None if tenant == settings.oidc_global_tenant else tenant


def _get_display_name(claims: dict[str, Any], settings: Settings) -> str | None:
    paths = (*_DISPLAY_NAME_CLAIMS, "sub") if _is_okta_user_access_token(claims) else _DISPLAY_NAME_CLAIMS
    for path in (settings.oidc_display_name_claim,) if settings.oidc_display_name_claim else paths:
        if isinstance(value := _find_claim(claims, path), str) and value.strip():
            return "".join(character if character.isprintable() else " " for character in value[:255]).strip()
    return None


def _find_claim(claims: Any, path: str) -> Any:
    """Return the claim at `path`. A dot is a separator or part of a name, as in `https://example.com/roles`."""
    if not isinstance(claims, dict):
        return None
    if path in claims:
        return claims[path]
    candidates = (
        _find_claim(value, path[len(name) + 1 :]) for name, value in claims.items() if path.startswith(f"{name}.")
    )
    return next((candidate for candidate in candidates if candidate is not None), None)


def _parse_roles(claim: Any) -> tuple[str, ...]:
    """Return the claim's roles except `*`, so that creating a group at the issuer can't grant every role."""
    roles = claim if isinstance(claim, list) else [claim]
    return tuple(role for role in roles if isinstance(role, str) and role.isprintable() and role != ALL_ROLES)
