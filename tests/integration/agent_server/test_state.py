"""A thread's state, history, updates, branches and breakpoints. Effects are never repeated, hidden or unapproved."""

import contextlib
import importlib
import sys

import httpx
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel.remote import RemoteGraph

from recibo_orchestrator.conversations.effect_notices import NOTICE
from tests.support.agent_server.chats import STATE_FLOWS, Chat, get_reply
from tests.support.fake_external_service import build_scripted_response
from tests.support.waiting import wait_until

FLOWS = STATE_FLOWS
WORKERS = ("pay", "pay-again", "pay-approved")
APPROVAL = {"decisions": [{"type": "approve"}]}
EXTRA_ROLES_BY_PRINCIPAL = {
    "rita": ["starter", "thread-responder:agent", "thread-responder:paused-agent"],
    "eddie": ["starter", "thread-editor"],
}


@pytest.fixture(scope="module")
def sdk(connect):
    """An operator, who can't approve."""
    return connect("olga")


@pytest.fixture
def chat(mesh, sdk):
    return Chat(mesh, sdk)


@pytest.fixture
def load_local_graph(monkeypatch):
    """A function that returns a flow's graph for LangGraph itself to run."""
    monkeypatch.setitem(sys.modules, "kit", importlib.import_module("tests.support.kit"))
    module = importlib.import_module("tests.support.agent_server.state_flows")
    return lambda name: getattr(module, name).compile(checkpointer=InMemorySaver())


@contextlib.contextmanager
def expect_status(status_code, text=""):
    with pytest.raises(httpx.HTTPStatusError) as error:
        yield
    assert error.value.response.status_code == status_code and text in error.value.response.text


def summarize_history(graph, config):
    return [
        (
            {name: value for name, value in state.values.items() if value},
            state.next,
            state.metadata["source"],
            state.metadata["step"],
            [(task.name, task.result, task.state is not None) for task in state.tasks],
        )
        for state in graph.get_state_history(config, limit=100)
    ]


def list_removals(messages):
    return {"messages": [{"type": "remove", "id": message["id"], "content": ""} for message in messages]}


def is_reported(chat, values):
    return f'\n- pay {{"tag":"{chat.tag}"' in get_reply(values).partition(NOTICE)[2]


# State and history


def test_the_history_equals_langgraphs_own(mesh, sdk, load_local_graph):
    chat = Chat(mesh, sdk, "fan-out")
    config = {"configurable": {"thread_id": chat.id}}
    local, remote = load_local_graph("fan_out"), RemoteGraph("fan-out", sync_client=sdk)
    for graph in (local, remote):
        graph.invoke({"log": ["in"]}, config)

    # A task has a result only if the API derives the id that LangGraph gave it.
    assert summarize_history(remote, config) == summarize_history(local, config)
    assert remote.get_state(config).values == local.get_state(config).values


def test_updates_and_branches_equal_langgraphs_own(mesh, sdk, load_local_graph):
    config, results = {"configurable": {"thread_id": Chat(mesh, sdk, "sequence").id}}, []
    for graph in (load_local_graph("sequence"), RemoteGraph("sequence", sync_client=sdk)):
        graph.invoke({"log": ["in"]}, config, interrupt_before=["b"])
        states = [graph.get_state(config)]
        graph.update_state(config, {"log": ["edit"]})
        states.append(graph.get_state(config))
        graph.invoke(None, config, interrupt_after=["b"])
        states.append(graph.get_state(config))
        graph.invoke(None, config)
        states.append(graph.get_state(config))
        graph.invoke(None, graph.update_state(states[0].config, {"log": ["skip"]}, as_node="b"))
        states += [graph.get_state(config), graph.get_state(states[0].config)]
        results.append([(state.values, state.next) for state in states])

    assert results[0] == results[1]


def test_history_is_paged_filtered_and_selected(mesh, sdk):
    chat = Chat(mesh, sdk, "sequence")
    assert (chat.get_state()["values"], chat.get_history()) == ({}, [])
    chat.run(input={})
    history = chat.get_history()

    assert [state["parent_checkpoint"] for state in history] == [*(state["checkpoint"] for state in history[1:]), None]
    assert chat.get_history(limit=2, before=history[1]["checkpoint"]) == history[2:4]
    assert chat.get_history(metadata={"source": "input"}) == history[-1:]
    assert chat.get_history(limit=1, select=["next"]) == [{"next": []}]
    assert chat.get_state(checkpoint_id=history[2]["checkpoint"]["checkpoint_id"]) == history[2]
    with expect_status(404):
        chat.get_state(checkpoint_id="unknown")
    with expect_status(404):
        chat.run(checkpoint_id="unknown")


def test_a_subgraphs_state_has_its_interrupt(mesh, sdk):
    chat = Chat(mesh, sdk, "nested-question")
    (interrupt,) = chat.run(input={})["__interrupt__"]
    state = chat.get_state(subgraphs=True)
    inner = state["tasks"][0]["state"]

    assert (state["next"], state["interrupts"]) == (["inner"], [interrupt])
    assert (inner["values"], inner["next"], inner["interrupts"]) == ({"log": ["a", "x"]}, ["ask"], [interrupt])
    assert chat.get_state(checkpoint=chat.get_state()["tasks"][0]["checkpoint"])["values"] == inner["values"]


def test_another_starter_cannot_read_a_state(mesh, sdk, connect):
    chat = Chat(mesh, sdk).use_client(connect("sam"))
    for request in (chat.get_state, chat.get_history, lambda: chat.sdk.threads.copy(chat.id)):
        with expect_status(404):
            request()


def test_a_thread_does_not_show_the_checkpoints_of_another_conversations_subgraph(mesh, sdk, connect, tag):
    same_id_chat = Chat(mesh, connect("sam"), thread_id=connect("sam").threads.create(thread_id=tag)["thread_id"])
    Chat(mesh, sdk, "shared-memory").run(input={"log": [tag]})
    locations = mesh.execute_sql("select checkpoint_ns, checkpoint_id from checkpoints where thread_id = %s", tag)

    assert locations
    for namespace, checkpoint_id in locations:
        assert same_id_chat.get_history(checkpoint={"checkpoint_ns": namespace}) == []
        with expect_status(404):
            same_id_chat.get_state(checkpoint={"checkpoint_ns": namespace, "checkpoint_id": checkpoint_id})


def test_a_thread_stream_does_not_follow_another_thread_with_the_same_id(mesh, sdk, connect, tag):
    connect("sam").threads.create(thread_id=tag)
    url = f"{mesh.get_replica('api').url}/threads/{tag}/stream"
    with httpx.stream("GET", url, headers={"X-Api-Key": "token-sam"}, timeout=60) as response:
        connect("sam").threads.delete(tag)
        sdk.runs.wait(tag, "sequence", input={"log": ["private"]}, if_not_exists="create")
        assert next((line for line in response.iter_lines() if line.startswith("event:")), None) is None


def test_erasure_finds_a_thread_by_the_labels_in_its_metadata(connect, tag):
    sdk, metadata = connect("root"), {"recibo_labels": {"customer": tag}}
    thread_ids = [sdk.threads.create(metadata=metadata)["thread_id"] for _ in range(2)]
    sdk.runs.wait(thread_ids[0], "sequence", input={})

    def erase_threads():
        sdk.http.post("/v1/bulk/erase", json={"labels": {"customer": tag}})
        return not sdk.threads.search(ids=thread_ids)

    wait_until(erase_threads)  # An execution is erased only after its finalization.
    with expect_status(422, "recibo_labels"):
        sdk.runs.create(None, "sequence", input={}, metadata={"recibo_labels": {"recibo.user": "sam"}})


# Editing a message and regenerating


@pytest.mark.parametrize("flow", ["agent", "delta-agent"])
def test_regenerating_and_editing_reuse_a_payment_and_report_it(mesh, sdk, flow):
    chat = Chat(mesh, sdk, flow)
    request, tool_call, *_ = chat.run("pay:{tag}")["messages"]
    before_request, before_call = map(chat.find_checkpoint_before, (request, tool_call))

    outputs = [chat.run(checkpoint=before_call), chat.run(checkpoint=before_call)]
    outputs.append(chat.run("Please pay:{tag}", checkpoint=before_request))
    outputs.append(chat.run("Never mind", checkpoint=before_request))

    assert [is_reported(chat, output) for output in outputs] == [True] * 4
    assert chat.count_payments() == 1
    assert chat.list_messages() == outputs[-1]["messages"]
    parents = [state["parent_checkpoint"] for state in chat.get_history()]
    assert (parents.count(before_call), parents.count(before_request)) == (3, 3)


def test_a_message_that_is_edited_by_its_id_follows_the_notice(chat):
    request, tool_call, *_ = chat.run("pay:{tag}")["messages"]
    edit = {"messages": [request | {"content": "Never mind"}]}

    output = chat.sdk.runs.wait(chat.id, chat.flow, input=edit, checkpoint=chat.find_checkpoint_before(tool_call))

    notice, edited_request, _ = output["messages"]
    assert notice["content"].startswith(NOTICE) and edited_request["content"] == "Never mind"


def test_a_branch_from_a_pending_tool_call_reuses_its_payment(chat):
    before_result = chat.find_checkpoint_before(chat.run("pay:{tag}")["messages"][2])

    assert is_reported(chat, chat.run(checkpoint=before_result))
    assert "Not run" not in get_reply(chat.run("Hello", checkpoint=before_result))
    assert chat.count_payments() == 1


def test_a_branch_does_not_claim_that_a_tool_which_paid_was_not_run(chat):
    before_result = chat.find_checkpoint_before(chat.run("unique:{tag}")["messages"][2])

    result = chat.run("Hello", checkpoint=before_result)["messages"][2]

    assert result["type"] == "tool" and "pay" in result["content"] and "applied." in result["content"]


def test_returning_to_a_branch_reports_only_the_payments_of_other_branches(chat):
    request = chat.run("pay:{tag}-first")["messages"][0]
    first_branch = chat.get_state()["checkpoint"]
    chat.run("pay:{tag}", checkpoint=chat.find_checkpoint_before(request))

    output = chat.run("pay:{tag}", checkpoint=first_branch)

    assert is_reported(chat, output) and f'- pay {{"tag":"{chat.tag}-first"' not in get_reply(output)
    assert (chat.count_payments("-first"), chat.count_payments()) == (1, 1)
    chat.run("pay:{tag}")  # As after any completed turn, this is a new request.
    assert chat.count_payments() == 2


def test_a_regenerated_payment_with_another_input_stops_for_an_operator(mesh, chat):
    before_call = chat.find_checkpoint_before(chat.run("unique:{tag}")["messages"][1])
    chat.sdk.runs.create(chat.id, chat.flow, checkpoint=before_call)

    execution = mesh.wait_for_status(chat.get_latest_execution_id(), "needs_attention")

    assert (execution.attention.reason, chat.count_payments()) == ("forked", 1)
    assert mesh.client.get_diagnostics(execution.execution_id).blocked_request.name == "pay"


def test_a_branch_needs_its_own_approval_unless_it_reuses_the_payment(chat):
    chat.run("wire:{tag}")
    request, _, result, _ = chat.decide("reject")["messages"]
    before_result = chat.find_checkpoint_before(result)

    assert "__interrupt__" in chat.run(checkpoint=before_result) and chat.count_payments() == 0
    chat.decide()
    assert "__interrupt__" not in chat.run(checkpoint=before_result)
    assert "__interrupt__" in chat.run("wire:{tag}-more", checkpoint=chat.find_checkpoint_before(request))
    assert (chat.count_payments(), chat.count_payments("-more")) == (1, 0)


def test_a_requester_cannot_approve_a_branch_that_another_person_starts(mesh, sdk, connect):
    chat = Chat(mesh, connect("root"))
    chat.run("wire:{tag}")
    chat.use_client(sdk).run(checkpoint=chat.get_state()["parent_checkpoint"])

    with expect_status(403, "others must approve"):
        chat.decide()


def test_a_branch_keeps_its_reuse_and_its_notice_across_a_park(chat):
    request = chat.run("pay:{tag}")["messages"][0]
    chat.run("confirm:x pay:{tag}", checkpoint=chat.find_checkpoint_before(request))
    chat.mesh.wait_until_parked(chat.get_latest_execution_id())

    assert is_reported(chat, chat.run(command={"resume": "yes"})) and chat.count_payments() == 1


def test_a_branch_reuses_the_payment_of_a_child_flow(chat):
    request, tool_call, *_ = chat.run("child:{tag}")["messages"]
    before_request, before_call = map(chat.find_checkpoint_before, (request, tool_call))

    assert is_reported(chat, chat.run(checkpoint=before_call))
    assert is_reported(chat, chat.run("pay:{tag}", checkpoint=before_request))
    assert chat.count_payments() == 1


def test_a_v1_turn_after_an_update_of_an_earlier_checkpoint_reuses_its_payment(mesh, chat):
    chat.run("Hello")
    before_payment = chat.get_state()["checkpoint"]
    chat.run("pay:{tag}")
    chat.update(None, checkpoint=before_payment)

    output = mesh.client.run("agent", chat.build_input("pay:{tag}"), conversation_id=chat.id)

    assert is_reported(chat, output) and chat.count_payments() == 1


def test_a_branch_restores_a_persistent_subgraph(mesh, sdk):
    chat = Chat(mesh, sdk, "persistent-subgraph")
    chat.run(input={})
    after_first_turn = chat.get_state()["checkpoint"]
    assert chat.run(input={})["count"] == 2
    assert chat.run(checkpoint=chat.get_history()[1]["checkpoint"])["count"] == 2
    assert chat.run(input={}, checkpoint=after_first_turn)["count"] == 2


# Cancellation


@pytest.mark.parametrize("uses_strategy", [False, True], ids=["cancel", "strategy"])
@pytest.mark.parametrize("action", ["interrupt", "rollback"])
def test_a_stopped_run_keeps_its_payment_visible(chat, action, uses_strategy):
    chat.run("Hello")
    run_id = chat.start("Stopped pay:{tag} wait:x")
    chat.wait_for_signal_wait()
    if not uses_strategy:
        chat.sdk.runs.cancel(chat.id, run_id, wait=True, action=action)
        assert len(chat.list_messages()) == (2 if action == "rollback" else 6)

    output = chat.run("pay:{tag}", multitask_strategy=action if uses_strategy else "reject")

    assert ("Stopped" in get_reply(output), is_reported(chat, output)) == (action == "interrupt", action == "rollback")
    assert chat.count_payments() == 1
    assert ("Stopped" in str(chat.get_history())) == (action == "interrupt")


@pytest.mark.parametrize("action", ["interrupt", "rollback"])
def test_a_stopped_run_withdraws_its_approval(mesh, chat, action):
    run_id = chat.start("wire:{tag}")
    (question,) = mesh.wait_for_questions(chat.get_latest_execution_id())
    chat.sdk.runs.cancel(chat.id, run_id, wait=True, action=action)
    wait_until(lambda: mesh.client.call(question.id).state == "cancelled")

    assert "__interrupt__" in (chat.run() if action == "interrupt" else chat.run("wire:{tag}"))
    assert chat.count_payments() == 0


def test_a_failed_run_has_its_error_and_is_continued(mesh, chat):
    mesh.target.enqueue_responses(f"{chat.tag}-node", build_scripted_response("fail", message="Unavailable"))
    chat.run("pay:{tag} fetch:{tag}-node", raise_error=False)
    assert "Unavailable" in chat.get_state()["tasks"][0]["error"]

    assert len(chat.run()["messages"]) == 6 and chat.count_payments() == 1


def test_a_run_without_an_input_continues_a_cancelled_run(mesh, chat):
    run_id = chat.start("pay:{tag} wait:x")
    chat.wait_for_signal_wait()
    chat.sdk.runs.cancel(chat.id, run_id, wait=True)
    assert chat.get_state()["next"] == ["tools"]

    run_id = chat.sdk.runs.create(chat.id, chat.flow)["run_id"]
    mesh.client.signal(chat.get_latest_execution_id(), "go", "resumed")
    output = chat.sdk.runs.join(chat.id, run_id)

    assert [message["type"] for message in output["messages"]] == ["human", "ai", "tool", "ai", "tool", "ai"]
    assert chat.count_payments() == 1


# Updates and commands


@pytest.mark.parametrize("flow", ["agent", "delta-agent"])
@pytest.mark.parametrize("uses_command", [False, True], ids=["update_state", "command"])
def test_an_update_cannot_remove_a_payment_from_the_history(mesh, sdk, flow, uses_command):
    chat = Chat(mesh, sdk, flow)
    removals = list_removals(chat.run("pay:{tag}")["messages"][1:])
    if uses_command:
        chat.run(command={"update": removals})
    else:
        chat.update(removals)

    assert is_reported(chat, chat.run("Hello"))
    assert chat.count_payments() == 1


def test_a_fork_with_changed_state_reports_a_payment_that_it_removes(mesh, chat):
    messages = chat.run("pay:{tag}")["messages"]
    source_id = chat.get_latest_execution_id()
    query = "select not needs_finalization from recibo.executions where id = %s"
    wait_until(lambda: mesh.execute_sql(query, source_id)[0][0])
    checkpoint_id = chat.find_checkpoint_before(messages[-1])["checkpoint_id"]

    fork = mesh.client.fork(source_id, checkpoint_id, state=list_removals(messages[1:-1]))

    output = mesh.wait_for_output(fork.execution_id)
    assert (is_reported(chat, output), chat.count_payments()) == (True, 1)


def test_an_update_of_an_earlier_checkpoint_does_not_repeat_a_payment(chat):
    before_call = chat.find_checkpoint_before(chat.run("pay:{tag}")["messages"][1])
    checkpoint = chat.update(None, checkpoint=before_call, as_node="__start__")

    assert chat.get_state()["checkpoint"] == checkpoint
    assert is_reported(chat, chat.run()) and chat.count_payments() == 1


def test_an_update_replaces_a_pending_approval_with_one_for_the_new_input(mesh, chat):
    tool_call = chat.run("pay:{tag} wire:{tag}-old")["messages"][-1]
    (old_question,) = mesh.wait_for_questions(chat.get_latest_execution_id())
    tool_call["tool_calls"][0]["args"]["tag"] = f"{chat.tag}-new"

    chat.update({"messages": [tool_call]}, as_node="model")
    (interrupt,) = chat.run(command={"resume": APPROVAL})["__interrupt__"]

    assert interrupt["value"]["action_requests"][0]["args"]["tag"] == f"{chat.tag}-new"
    assert (mesh.client.call(old_question.id).state, chat.count_payments("-new")) == ("cancelled", 0)
    assert NOTICE not in get_reply(chat.decide())
    assert [chat.count_payments(suffix) for suffix in ("", "-old", "-new")] == [1, 0, 1]


def test_a_rejected_update_keeps_the_pending_approval(chat):
    interrupts = chat.run("wire:{tag}")["__interrupt__"]

    with expect_status(422, "was not applied"):
        chat.update({"messages": [7]}, as_node="model")

    assert (chat.get_state()["interrupts"], chat.sdk.threads.get(chat.id)["status"]) == (interrupts, "interrupted")
    chat.decide()
    assert chat.count_payments() == 1
    assert chat.tag in get_reply(chat.run("Hello"))


def test_an_update_of_an_interrupted_thread_uses_the_graph_of_the_factory(mesh, connect):
    chat = Chat(mesh, connect("root"), "routed")
    chat.run(input={}, context={"last_node": "c"}, interrupt_before=["c"])
    with expect_status(422, "was not applied"):
        chat.update({"log": 7}, as_node="a")
    chat.update({"log": ["edit"]}, as_node="a")
    assert chat.get_state()["next"] == ["c"]


@pytest.mark.parametrize("is_next_turn", [False, True])
def test_a_retried_approval_without_an_id_does_not_approve_the_next_payment(chat, connect, is_next_turn):
    approver = chat.use_client(connect("root"))
    chat.run("wire:{tag}-first" if is_next_turn else "wire:{tag}-first wire:{tag}-second")
    approver.run(command={"resume": APPROVAL})
    if is_next_turn:
        chat.run("wire:{tag}-second")

    with expect_status(409, "INTERRUPT_ID"):
        approver.run(command={"resume": APPROVAL})
    assert [chat.count_payments(suffix) for suffix in ("-first", "-second")] == [1, 0]

    chat.decide()
    assert chat.count_payments("-second") == 1


@pytest.mark.parametrize("first_outcome", ["approved in /v1", "replaced", "thread deleted"])
def test_a_vote_from_an_outdated_page_does_not_decide_another_payment(mesh, chat, connect, first_outcome):
    chat.run("wire:{tag}-first")
    if first_outcome == "approved in /v1":
        (question,) = mesh.wait_for_questions(execution_id := chat.get_latest_execution_id())
        mesh.get_client_for("ana").approve(question.id)
        mesh.wait_for_output(execution_id)
    elif first_outcome == "thread deleted":
        chat.sdk.threads.delete(chat.id)
        chat.sdk.threads.create(thread_id=chat.id)
    interrupts = chat.run("wire:{tag}-second")["__interrupt__"]

    approver = chat.use_client(connect("root"))
    for decision in ("approve", "reject"):
        with expect_status(409, "INTERRUPT_ID"):
            approver.run(command={"resume": {"decisions": [{"type": decision}]}})
    assert (chat.get_state()["interrupts"], chat.count_payments("-second")) == (interrupts, 0)

    approver.run(command={"resume": APPROVAL}, checkpoint=chat.get_state()["checkpoint"])
    assert chat.count_payments("-second") == 1


def test_consecutive_approvals_without_an_id_are_accepted_with_the_current_checkpoint(chat, connect):
    chat.run("wire:{tag}-first wire:{tag}-second")
    approver = chat.use_client(connect("root"))
    for _ in range(2):
        checkpoint = chat.get_state()["checkpoint"]
        approver.run(command={"resume": APPROVAL}, checkpoint=checkpoint)
    assert [chat.count_payments(suffix) for suffix in ("-first", "-second")] == [1, 1]


def test_a_retried_approval_with_an_outdated_checkpoint_does_not_approve_the_next_payment(chat, connect):
    chat.run("wire:{tag}-first wire:{tag}-second")
    approver, checkpoint = chat.use_client(connect("root")), chat.get_state()["checkpoint"]
    for _ in range(2):
        approver.run(command={"resume": APPROVAL}, checkpoint=checkpoint)
    assert [chat.count_payments(suffix) for suffix in ("-first", "-second")] == [1, 0]


def test_resume_answers_an_interrupt_after_an_update(mesh, sdk):
    chat = Chat(mesh, sdk, "reviewed-agent")
    tool_call = chat.run("pay:{tag}-old")["messages"][-1]
    tool_call["tool_calls"][0]["args"]["tag"] = chat.tag
    chat.update({"messages": [tool_call]})

    chat.decide()

    assert (chat.count_payments("-old"), chat.count_payments()) == (0, 1)


def test_an_update_does_not_merge_two_identical_payments_of_a_graph(mesh, sdk):
    chat = Chat(mesh, sdk, "instalments")
    chat.run(input={"log": [chat.tag]}, interrupt_before=["second"])
    chat.update({"log": ["edit"]})

    assert chat.run() == {"log": [chat.tag, "paid", "edit", "paid"]}
    assert chat.count_payments() == 2


def test_a_resume_with_an_update_keeps_the_execution_and_reports_a_removed_payment(chat):
    messages = chat.run("pay:{tag} wire:{tag}-approved")["messages"]
    execution_id = chat.get_latest_execution_id()
    replacement = {**messages[2], "content": "Nothing happened."}
    with expect_status(403):
        chat.run(command={"resume": {"approved": True}, "update": {"messages": [("user", "Refused")]}})

    output = chat.decide(update={"messages": [replacement]})

    assert chat.list_audited_editors() == ["olga", "root"]
    assert is_reported(chat, output) and "Refused" not in get_reply(output)
    assert (chat.get_latest_execution_id(), chat.count_payments(), chat.count_payments("-approved")) == (
        execution_id,
        1,
        1,
    )


def test_goto_runs_a_node_but_its_effect_still_needs_approval(chat):
    tool_call = {"name": "wire", "args": {"tag": chat.tag}, "id": "injected"}
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "", "tool_calls": [tool_call]}]

    output = chat.run(command={"update": {"messages": messages}, "goto": "tools"})

    assert "__interrupt__" in output and chat.count_payments() == 0


def test_goto_does_not_repeat_a_payment_of_a_cancelled_run(chat):
    run_id = chat.start("pay:{tag} wait:x")
    chat.wait_for_signal_wait()
    chat.sdk.runs.cancel(chat.id, run_id, wait=True, action="rollback")

    output = chat.run(command={"update": chat.build_input("pay:{tag}"), "goto": "model"})

    assert is_reported(chat, output) and chat.count_payments() == 1


def test_an_edit_needs_the_roles_of_what_it_could_skip(mesh, connect):
    chat = Chat(mesh, connect("sam"))
    chat.run("consult:{tag}")
    for client in (chat, chat.use_client(connect("olga"))):
        with expect_status(403):
            client.update(None, as_node="tools")
        with expect_status(403):
            client.run(command={"goto": "model"})
    assert len(chat.get_state()["interrupts"]) == 1


def test_a_starter_edits_and_regenerates_its_own_messages(mesh, connect):
    chat = Chat(mesh, connect("sam"))
    before_request, before_call = map(chat.find_checkpoint_before, chat.run("pay:{tag}")["messages"][:2])

    outputs = chat.run(checkpoint=before_call), chat.run("Never mind", checkpoint=before_request)

    assert ([is_reported(chat, output) for output in outputs], chat.count_payments()) == ([True, True], 1)


def test_a_thread_responder_answers_only_its_own_interrupts(mesh, connect):
    starter_chat = Chat(mesh, connect("sam"))
    starter_chat.run("confirm:x")
    with expect_status(403, "thread-responder"):
        starter_chat.run(command={"resume": "yes"})
    (question,) = mesh.wait_for_questions(starter_chat.get_latest_execution_id())
    with expect_status(404):
        connect("rita").http.post(f"/v1/questions/{question.id}/answer", json={"answer": "yes"})

    chat, paused_chat = Chat(mesh, connect("rita")), Chat(mesh, connect("rita"), "paused-agent")
    chat.run("confirm:x consult:x")
    assert chat.run(command={"resume": "yes"})["__interrupt__"][0]["value"] == "Allow x?"
    with expect_status(403, "officer"):
        chat.run(command={"resume": "yes"})
    with expect_status(403, "thread-editor"):
        chat.update(None)
    paused_chat.run("wire:{tag}")
    paused_chat.run()
    with expect_status(403, "officer"):
        paused_chat.run(command={"resume": {"approved": True}})


def test_a_thread_editor_updates_only_its_own_threads(mesh, sdk, connect):
    chat = Chat(mesh, connect("eddie"))
    chat.run("confirm:x")
    chat.update(None)
    assert chat.list_audited_editors() == ["eddie"]
    assert get_reply(chat.run(command={"resume": "yes"})).endswith("yes")
    with expect_status(404):
        Chat(mesh, sdk).use_client(connect("eddie")).update(None)


def test_an_update_has_the_threads_context_and_leaves_it_interrupted(mesh, connect):
    chat = Chat(mesh, connect("root"), "routed")
    chat.run(input={}, context={"last_node": "c"})

    def get_statuses():
        found = [status for status in ("idle", "interrupted") if chat.sdk.threads.search(ids=[chat.id], status=status)]
        return [*found, chat.sdk.threads.get(chat.id)["status"]]

    for _ in range(2):  # The second update inherits the context from the first.
        chat.use_client(connect("olga")).update({"log": ["edit"]}, as_node="a")
        assert (chat.get_state()["next"], get_statuses()) == (["c"], ["interrupted"] * 2)
    chat.update(None, as_node="c")
    assert get_statuses() == ["idle"] * 2


def test_an_update_is_audited_validated_and_refused_while_it_could_undo_an_effect(mesh, chat):
    chat.update(chat.build_input("Hello"), as_node="__start__")
    assert chat.list_audited_editors() == ["olga"]
    for values, node in (({"messages": [7]}, "model"), (None, "unknown")):
        with expect_status(422):
            chat.update(values, as_node=node)
    assert chat.sdk.threads.get(chat.id)["status"] != "error"

    assert "Hello" in str(chat.run("book:{tag} confirm:x")["messages"])
    with expect_status(409, "undo"):
        chat.update(None)
    chat.start("wait:x", multitask_strategy="enqueue")
    with expect_status(409, "busy"):
        chat.update(None)


# Breakpoints


def test_a_compiled_breakpoint_waits_for_an_operator(mesh, sdk, connect):
    chat = Chat(mesh, connect("sam"), "paused-agent")
    chat.run("pay:{tag} wire:{tag}-approved")
    state = chat.get_state()
    assert (state["next"], state["interrupts"], sdk.threads.get(chat.id)["status"]) == (["tools"], [], "interrupted")
    with expect_status(403):
        chat.run()
    chat.run(checkpoint=state["parent_checkpoint"])
    chat.run(checkpoint=state["checkpoint"])
    assert chat.count_payments() == 0

    operator = chat.use_client(sdk)
    operator.run()
    assert len(operator.run()["__interrupt__"]) == 1
    assert (chat.count_payments(), chat.count_payments("-approved")) == (1, 0)


def test_each_run_has_its_own_breakpoints(mesh, sdk):
    chat = Chat(mesh, sdk, "sequence")
    assert chat.run(input={}, interrupt_before="*").get("log", []) == []
    assert chat.run(interrupt_after=["b"])["log"] == ["a", "b"]
    assert chat.run(command={"update": {"log": ["edit"]}}) == {"log": ["a", "b", "edit", "c"]}
    with expect_status(422, "no node"):
        chat.run(input={}, interrupt_before=["unknown"])


def test_a_subgraphs_breakpoints_are_questions_through_v1(mesh):
    execution_id = mesh.start_flow("nested-breakpoints")
    for node in ("y", "z"):
        (question,) = mesh.wait_for_questions(execution_id)
        assert (question.name, question.payload["next"]) == ("breakpoint", [node])
        mesh.wait_until_parked(execution_id)
        mesh.client.answer(question.id, True)

    assert mesh.wait_for_output(execution_id) == {"log": ["x", "y", "z"]}


def test_v1_rejects_a_runs_own_breakpoints(sdk):
    with expect_status(422, "interrupt_before"):
        sdk.http.post("/v1/flows/sequence/executions", json={"input": {}, "interrupt_before": ["a"]})


# Copies and supersteps


def test_a_copy_has_the_payment_and_cannot_branch_before_it(mesh, sdk, chat):
    messages = chat.run("pay:{tag}")["messages"]
    copy = Chat(mesh, sdk, thread_id=sdk.threads.copy(chat.id)["thread_id"], tag=chat.tag)

    assert (copy.list_messages(), len(copy.get_history())) == (messages, len(chat.get_history()))
    with expect_status(409, "copied"):
        copy.run(checkpoint=copy.find_checkpoint_before(messages[1]))
    assert messages[2]["content"] in get_reply(copy.run("wire:{tag}-approved") and copy.decide("reject"))
    assert (chat.list_messages(), chat.count_payments(), chat.count_payments("-approved")) == (messages, 1, 0)


def test_a_thread_with_a_pending_or_unreported_payment_is_not_copied(chat):
    run_id = chat.start("pay:{tag} wire:{tag}-approved")
    chat.mesh.wait_for_questions(chat.get_latest_execution_id())
    with expect_status(409, "pending"):
        chat.sdk.threads.copy(chat.id)
    chat.sdk.runs.cancel(chat.id, run_id, wait=True, action="rollback")
    with expect_status(409, "rolled back"):
        chat.sdk.threads.copy(chat.id)


def test_supersteps_run_no_node_and_grant_no_approval(mesh, sdk, chat):
    tool_call = {"name": "wire", "args": {"tag": chat.tag}, "id": "imported"}
    updates = [
        {"values": chat.build_input("Hi"), "as_node": "__start__"},
        {"values": {"messages": [{"role": "assistant", "content": "", "tool_calls": [tool_call]}]}, "as_node": "model"},
    ]
    thread = sdk.threads.create(graph_id="agent", supersteps=[{"updates": [update]} for update in updates])
    imported = Chat(mesh, sdk, thread_id=thread["thread_id"], tag=chat.tag)

    assert [state["next"] for state in imported.get_history()] == [["tools"], ["model"]]
    assert "__interrupt__" in imported.run() and imported.count_payments() == 0
    assert "serial" in get_reply(imported.decide()) and imported.count_payments() == 1
