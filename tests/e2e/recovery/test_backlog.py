import time

from recibo_ledger.dispatch import outbox_relay
from tests.e2e.recovery.support import FLOWS
from tests.support.cluster import CORE_SERVICES
from tests.support.raw_nats_client import RawNatsClient
from tests.support.waiting import wait_until

EXECUTION_COUNT, CALLS_PER_EXECUTION = 10, 500


def test_a_backlog_is_not_republished_and_each_call_runs_once(new_cluster, tag):
    # The lease is long because the burst can delay a heartbeat, which this test does not cover.
    with new_cluster(FLOWS, env={"RECIBO_LEASE": "60"}) as mesh, RawNatsClient(mesh.nats_url) as nats_client:
        # Half of the calls fit in the JetStream queue. The others wait in the admission queue.
        mesh.workspace["specialists"]["work"]["concurrency"] = EXECUTION_COUNT * CALLS_PER_EXECUTION // 2
        mesh.save_workspace()
        mesh.start(*CORE_SERVICES, "ledger")
        execution_ids = []
        for number in range(EXECUTION_COUNT):
            execution_ids.append(mesh.start_flow("fan-out", tag=f"{tag}/{number}", count=CALLS_PER_EXECUTION))
            # While the queue is empty, the relay correctly treats calls that a busy orchestrator has not
            # published yet as lost, and would republish them.
            wait_until(lambda: nats_client.fetch_stream_info(mesh)["state"]["messages"])
        wait_until(lambda: mesh.client.capabilities().items[0].queued == EXECUTION_COUNT * CALLS_PER_EXECUTION)
        # Wait longer than the relay does before it treats a message as lost.
        time.sleep(outbox_relay.MAX_PUBLISH_DELAY_SECONDS + outbox_relay.RECHECK_DELAY_SECONDS + 1)
        assert nats_client.fetch_stream_info(mesh)["state"]["messages"] == EXECUTION_COUNT * CALLS_PER_EXECUTION // 2

        mesh.workspace["specialists"]["work"]["concurrency"] = 64
        mesh.save_workspace()
        mesh.start("work")
        assert {mesh.wait_for_output(execution_id)["result"] for execution_id in execution_ids} == {
            sum(range(CALLS_PER_EXECUTION))
        }
        tags = [f"{tag}/{number}/{call}" for number in range(EXECUTION_COUNT) for call in range(CALLS_PER_EXECUTION)]
        assert {len(mesh.target.list_handler_requests(call_tag)) for call_tag in tags} == {1}
        assert nats_client.fetch_stream_info(mesh)["state"]["last_seq"] == EXECUTION_COUNT * CALLS_PER_EXECUTION
