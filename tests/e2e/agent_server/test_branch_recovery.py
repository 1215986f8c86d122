"""A branch that loses its orchestrator to SIGKILL neither repeats an effect, nor hides one, nor skips an approval."""

import pytest

from recibo_orchestrator.conversations.effect_notices import NOTICE
from tests.support.agent_server.chats import STATE_FLOWS, Chat, get_reply
from tests.support.agent_server.fixtures import connect, mesh
from tests.support.fake_external_service import Gate

__all__ = ["connect", "mesh"]

FLOWS = STATE_FLOWS
WORKERS = ("pay", "pay-approved")
ENV = {"RECIBO_LEASE": "3"}
MESSAGE = "fetch:{tag}-node pay:{tag}"


def block_node(chat):
    chat.mesh.target.enqueue_responses(f"{chat.tag}-node", gate := Gate())
    return gate


@pytest.mark.slow
def test_a_branch_survives_a_crash_of_its_orchestrator(mesh, connect):
    regenerated, edited, updated, rolled_back = chats = [Chat(mesh, connect("olga")) for _ in range(4)]
    before_call = regenerated.find_checkpoint_before(regenerated.run(MESSAGE)["messages"][1])
    before_request = edited.find_checkpoint_before(edited.run(MESSAGE)["messages"][0])
    updated.update(
        None, checkpoint=updated.find_checkpoint_before(updated.run(MESSAGE)["messages"][1]), as_node="__start__"
    )
    rolled_back.start("pay:{tag} wait:x")
    rolled_back.wait_for_signal_wait()

    gates = list(map(block_node, chats))
    run_ids = [
        regenerated.sdk.runs.create(regenerated.id, regenerated.flow, checkpoint=before_call)["run_id"],
        edited.start(MESSAGE + " wire:{tag}-approved", checkpoint=before_request),
        updated.sdk.runs.create(updated.id, updated.flow)["run_id"],
        rolled_back.start(MESSAGE, multitask_strategy="rollback"),
    ]
    for gate in gates:
        gate.wait_until_reached()
    mesh.kill_and_restart("orchestrator")
    for gate in gates:
        gate.open()
    outputs = [chat.sdk.runs.join(chat.id, run_id) for chat, run_id in zip(chats, run_ids, strict=True)]

    assert "__interrupt__" in outputs[1] and edited.count_payments("-approved") == 0
    outputs[1] = edited.decide()
    assert [get_reply(output).count(NOTICE) for output in outputs] == [1] * 4
    assert [chat.count_payments() for chat in chats] + [edited.count_payments("-approved")] == [1] * 5
