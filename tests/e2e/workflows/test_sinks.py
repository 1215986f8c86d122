from recibo_orchestrator.sinks.dispatcher import MAX_CONSECUTIVE_EVENTS
from tests.e2e.workflows.support import build_step, start_execution
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.waiting import wait_until


def test_a_webhook_receives_signed_events_in_order_and_an_error_blocks_only_that_execution(mesh, receiver, tag):
    receiver.remaining_failures[tag] = 10**6
    execution_id = start_execution(mesh, build_step("pay-ruled", tag, value=500), labels={"hook": tag})
    mesh.get_client_for("ana").reject(mesh.wait_for_questions(execution_id)[0].id)
    error = wait_until(lambda: next(sink.error for sink in mesh.client.sinks().items if sink.name == "hook"))
    assert error == "The webhook answered 500."
    start_execution(mesh, labels={"hook": f"{tag}-other"})
    wait_until(lambda: receiver.events_by_tag[f"{tag}-other"])
    assert {event["type"] for event in receiver.events_by_tag[tag]} == {"question.opened"}
    receiver.remaining_failures[tag] = 0
    wait_until(lambda: receiver.events_by_tag[tag][-1]["type"] == "execution.failed")
    assert len({event["id"] for event in receiver.events_by_tag[tag]}) == 2 < len(receiver.events_by_tag[tag])
    assert "private" not in mesh.read_service_logs()


def test_a_sink_handler_receives_every_event_in_order_despite_an_error_and_a_sigkill(mesh, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("fail"), gate := Gate())
    execution_id = start_execution(mesh, build_step("work", f"{tag}-work"), labels={"sink_tag": tag})
    gate.wait_until_reached()
    mesh.wait_for_output(execution_id)
    mesh.get_replica("orchestrator").kill()
    gate.open()
    mesh.execute_sql("update recibo.deliveries set due_at = now()")  # Expire the killed process's leases.
    mesh.get_replica("orchestrator").start()
    wait_until(lambda: mesh.target.list_handler_requests(tag)[-1].value["type"] == "execution.completed")
    event_numbers = [request.value["number"] for request in mesh.target.list_handler_requests(tag)]
    assert event_numbers[:3] == [1, 1, 1] and event_numbers == sorted(event_numbers)
    assert sorted(set(event_numbers)) == [event.number for event in mesh.client.events(execution_id, follow=False)]


def test_a_long_backlog_of_one_execution_arrives_in_order(mesh, tag):
    mesh.target.enqueue_responses(tag, gate := Gate())
    execution_id = start_execution(
        mesh, build_step("together", steps=[build_step("work", f"{tag}-work")] * 40), labels={"sink_tag": tag}
    )
    mesh.wait_for_output(execution_id)
    gate.open()
    wait_until(lambda: not mesh.execute_sql("select 1 from recibo.deliveries where execution_id = %s", execution_id))
    event_numbers = [request.value["number"] for request in mesh.target.list_handler_requests(tag)]
    assert event_numbers == sorted(event_numbers) and set(event_numbers) == set(
        range(1, len(mesh.fetch_event_types(execution_id)) + 1)
    )
    assert event_numbers[-1] > MAX_CONSECUTIVE_EVENTS
