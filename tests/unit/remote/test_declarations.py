import json

import pytest

from recibo_contracts.errors import SetupError
from recibo_platform.config.workspace_loader import load_workspace
from recibo_worker.handler_loader import load_handler
from tests.support.remote.helpers import WORKSPACE

URL = "http://127.0.0.1:1"


@pytest.mark.parametrize(
    ("section", "entry", "expected_message"),
    [
        ("specialists", {"url": "ftp://s3cret"}, "url: must be an ASCII URL"),
        ("specialists", {"a2a": "http://me:s3cret@127.0.0.1"}, "a2a: must be an ASCII URL"),
        ("specialists", {"url": "http://127.0.0.1:s3cret"}, "url: must be an ASCII URL"),
        ("specialists", {"url": URL, "token_env": "s3cret"}, "token_env: must be the name of"),
        ("specialists", {"url": URL, "token_env": "RECIBO_NATS_URL"}, "not passed on"),
        ("specialists", {"url": URL, "a2a": URL}, "`url` or `a2a`, not both"),
        ("specialists", {"url": URL, "handler": "a:b"}, "in place of a `handler`"),
        ("specialists", {"handler": "a:b", "token_env": "T"}, "belong beside"),
        ("specialists", {"url": URL, "lookup_url": URL}, "only an effect"),
        ("specialists", {"agent": {"role": "R", "a2a": URL, "tools": [{"function": "a:b"}]}}, "its own tools"),
        ("specialists", {"url": URL, "contract": "remote_contracts:pay"}, "is not the contract of"),
        ("effects", {"a2a": URL}, "only a specialist"),
        ("effects", {"url": URL, "headers_env": {"idempotency-KEY": "K"}}, "Recibo sets the header"),
        ("effects", {"url": URL, "lookup_url": URL, "contract": "remote_contracts:pay_nothing"}, "can't be None"),
    ],
)
def test_config_error_reports_its_line_number_and_omits_secrets(
    tmp_path, monkeypatch, section, entry, expected_message
):
    monkeypatch.syspath_prepend(WORKSPACE)
    (file := tmp_path / "recibo.yaml").write_text(f"name: shop\n{section}:\n  pay-nothing: {json.dumps(entry)}\n")
    with pytest.raises(SetupError, match=f"line 3: .*{expected_message}") as raised:
        load_handler(file, load_workspace(file), "pay-nothing")
    assert "s3cret" not in str(raised.value)
