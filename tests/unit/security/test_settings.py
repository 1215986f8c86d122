import pytest
from pydantic import ValidationError

from recibo_api.auth.authenticator import validate_auth_settings
from recibo_cli.dev_server.environment import build_token_entry
from recibo_contracts.errors import SetupError
from recibo_platform.config.settings import Settings
from tests.support.security.oidc_issuer import AUDIENCE


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({}, "RECIBO_API_TOKENS is not set"),
        ({"oidc_issuer": "https://id.test"}, "needs both"),
        ({"oidc_audience": AUDIENCE}, "needs both"),
        ({"oidc_issuer": "http://id.test", "oidc_audience": AUDIENCE}, "no TLS"),
    ],
)
def test_missing_or_insecure_auth_settings_are_rejected(settings, expected_message):
    with pytest.raises(SetupError, match=expected_message):
        validate_auth_settings(Settings(**{"api_tokens": ()} | settings))


def test_an_api_token_name_with_the_oidc_prefix_is_rejected():
    with pytest.raises(ValidationError, match="kept for those who come with a JWT"):
        build_token_entry("oidc:ana", "token", ("viewer",))
