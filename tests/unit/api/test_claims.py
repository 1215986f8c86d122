"""One person has one name in all of their tokens, and so counts as one approver."""

import pytest

from recibo import Approval
from recibo_api.auth.claims import InvalidClaim, build_principal
from recibo_contracts.calls import state_machine
from recibo_contracts.calls.models import Call, CallPolicy, Principal, Receipt
from recibo_contracts.errors import Conflict, Forbidden
from recibo_platform.config.settings import Settings

# `build_principal` only reads an issuer's URL, and sends no request.
ISSUER = "http://127.0.0.1/issuer"
ENTRA_CLAIMS = {"iss": "https://login.microsoftonline.com/t/v2.0", "oid": "6b2f", "name": "Ana Ruiz"}
ENTRA_TOKENS = [
    ENTRA_CLAIMS | {"sub": "for-console"},
    ENTRA_CLAIMS | {"sub": "for-cli", "iss": "https://sts.windows.net/t/"},
]
OKTA_TOKENS = [{"sub": "ana@example.com", "uid": "00u1", "cid": "0oa7"}, {"sub": "00u1", "name": "Ana Ruiz"}]


def parse_claims(claims, **settings):
    return build_principal({"iss": ISSUER, "sub": "a1", "roles": ["finance"]} | claims, Settings(**settings))


def open_approval(requester="bo"):
    policy = CallPolicy(**Approval(["finance"], count=2).call_policy_fields)
    call = Call(Receipt("call", "effect", "pay", "conversation", "", policy), input=b"{}", requester=requester)
    state_machine.initialize_call(call)
    return call


@pytest.mark.parametrize(
    ("claims", "settings", "name", "display_name"),
    [
        *((claims, {}, "oidc:6b2f", "Ana Ruiz") for claims in ENTRA_TOKENS),
        (OKTA_TOKENS[0], {}, "oidc:00u1", "ana@example.com"),
        (OKTA_TOKENS[1], {}, "oidc:00u1", "Ana Ruiz"),
        ({"sub": "0oa7", "cid": "0oa7"}, {}, "oidc:0oa7", None),
        ({"oid": "x", "uid": "y", "preferred_username": "ana"}, {}, "oidc:a1", "ana"),
        (ENTRA_TOKENS[0], {"oidc_identity_claim": "sub"}, "oidc:for-console", "Ana Ruiz"),
        (
            {"hr": {"id": 7, "name": "A\nR"}},
            {"oidc_identity_claim": "hr.id", "oidc_display_name_claim": "hr.name"},
            "oidc:7",
            "A R",
        ),
    ],
)
def test_the_identity_claim_gives_the_name(claims, settings, name, display_name):
    principal = parse_claims(claims, **settings)
    assert (principal.name, principal.display_name) == (name, display_name)


@pytest.mark.parametrize(
    ("claims", "settings", "message"),
    [
        ({"iss": ENTRA_CLAIMS["iss"]}, {}, "lacks the claim `oid`"),
        ({}, {"oidc_identity_claim": "email"}, "lacks the claim `email`"),
        ({"email": "ana@example.com", "email_verified": False}, {"oidc_identity_claim": "email"}, "email_verified"),
        ({}, {"oidc_tenant_claim": "org"}, "lacks the claim `org`"),
        *(({"org": org}, {"oidc_tenant_claim": "org"}, "`org`") for org in ("", "a:b", "*", ["a", "b"], True)),
    ],
)
def test_a_required_claim_has_no_fallback(claims, settings, message):
    with pytest.raises(InvalidClaim, match=message):
        parse_claims(claims, **settings)


@pytest.mark.parametrize(("value", "tenant"), [("acme", "acme"), (["acme"], "acme"), (42, "42"), ("staff", None)])
def test_the_tenant_claim_gives_the_tenant(value, tenant):
    assert parse_claims({"org": value}, oidc_tenant_claim="org", oidc_global_tenant="staff").tenant == tenant


@pytest.mark.parametrize(
    "principals",
    [
        [parse_claims(claims) for claims in ENTRA_TOKENS],
        [parse_claims(claims) for claims in OKTA_TOKENS],
        [Principal(name=name, roles=("finance",)) for name in ("Ana@example.com", "ana@example.com")],
        [Principal(name="oidc:for-console", roles=("finance",)), parse_claims(ENTRA_TOKENS[0])],
        [parse_claims(claims, oidc_identity_claim="sub") for claims in OKTA_TOKENS[::-1]],
    ],
    ids=["entra", "okta", "letter-case", "name-from-release-0.1.0", "okta-named-by-sub"],
)
def test_one_person_never_counts_as_two_approvers(principals):
    for first, second in (principals, principals[::-1]):
        state_machine.record_vote(call := open_approval(), first, True, None)
        with pytest.raises(Conflict, match="already approved"):
            state_machine.record_vote(call, second, True, None)
    with pytest.raises(Forbidden, match="started this execution"):
        state_machine.record_vote(open_approval(requester=principals[0].name), principals[1], True, None)


def test_an_entra_user_who_is_named_by_sub_has_one_vote():
    first, second = (parse_claims(claims, oidc_identity_claim="sub") for claims in ENTRA_TOKENS)
    state_machine.record_vote(call := open_approval(), first, True, None)
    with pytest.raises(Conflict, match="already approved"):
        state_machine.record_vote(call, second, True, None)
