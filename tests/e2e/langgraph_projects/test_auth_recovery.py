"""A project's user, config and graph factory under real crashes."""

import httpx
import pytest

from recibo import Client
from tests.support.cluster import SHORT_TIMEOUTS_ENV
from tests.support.fake_external_service import Gate
from tests.support.project_auth.project import start_project


@pytest.mark.slow
def test_a_factory_gets_the_same_user_after_a_crash_and_a_park(new_cluster):
    with (
        start_project(new_cluster, SHORT_TIMEOUTS_ENV) as mesh,
        Client(mesh.get_replica("api").url, "secret-alice") as alice,
    ):
        mesh.target.enqueue_responses("crash", gate := Gate())
        execution_id = alice.start("built", {"tag": "crash"}).execution_id
        gate.wait_until_reached()
        mesh.kill_and_restart("orchestrator")
        gate.open()
        (question,) = mesh.wait_for_questions(execution_id)
        mesh.wait_until_parked(execution_id)
        alice.answer(question.id, "yes")
        expected_result = {"identity": "alice", "plan": "free", "has_credential": True}
        assert mesh.wait_for_output(execution_id)["result"] == expected_result

        mesh.wait_for_status(alice.start("fails", {}).execution_id, "failed")
        logs = mesh.read_service_logs()
        assert "The server rejected ***" in logs
        assert [text for text in ("upstream-credential", "secret-alice", "failed to exit") if text in logs] == []

        mesh.get_replica("auth").kill()
        assert mesh.client.execution(execution_id).status == "completed"
        headers = {"Authorization": "Bearer secret-alice"}
        assert httpx.get(f"{mesh.get_replica('api').url}/v1/me", headers=headers).status_code == 503
