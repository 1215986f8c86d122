import json
from pathlib import Path

from recibo_platform.encryption.audit_keys import AuditKeyring
from tests.support.cli.in_process_cli import InProcessCli
from tests.support.payloads.keys import generate_key
from tests.support.waiting import wait_until

FLOWS = Path(__file__).with_name("flows.py")
AUDIT_KEY = generate_key()


def derive_public_key(private_key):
    keyring = AuditKeyring()
    keyring.load_keys(private_key)
    return keyring.signer


def create_cli(mesh):
    """Return a CLI that has the variables of the cluster's services, and the token of `root`."""
    env = {name: value for name, value in mesh.env.items() if name.startswith("RECIBO_")}
    return InProcessCli(
        mesh.workspace_directory, env | {"RECIBO_API_URL": mesh.get_replica("api").url, "RECIBO_TOKEN": "token-root"}
    )


def run_verification(cli, *arguments, code=0):
    """Return the findings of `recibo audit verify` as tuples of kind, subject and message."""
    *findings, summary = map(json.loads, cli("audit", "verify", "--json", *arguments, code=code).stdout.splitlines())
    assert summary["valid"] == (code == 0)
    return [tuple(finding.values()) for finding in findings]


def wait_until_appended(mesh):
    wait_until(lambda: not mesh.execute_sql("select 1 from recibo.audit_queue where retry_at is null"))
