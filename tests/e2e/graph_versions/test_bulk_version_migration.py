"""A deploy with many waiting executions, using an operator's CLI commands. `pytest -s` prints their durations."""

import json
import time
from contextlib import contextmanager

import pytest

from tests.e2e.graph_versions.support import RELEASES_PATH, run_doctor
from tests.support.cli.subprocess_cli import create_cluster_cli
from tests.support.cluster import CORE_SERVICES
from tests.support.waiting import wait_until

PARKED_COUNT_SQL = "select count(*) from recibo.executions where status = 'running' and owner is null and not runnable"
UNFINISHED_COUNT_SQL = "select count(*) from recibo.executions where ended_at is null"


@contextmanager
def print_duration(description):
    started_at = time.monotonic()
    yield
    print(f"{description}: {time.monotonic() - started_at:.1f} s")


def fetch_count(cluster, query):
    time.sleep(0.1)  # Limits the polling rate, because the query scans every execution.
    return cluster.execute_sql(query)[0][0]


@pytest.mark.parametrize("total_count", [30, pytest.param(1200, marks=[pytest.mark.slow, pytest.mark.timeout(600)])])
def test_doctor_predicts_a_bulk_move_and_each_moved_approval_applies_its_effect_once(new_cluster, total_count):
    unmovable_count, movable_count = total_count // 10, total_count - total_count // 10
    with new_cluster(RELEASES_PATH, workers=("pay-approved",)) as cluster:
        flows = cluster.workspace["flows"] = {
            flow: cluster.workspace["flows"][flow] for flow in ("approved", "renamed")
        }
        cluster.save_workspace()
        cluster.start(*CORE_SERVICES, "pay-approved")
        recibo = create_cluster_cli(cluster)
        for flow, execution_count in (("approved", movable_count), ("renamed", unmovable_count)):
            lines = "\n".join(json.dumps({"tag": f"{flow}/{index}"}) for index in range(execution_count))
            recibo("run", flow, "--each", "-", "--batch", "old", "--no-wait", stdin=lines)
        wait_until(lambda: fetch_count(cluster, PARKED_COUNT_SQL) == total_count, 300)

        for entry in flows.values():
            entry["version"] = "2"
        cluster.save_workspace()
        with print_duration("doctor"):
            findings = run_doctor(cluster, "new")
        assert [len(finding["executions"]) for finding in findings] == [movable_count, unmovable_count]
        assert findings[0]["detail"].endswith(f"could move {movable_count:,}.")

        cluster.get_replica("orchestrator").stop()
        cluster.start("orchestrator", env={"RELEASE": "new"})
        with print_duration("move"):
            move_results = recibo.run_json("move", "--label", "batch=old", "--version", "1", code=1)["items"]
        assert len(move_results) == total_count
        assert {item["execution_id"] for item in move_results if item["refused"]} == set(findings[1]["executions"])
        assert f"Cancelled {unmovable_count:,} executions." in recibo("cancel", "--status", "needs_attention").stdout

        while questions := cluster.client.questions(limit=1000).items:
            for question in questions:
                cluster.get_client_for("ana").approve(question.id)
        wait_until(lambda: fetch_count(cluster, UNFINISHED_COUNT_SQL) == 0, 300)
        outputs = cluster.execute_sql("select output from recibo.executions where status = 'completed'")
        assert [json.loads(output)["log"] for (output,) in outputs] == [["paid", "new"]] * movable_count
        assert [len(cluster.target.list_handler_requests(f"approved/{index}")) for index in range(movable_count)] == [
            1
        ] * movable_count
