"""Executions that a release stored must load and finish in every later release. A dump is never regenerated."""

from pathlib import Path

from tests.support.effects.helpers import expect_api_error, wait_for_matching_call
from tests.support.operations.helpers import run_postgres_tool, run_recibo_json
from tests.support.waiting import wait_until

DIRECTORY = Path(__file__).parent
WORKERS = ("work", "pay", "pay-again", "pay-approved")
WAIT_KINDS_BY_TAG = {"finished": "nothing", "cancelled": "signal"} | {
    wait_kind: wait_kind for wait_kind in ("signal", "answer", "approval", "child", "doubt")
}


def start_execution(mesh, tag):
    input = {"tag": tag, "waits_for": WAIT_KINDS_BY_TAG[tag]}
    return mesh.client.start("stored", input, conversation_id=tag, labels={"tag": tag}, key=tag).execution_id


def test_stored_executions_load_and_finish_with_no_effect_repeated(new_cluster):
    dump = DIRECTORY / "v1.sql"
    with new_cluster(DIRECTORY / "flows.py", workers=WORKERS) as mesh:
        run_postgres_tool("psql", "--quiet", "--set=ON_ERROR_STOP=1", mesh.postgres_url, input=dump.read_bytes())
        run_recibo_json(mesh, "restored", "--nothing-lost")
        mesh.start()
        client, execution_ids = mesh.client, {tag: start_execution(mesh, tag) for tag in WAIT_KINDS_BY_TAG}
        assert client.executions(labels={"tag": "finished"}).items[0].execution_id == execution_ids["finished"]
        assert [call.name for call in mesh.fetch_calls(execution_ids["finished"])] == ["work", "number", "pay", "pay"]
        assert client.execution(execution_ids["doubt"]).attention.reason == "in_doubt"

        client.signal(execution_ids["signal"], "go", "signal")
        client.signal(client.executions(parent_id=execution_ids["child"]).items[0].execution_id, "go", "child")
        client.answer(mesh.wait_for_questions(execution_ids["answer"])[0].id, "answer")
        with expect_api_error(409, "already approved"):
            mesh.get_client_for("ana").approve(question := mesh.wait_for_questions(execution_ids["approval"])[0].id)
        mesh.get_client_for("bo").approve(question)
        in_doubt_call = wait_for_matching_call(mesh, execution_ids["doubt"], state="in_doubt")
        client.resolve(in_doubt_call.id, "applied", output={"tag": "doubt", "serial": 0})
        client.cancel(cancelled_id := execution_ids.pop("cancelled"))

        for tag, execution_id in execution_ids.items():
            assert mesh.wait_for_output(execution_id)["log"] == [WAIT_KINDS_BY_TAG[tag], f"tuple {tag} Decimal('1.10')"]
        wait_until(lambda: client.execution(cancelled_id).undo == "done")
        applied = {tag: [request.name for request in requests] for tag, requests in mesh.target.applied.items()}
        last_effects = {f"{tag}/last": ["pay"] for tag in (*execution_ids.keys() - {"finished"}, "child/child")}
        assert applied == last_effects | {"approval": ["pay-approved"], "cancelled/first": ["pay-again"]}
        assert mesh.target.applied["cancelled/first"][0].value == 10**30
