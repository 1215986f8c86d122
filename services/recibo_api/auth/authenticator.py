"""Maps a bearer token, which is an API token or an OIDC JWT, to a principal."""

import contextlib
from collections.abc import AsyncIterator, Iterable
from typing import Any

import httpx
import jwt

from recibo_api.auth.claims import InvalidClaim, build_principal
from recibo_api.auth.jwks_cache import ALGORITHMS, JwksCache
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import SetupError
from recibo_platform.config.settings import ApiToken, Settings, hash_token, is_secure_url
from recibo_platform.runtime.periodic_task import spawn_task

CLOCK_SKEW_SECONDS = 5
_DECODER = jwt.PyJWT({"require": ["exp", "iss", "aud", "sub"], "verify_iat": False, "enforce_minimum_key_length": True})


class AuthenticationError(Exception):
    """The token is missing, unknown or invalid."""


class JwtVerifier:
    def __init__(self, jwks_cache: JwksCache, settings: Settings) -> None:
        self._jwks_cache = jwks_cache
        self._settings = settings

    async def verify_token(self, token: str) -> Principal:
        try:
            return build_principal(await self._verify_claims(token), self._settings)
        except (jwt.PyJWTError, InvalidClaim) as error:
            raise AuthenticationError(f"The token is not valid: {str(error).rstrip('.')}.") from None
        except TypeError, OverflowError, RecursionError:
            raise AuthenticationError("The token is not valid: one of its claims is malformed.") from None

    async def _verify_claims(self, token: str) -> dict[str, Any]:
        unverified = jwt.decode_complete(token, options={"verify_signature": False})
        algorithm, key_id = unverified["header"].get("alg"), unverified["header"].get("kid")
        # These two checks need no key, so they come first and cause no request to the issuer.
        if algorithm not in ALGORITHMS:
            raise jwt.InvalidAlgorithmError(f"Its algorithm must be one of {', '.join(ALGORITHMS)}")
        if unverified["payload"].get("iss") != self._jwks_cache.issuer_url:
            raise jwt.InvalidIssuerError("Its `iss` is not the API's issuer")
        keys = self._jwks_cache.get_cached_keys()
        claims = self._decode_with_keys(token, algorithm, key_id, keys)
        if claims is None and (key_id is None or all(key.key_id != key_id for key in keys)):
            claims = self._decode_with_keys(token, algorithm, key_id, await self._jwks_cache.fetch_keys())
        if claims is None:
            raise jwt.InvalidSignatureError("None of the issuer's keys verifies its signature")
        return claims

    def _decode_with_keys(
        self, token: str, algorithm: str, key_id: str | None, keys: list[jwt.PyJWK]
    ) -> dict[str, Any] | None:
        for key in keys:
            if key.algorithm_name == algorithm and key_id in (None, key.key_id):
                with contextlib.suppress(jwt.InvalidSignatureError):
                    return _DECODER.decode(
                        token,
                        key,
                        [algorithm],
                        audience=self._settings.oidc_audience,
                        issuer=self._jwks_cache.issuer_url,
                        leeway=CLOCK_SKEW_SECONDS,
                    )
        return None


class Authenticator:
    def __init__(self, tokens: Iterable[ApiToken], jwt_verifier: JwtVerifier | None) -> None:
        self._principals_by_digest = {
            token.sha256: Principal(name=token.name, roles=token.roles, tenant=token.tenant) for token in tokens
        }
        self._jwt_verifier = jwt_verifier

    async def authenticate_token(self, token: str) -> Principal:
        """Return the token's principal.

        Raises:
            AuthenticationError: The token is unknown or invalid.
            Unavailable: The issuer's keys are needed and can't be fetched.
        """
        if principal := self._principals_by_digest.get(hash_token(token)):
            return principal
        if self._jwt_verifier and token.count(".") == 2:
            return await self._jwt_verifier.verify_token(token)
        raise AuthenticationError("The token is not known.")


def validate_auth_settings(settings: Settings) -> None:
    issuer, audience, jwks_url = settings.oidc_issuer, settings.oidc_audience, settings.oidc_jwks_url
    if (issuer or audience or jwks_url) and not (issuer and audience):
        raise SetupError("OIDC needs both RECIBO_OIDC_ISSUER and RECIBO_OIDC_AUDIENCE.")
    if issuer and not jwks_url and not is_secure_url(issuer):
        raise SetupError("RECIBO_OIDC_ISSUER has no TLS. Use https, or trust its keys by setting RECIBO_OIDC_JWKS_URL.")
    if settings.oidc_global_tenant and not settings.oidc_tenant_claim:
        raise SetupError(
            "RECIBO_OIDC_GLOBAL_TENANT is a value of the tenant claim, so set RECIBO_OIDC_TENANT_CLAIM too."
        )
    if settings.auth_url and not settings.encryption_keys.get_secret_value().strip():
        raise SetupError(
            "RECIBO_AUTH_URL needs RECIBO_ENCRYPTION_KEYS, because the fields that `authenticate` returns are stored "
            "with each execution and often include a credential. Set a key, or `none` to store them as plaintext."
        )
    if not issuer and not settings.api_tokens:
        raise SetupError(
            "RECIBO_API_TOKENS is not set, and the API requires a token for every request. "
            "Run `recibo token`, or set RECIBO_OIDC_ISSUER and RECIBO_OIDC_AUDIENCE."
        )


@contextlib.asynccontextmanager
async def open_authenticator(settings: Settings) -> AsyncIterator[Authenticator]:
    if not (settings.oidc_issuer and settings.oidc_audience):
        yield Authenticator(settings.api_tokens, None)
        return
    async with httpx.AsyncClient() as client:
        jwks_cache = JwksCache(client, settings.oidc_issuer, settings.oidc_jwks_url)
        refresh_task = spawn_task(jwks_cache.refresh_periodically())
        try:
            yield Authenticator(settings.api_tokens, JwtVerifier(jwks_cache, settings))
        finally:
            refresh_task.cancel()
            jwks_cache.close()
