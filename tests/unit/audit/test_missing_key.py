"""A ledger without an audit key says so, unless the log is turned off explicitly."""

import pytest
from prometheus_client import REGISTRY

from recibo_ledger.maintenance import audit_log
from recibo_platform.config.settings import Settings
from recibo_platform.encryption.audit_keys import AuditKeyring
from tests.support.audit.helpers import AUDIT_KEY, derive_public_key


@pytest.mark.parametrize(
    ("keys", "expected"),
    [("", 1), (derive_public_key(AUDIT_KEY), 1), ("none", 0), (AUDIT_KEY, 0)],
    ids=["unset", "public", "none", "private"],
)
def test_a_missing_key_is_reported(monkeypatch, keys, expected):
    monkeypatch.setattr(audit_log, "audit_keyring", keyring := AuditKeyring())
    keyring.load_keys(keys)
    audit_log.report_missing_key(Settings(audit_keys=keys))
    assert REGISTRY.get_sample_value("recibo_audit_key_missing") == expected
