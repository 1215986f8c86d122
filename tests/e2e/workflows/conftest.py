import json
from pathlib import Path

import pytest

from recibo_cli.dev_server.environment import build_token_entry
from tests.support.cluster import LONG_LEASE_ENV, build_worker_entry
from tests.support.webhook_receiver import WEBHOOK_SECRET, WebhookReceiver

WORKERS = {
    "work": build_worker_entry("work", concurrency=2),
    "pay": build_worker_entry("pay"),
    "give-back": ("effects", {"handler": "flows:handle_give_back"}),
    "pay-ruled": ("effects", {"handler": "flows:handle_pay_ruled", "rate": "20/s"}),
    "limited": ("specialists", {"handler": "flows:handle_limited", "max_concurrency": 3}),
}
EXTRA_PRINCIPALS = {"cy": ["officer", "starter"], "bot": ["integration", "officer", "starter"], "dim": ["integration"]}
OVERLAP_POLICIES = ("skip", "wait", "cancel", "allow")


@pytest.fixture(scope="package")
def receiver():
    with WebhookReceiver() as receiver:
        yield receiver


@pytest.fixture(scope="package")
def mesh(new_cluster, receiver):
    with new_cluster(Path(__file__).with_name("flows.py"), workers=WORKERS, env=LONG_LEASE_ENV) as cluster:
        waiting_schedule = {"flow": "steps", "cron": "0 0 29 2 *", "input": {"steps": [{"do": "wait"}]}}
        cluster.workspace |= {
            "fairness": "tenant",
            "schedules": {overlap: waiting_schedule | {"overlap": overlap} for overlap in OVERLAP_POLICIES}
            | {"skipping": waiting_schedule | {"labels": {"hook": "skipping"}}},
            "sinks": {
                "hook": {"webhook_env": "HOOK_URL", "secret_env": "HOOK_SECRET"},
                "own": {"handler": "flows:handle_sink_event", "events": ["*"]},
            },
        }
        cluster.save_workspace()
        tokens = [
            build_token_entry(name, f"token-{name}", roles).model_dump() for name, roles in EXTRA_PRINCIPALS.items()
        ]
        cluster.env["RECIBO_API_TOKENS"] = json.dumps([*json.loads(cluster.env["RECIBO_API_TOKENS"]), *tokens])
        cluster.env |= {"HOOK_URL": receiver.url, "HOOK_SECRET": WEBHOOK_SECRET}
        cluster.start("api", "orchestrator", "ledger", "ledger", *WORKERS)
        yield cluster
