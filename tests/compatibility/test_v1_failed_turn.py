"""A turn that failed under the format 1 release is in the history of the conversation's next turn."""

import pytest

from tests.compatibility import v1_full
from tests.compatibility.full_dumps import V1_DUMP
from tests.support.cluster import LONG_LEASE_ENV
from tests.support.fake_external_service import build_scripted_response
from tests.support.operations.helpers import run_postgres_tool, run_recibo_json


@pytest.mark.slow
def test_the_next_turn_continues_from_the_stored_failed_turn_and_reuses_its_payment(new_cluster):
    env = LONG_LEASE_ENV | {"RECIBO_ENCRYPTION_KEYS": v1_full.ENCRYPTION_KEY}
    with new_cluster(v1_full.FLOWS, workers=v1_full.WORKERS, env=env) as mesh:
        v1_full.copy_handlers(mesh)
        run_postgres_tool(
            "psql", "--quiet", "--set=ON_ERROR_STOP=1", mesh.postgres_url, input=V1_DUMP.path.read_bytes()
        )
        run_recibo_json(mesh, "restored", "--nothing-lost")
        mesh.start("api", "orchestrator", "ledger", "pay")

        def start_turn(text):
            return mesh.get_client_for("sam").start("chat", {"messages": [text]}, conversation_id="chat").execution_id

        next_turn = start_turn("third")
        *_, question, notice, _, answer = (
            message["content"] for message in mesh.wait_for_output(next_turn)["messages"]
        )
        assert (question, answer) == ("third", "first,second,third")
        assert notice.endswith("- pay: applied.")  # No model requested it, so its payloads stay out of the history.
        assert [call.reuses for call in mesh.fetch_calls(next_turn)] == [
            call.id for call in mesh.fetch_calls(V1_DUMP.execution_ids["third"])
        ]
        assert mesh.target.list_handler_requests("chat/third") == []

        # This release stores the next failed turn, and its payment, encrypted.
        mesh.target.enqueue_responses("chat/fourth/node", build_scripted_response("fail"))
        mesh.wait_for_status(start_turn("fourth"), "failed")
        assert mesh.wait_for_output(start_turn("fourth"))["messages"][-3]["content"] == notice
        assert len(mesh.target.list_handler_requests("chat/fourth")) == 1
