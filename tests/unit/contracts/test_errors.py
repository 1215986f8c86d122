"""Error descriptions are stored, shown and logged, so they must not contain secrets."""

import json
import traceback

import httpx
import pytest
from pydantic import BaseModel, SecretStr, ValidationError

from recibo_contracts.errors import describe_error
from recibo_contracts.model_tokens import add_error_marker, find_gateway_error
from recibo_contracts.redaction import redact_secrets


def test_a_password_in_a_url_is_masked():
    error = OSError("can't reach postgresql://ana:hunter2@db/shop")
    assert describe_error(error) == "OSError: can't reach postgresql://ana:***@db/shop"


def test_a_key_in_a_query_is_masked():
    error = OSError("401 for 'https://pay.test/v1?order=7&api_key=hunter2&X-Signature=hunter2'")
    assert describe_error(error) == "OSError: 401 for 'https://pay.test/v1?order=7&api_key=***&X-Signature=***'"


def test_an_invalid_value_is_omitted_from_a_traceback_and_from_a_wrapping_error():
    class Login(BaseModel):
        password: SecretStr
        user: str

    arguments = {"password": "hunter2"}
    with pytest.raises(ValidationError) as raised:
        Login(**arguments)
    for text in (
        redact_secrets("".join(traceback.format_exception(raised.value))),
        describe_error(OSError(str(raised.value))),
    ):
        assert "Field required" in text
        assert "hunter2" not in text


def test_an_error_whose_str_raises_is_described_by_its_type():
    class Broken(Exception):
        def __str__(self):
            return self.missing

    assert describe_error(Broken()) == "Broken"


def test_a_gateway_error_marker_is_found_in_the_response_body():
    body = {"error": {"message": add_error_marker("budget_exceeded", "Too much.")}}
    with pytest.raises(httpx.HTTPStatusError) as raised:
        httpx.Response(402, json=body, request=httpx.Request("POST", "http://gateway.test")).raise_for_status()
    assert find_gateway_error(raised.value) == ("budget_exceeded", "Too much.")


@pytest.mark.parametrize("secret", ["sk-live-canary", 'quoted"canary\\value', "canary-é\nsecond-line"])
@pytest.mark.parametrize("quote", [str, repr, json.dumps, lambda value: json.dumps(repr(value))])
def test_a_credential_from_the_environment_is_masked_in_every_quoting(monkeypatch, secret, quote):
    monkeypatch.setenv("bank_api_key", secret)
    description = describe_error(OSError(f"The bank rejected {quote(secret)}."))
    assert description.startswith("OSError: The bank rejected ")
    assert "canary" not in description


def test_settings_and_numbers_are_not_masked_as_credentials(monkeypatch):
    variables = {"AUTH_URL": "https://id.test", "KEY_FILE": "/keys/bank.pem", "MAX_TOKENS": "10000000", "KEY": "short"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    message = " ".join(variables.values())
    assert redact_secrets(message) == message


def test_a_bearer_token_is_masked_and_prose_about_one_is_not():
    assert redact_secrets("{'Authorization': 'Bearer eyJ0.e30.c2ln'}") == "{'Authorization': 'Bearer ***'}"
    assert redact_secrets("Bearer authentication failed") == "Bearer authentication failed"
