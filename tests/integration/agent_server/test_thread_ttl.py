"""The time to live of threads. A test moves a thread's past with SQL, and runs the ledger's jobs itself."""

import asyncio
import json
from pathlib import Path

from langgraph_sdk.errors import NotFoundError

from recibo_contracts.config.workspace import Workspace
from recibo_ledger.maintenance.cleanup import CleanupJobs
from recibo_platform.config.project_storage import read_project_storage
from recibo_platform.config.settings import Settings
from recibo_platform.database.connection import open_pool
from tests.support.waiting import wait_until

FLOWS = Path(__file__).with_name("ttl_flows.py")
WORKERS = ("pay",)


def create_thread(mesh, sdk, flow="echo", **options):
    thread_id = sdk.threads.create(**options)["thread_id"]
    if flow:
        sdk.runs.wait(thread_id, flow, input={"tag": thread_id})
        unfinalized = "select 1 from recibo.executions where needs_finalization or ended_at is null"
        wait_until(lambda: not mesh.execute_sql(unfinalized))
    return thread_id


def advance_time(mesh, thread_id, minutes):
    for table, column in (("threads", "updated_at"), ("executions", "ended_at"), ("thread_ttls", "check_at")):
        statement = f"update recibo.{table} set {column} = {column} - %s * interval '1 minute'"
        mesh.execute_sql(f"{statement} where conversation_id = %s", minutes, thread_id)


def run_cleanup(mesh, tmp_path, retention=None, ttl=None):
    (tmp_path / "langgraph.json").write_text(json.dumps({"checkpointer": {"ttl": ttl}}))
    settings = read_project_storage(tmp_path / "recibo.yaml").checkpointer.ttl

    async def run_jobs():
        async with open_pool(Settings(postgres_url=mesh.postgres_url)) as database:
            jobs = CleanupJobs(database, Workspace(name="test", retention=retention), settings)
            await jobs.expire_threads()
            await jobs.apply_retention()

    asyncio.run(run_jobs())


def get_status(mesh, sdk, thread_id):
    try:
        sdk.threads.get(thread_id)
    except NotFoundError:
        rows = mesh.execute_sql("select 1 from recibo.executions where conversation_id = %s", thread_id)
        return "hidden" if rows else "removed"
    return "present"


def test_a_thread_expires_its_ttl_after_its_last_activity(mesh, sdk, tmp_path):
    idle, empty, active, extended = (create_thread(mesh, sdk, flow, ttl=10) for flow in ("echo", None, "echo", "echo"))
    kept = create_thread(mesh, sdk, ttl={"ttl": 10, "strategy": "keep_latest"})
    sdk.threads.update(extended, metadata={}, ttl=60)
    assert sdk.threads.get(extended, include=["ttl"])["ttl"] == {"ttl_minutes": 60, "strategy": "delete"}
    for thread_id in (thread_ids := (idle, empty, active, extended, kept)):
        advance_time(mesh, thread_id, 11)
    sdk.runs.wait(active, "echo", input={})
    run_cleanup(mesh, tmp_path)
    assert [get_status(mesh, sdk, id) for id in thread_ids] == ["removed", "removed", "present", "present", "present"]
    assert not mesh.execute_sql("select 1 from checkpoints where thread_id = %s", idle)


def test_an_expired_thread_keeps_its_executions_for_an_effect_a_hold_or_retention(mesh, sdk, tmp_path):
    paid, held = create_thread(mesh, sdk, "pays", ttl=10), create_thread(mesh, sdk, ttl=10)
    (execution,) = mesh.client.executions(conversation_id=held).items
    mesh.client.place_hold("case", execution_id=execution.execution_id)
    for thread_id in (paid, held):
        advance_time(mesh, thread_id, 11)
    run_cleanup(mesh, tmp_path)
    assert get_status(mesh, sdk, paid) == get_status(mesh, sdk, held) == "hidden"
    mesh.client.release_hold("case")
    advance_time(mesh, held, 61)
    run_cleanup(mesh, tmp_path)
    assert get_status(mesh, sdk, held) == "removed"

    advance_time(mesh, retained := create_thread(mesh, sdk, ttl=10), 11)
    run_cleanup(mesh, tmp_path, retention="90d")
    assert get_status(mesh, sdk, retained) == "hidden"


def test_the_default_ttl_skips_a_thread_with_its_own_and_yields_to_retention(mesh, sdk, tmp_path):
    thread_ids = create_thread(mesh, sdk), create_thread(mesh, sdk, None), create_thread(mesh, sdk, ttl=60)
    for options, expected in [
        ({"ttl": {"default_ttl": 1e-6}, "retention": "90d"}, ["present", "present", "present"]),
        ({"ttl": {"default_ttl": 1e-6, "strategy": "keep_latest"}}, ["present", "present", "present"]),
        ({"ttl": {"default_ttl": 1e-6}}, ["removed", "removed", "present"]),
    ]:
        run_cleanup(mesh, tmp_path, **options)
        assert [get_status(mesh, sdk, id) for id in thread_ids] == expected


def test_the_default_ttl_removes_only_threads_without_effects(mesh, sdk, tmp_path, tag):
    mesh.client.run("echo", {}, conversation_id=tag)
    stateless_run = sdk.runs.create(None, "echo", input={})
    sdk.runs.join(stateless_run["thread_id"], stateless_run["run_id"])
    thread_ids = [
        create_thread(mesh, sdk, "pays"),
        create_thread(mesh, sdk, "delegates", thread_id=f"pays-{tag}"),
        create_thread(mesh, sdk, "delegates"),
    ]
    for _ in range(2):  # A child is removed in the pass after its parent.
        run_cleanup(mesh, tmp_path, ttl={"default_ttl": 1e-6})

    assert [get_status(mesh, sdk, id) for id in (*thread_ids, tag)] == ["hidden", "hidden", "removed", "present"]
    assert mesh.execute_sql("select flow from recibo.executions where parent is not null") == [("pays",)]
    assert not mesh.execute_sql("select 1 from recibo.executions where id = %s", stateless_run["execution_id"])
