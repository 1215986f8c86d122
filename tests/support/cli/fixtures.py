import json
from pathlib import Path

import pytest

from tests.support.cluster import LONG_LEASE_ENV, build_worker_entry

WORKERS = {
    "pay": build_worker_entry("pay"),
    "refund": ("effects", {"handler": "flows:handle_refund"}),
    "release": ("effects", {"handler": "flows:handle_release"}),
}


@pytest.fixture(scope="module")
def cluster(new_cluster):
    with new_cluster(Path(__file__).with_name("business_flows.py"), workers=WORKERS, env=LONG_LEASE_ENV) as cluster:
        cluster.workspace["schedules"] = {"leap": {"flow": "echo", "cron": "0 0 29 2 *", "timezone": "Europe/Lisbon"}}
        cluster.save_workspace()
        cluster.start()
        yield cluster


def start_labelled_executions(cluster, flow, tag, count=1, /, **input):
    return [cluster.client.start(flow, input, labels={"tag": tag}).execution_id for _ in range(count)]


def write_json_lines(path, values):
    path.write_text("".join(json.dumps(value) + "\n" for value in values))
    return str(path)
