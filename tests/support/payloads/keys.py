"""A fixture that runs a test with and without encryption at rest in the test's own process."""

import base64
import os

import pytest

from recibo_platform.encryption.keyring import keyring


def generate_key():
    return base64.b64encode(os.urandom(32)).decode()


@pytest.fixture(params=["plaintext", "encrypted"])
def encryption_keys(request):
    keys = generate_key() if request.param == "encrypted" else ""
    keyring.load_keys(keys)
    yield keys
    keyring.load_keys("")
