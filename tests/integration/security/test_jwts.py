"""JWT verification, including key rotation and outages of the issuer."""

import asyncio
import time

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa

from recibo_api.auth import jwks_cache
from recibo_api.auth.authenticator import AuthenticationError, open_authenticator
from recibo_cli.dev_server.environment import build_token_entry
from recibo_contracts.errors import Unavailable
from recibo_platform.config.settings import Settings
from tests.support.security.oidc_issuer import AUDIENCE, FakeIssuer, generate_signing_key


@pytest.fixture
def issuer(monkeypatch):
    monkeypatch.setattr(jwks_cache, "MIN_FETCH_INTERVAL_SECONDS", 0)
    with FakeIssuer() as issuer:
        yield issuer


def open_test_authenticator(issuer, **settings):
    tokens = [build_token_entry("ci", "a.hashed.token", ("viewer",))]
    return open_authenticator(Settings(oidc_issuer=issuer.url, oidc_audience=AUDIENCE, api_tokens=tokens, **settings))


@pytest.fixture
async def authenticator(issuer):
    async with open_test_authenticator(issuer) as authenticator:
        await authenticator.authenticate_token(issuer.issue_jwt())
        issuer.requested_paths.clear()
        yield authenticator


async def test_the_claim_settings_apply_to_a_verified_token(issuer):
    async with open_test_authenticator(issuer, oidc_identity_claim="uid", oidc_tenant_claim="org") as authenticator:
        principal = await authenticator.authenticate_token(issuer.issue_jwt(uid="7", org="acme", name="Ana"))
        assert (principal.name, principal.tenant, principal.display_name) == ("oidc:7", "acme", "Ana")
        with pytest.raises(AuthenticationError, match="lacks the claim `org`"):
            await authenticator.authenticate_token(issuer.issue_jwt(uid="7"))


async def test_each_key_type_verifies_tokens_and_unusable_entries_are_skipped(issuer, authenticator):
    key, edwards_key = rsa.generate_private_key(65537, 2048), ed25519.Ed25519PrivateKey.generate()
    issuer.keys.extend([7, {}, {"kty": "RSA", "n": "!", "e": 3}, {"kty": "EC", "crv": []}, {"kty": "X", "alg": "none"}])
    issuer.publish_signing_key("rsa", key, "RS256")
    issuer.publish_signing_key("edwards", edwards_key, "EdDSA")
    issuer.publish_signing_key("pinned", key, "RS256", alg="RS512")
    issuer.publish_signing_key("encryption", key, "RS256", use="enc")
    for signing_arguments in (
        (key, "rsa", "RS256"),
        (key, "rsa", "PS384"),
        (edwards_key, "edwards", "EdDSA"),
        (key, None, "RS256"),
    ):
        assert (
            await authenticator.authenticate_token(issuer.issue_jwt(*signing_arguments, aud=["other", AUDIENCE]))
        ).name == "oidc:ana"
    for kid in ("pinned", "encryption", "first"):
        with pytest.raises(AuthenticationError, match="None of the issuer's keys"):
            await authenticator.authenticate_token(issuer.issue_jwt(key, kid, "RS256"))


@pytest.mark.filterwarnings("ignore:The RSA key")
async def test_a_token_signed_with_a_short_rsa_key_is_rejected(issuer, authenticator):
    issuer.publish_signing_key("short", key := rsa.generate_private_key(65537, 1024), "RS256")
    with pytest.raises(AuthenticationError, match="1024 bits"):
        await authenticator.authenticate_token(issuer.issue_jwt(key, "short", "RS256"))


async def test_an_invalid_token_is_rejected_with_its_cause_and_no_request_to_the_issuer(issuer, authenticator):
    invalid_cases = [
        ({"exp": time.time() - 60}, "expired"),
        ({"nbf": time.time() + 600}, "not yet valid"),
        ({"aud": "another"}, "Audience"),
        ({"iss": f"{issuer.url}-2", "kid": "other"}, "`iss`"),
        ({"key": generate_signing_key()}, "None of the issuer's keys"),
        ({"algorithm": "none"}, "algorithm"),
        ({"algorithm": "HS256", "key": "s" * 32}, "algorithm"),
        *(({claim: None}, claim) for claim in ("exp", "iss", "aud", "sub")),
        *(({"sub": subject}, "not valid") for subject in ("", "a\0", "\ud800", "a" * 256, 7)),
        *(({"exp": expiry}, "not valid") for expiry in ("soon", [], float("inf"), float("nan"))),
    ]
    for overrides, expected_message in invalid_cases:
        with pytest.raises(AuthenticationError, match=expected_message):
            await authenticator.authenticate_token(issuer.issue_jwt(**overrides))
    for malformed_token in ("..", "a.b.c", "e30.e30.", "W10.W10.", "é.é.é", issuer.issue_jwt()[:-4]):
        with pytest.raises(AuthenticationError):
            await authenticator.authenticate_token(malformed_token)
    assert issuer.requested_paths == []


@pytest.mark.parametrize(
    ("claim_path", "claims", "expected_roles"),
    [
        ("roles", {"roles": ["viewer", "*", 7, "a\0", "officer"]}, ("viewer", "officer")),
        ("roles", {"roles": "not an operator"}, ("not an operator",)),
        ("roles", {"roles": "*"}, ()),
        ("roles", {"roles": {"operator": False}}, ()),
        ("realm_access.roles", {"realm_access": {"roles": ["viewer"]}, "roles": ["operator"]}, ("viewer",)),
        ("realm_access.roles", {"realm_access": "roles"}, ()),
        ("https://shop.test/roles", {"https://shop.test/roles": ["viewer"]}, ("viewer",)),
        ("access.shop.test.roles", {"access": {"shop": {}, "shop.test": {"roles": ["viewer"]}}}, ("viewer",)),
    ],
)
async def test_roles_come_from_the_configured_claim_and_exclude_the_wildcard(
    issuer, claim_path, claims, expected_roles
):
    async with open_test_authenticator(issuer, oidc_roles_claim=claim_path) as authenticator:
        assert (await authenticator.authenticate_token(issuer.issue_jwt(**claims))).roles == expected_roles


async def test_key_rotation_accepts_the_new_key_and_rejects_the_removed_key(issuer, authenticator):
    issuer.keys.clear()
    issuer.publish_signing_key("second", key := generate_signing_key())
    assert await authenticator.authenticate_token(issuer.issue_jwt(key, "second"))
    with pytest.raises(AuthenticationError):
        await authenticator.authenticate_token(issuer.issue_jwt())


async def test_the_periodic_refresh_evicts_a_key_that_the_issuer_removed(issuer, monkeypatch):
    monkeypatch.setattr(jwks_cache, "REFRESH_INTERVAL_SECONDS", 0.01)
    async with open_test_authenticator(issuer) as authenticator, asyncio.timeout(60):
        await authenticator.authenticate_token(token := issuer.issue_jwt())
        issuer.keys.clear()
        with pytest.raises(AuthenticationError):
            while await authenticator.authenticate_token(token):
                await asyncio.sleep(0.01)


async def test_unknown_key_ids_share_one_fetch_and_further_fetches_are_rate_limited(issuer, authenticator, monkeypatch):
    authentications = [authenticator.authenticate_token(issuer.issue_jwt(kid=str(index))) for index in range(50)]
    assert {type(error) for error in await asyncio.gather(*authentications, return_exceptions=True)} == {
        AuthenticationError
    }
    monkeypatch.setattr(jwks_cache, "MIN_FETCH_INTERVAL_SECONDS", 600)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(authenticator.authenticate_token(issuer.issue_jwt(kid="more")), 0.2)
    assert issuer.requested_paths.count("/realm/keys") == 1


async def test_a_hanging_fetch_blocks_no_token_with_a_cached_key(issuer, authenticator):
    issuer.responses_enabled.clear()
    issuer.publish_signing_key("second", key := generate_signing_key())
    blocked_task = asyncio.create_task(authenticator.authenticate_token(issuer.issue_jwt(key, "second")))
    while not issuer.requested_paths:
        await asyncio.sleep(0.01)
    assert await authenticator.authenticate_token(issuer.issue_jwt())
    assert await authenticator.authenticate_token("a.hashed.token")
    assert not blocked_task.done()
    issuer.responses_enabled.set()
    assert await blocked_task


@pytest.mark.parametrize("invalid_key_set", [None, b"<html>", [], {"keys": "none"}])
async def test_an_invalid_key_set_raises_unavailable_until_it_is_valid(issuer, invalid_key_set):
    valid_key_set, issuer.pages["/realm/keys"] = issuer.pages["/realm/keys"], invalid_key_set
    async with open_test_authenticator(issuer, oidc_jwks_url=f"{issuer.url}/keys") as authenticator:
        with pytest.raises(Unavailable):
            await authenticator.authenticate_token(issuer.issue_jwt())
        issuer.pages["/realm/keys"] = valid_key_set
        assert await authenticator.authenticate_token(issuer.issue_jwt())
    assert set(issuer.requested_paths) == {"/realm/keys"}


async def test_cached_keys_stay_valid_during_an_outage_until_their_maximum_age(issuer, authenticator, monkeypatch):
    issuer.close()
    with pytest.raises(Unavailable):
        await authenticator.authenticate_token(issuer.issue_jwt(kid="second"))
    assert await authenticator.authenticate_token(issuer.issue_jwt())
    monkeypatch.setattr(jwks_cache, "MAX_KEY_AGE_SECONDS", 0)
    with pytest.raises(Unavailable):
        await authenticator.authenticate_token(issuer.issue_jwt())
