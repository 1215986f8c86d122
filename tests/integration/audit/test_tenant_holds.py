"""What a tenant's custodian and auditor learn about legal holds."""

import json

import pytest

from recibo_cli.dev_server.environment import build_token_entry
from recibo_platform.encryption.audit_keys import audit_keyring
from tests.support.audit.helpers import AUDIT_KEY, FLOWS, create_cli, wait_until_appended
from tests.support.cluster import LONG_LEASE_ENV
from tests.support.waiting import wait_until

TOKENS = {
    "acme": (("custodian", "auditor", "starter"), "acme"),
    "globex": (("custodian", "auditor"), "globex"),
    "acme-flow-auditor": (("auditor:question",), "acme"),
}


@pytest.fixture(scope="module")
def mesh(new_cluster):
    with new_cluster(FLOWS, workers=(), env=LONG_LEASE_ENV | {"RECIBO_AUDIT_KEYS": AUDIT_KEY}) as mesh:
        tokens = [
            build_token_entry(name, f"token-{name}", roles).model_dump() | {"tenant": tenant}
            for name, (roles, tenant) in TOKENS.items()
        ]
        mesh.env["RECIBO_API_TOKENS"] = json.dumps(json.loads(mesh.env["RECIBO_API_TOKENS"]) + tokens)
        mesh.start()
        wait_until(lambda: mesh.client.get_audit_log().enabled)
        yield mesh
    audit_keyring.load_keys("")


def test_a_hold_reports_whether_its_labels_select_an_execution_of_its_tenant(mesh, tag):
    acme, globex, _ = map(mesh.get_client_for, TOKENS)
    acme.start("question", {"tag": tag}, labels={"supplier": tag})
    holds = [client.place_hold(tag, labels={"supplier": tag}) for client in (acme, globex)]
    assert [hold.has_matches for hold in holds] == [True, False]
    cli = create_cli(mesh)
    assert "covers nothing" not in cli("holds", "place", "case-1", "--label", f"supplier={tag}").stderr
    assert "covers nothing" in cli("holds", "place", "case-2", "--label", f"suplier={tag}").stderr


def test_an_export_has_the_holds_of_only_the_auditors_tenant(mesh, tag):
    acme, globex, flow_auditor = map(mesh.get_client_for, TOKENS)
    for client in (acme, globex, mesh.client):
        client.place_hold(tag, labels={"supplier": tag})
    acme.release_hold(tag)
    wait_until_appended(mesh)

    def list_actions(client):
        entries = [json.loads(item.entry) for item in client.export_evidence().items]
        return [(entry["name"], entry["by"]) for entry in entries if entry["subject"] == f"hold:{tag}"]

    assert list_actions(acme) == [("place_hold", "acme"), ("release_hold", "acme")]
    assert list_actions(globex) == [("place_hold", "globex")]
    assert list_actions(flow_auditor) == []
    assert len(list_actions(mesh.client)) == 4
