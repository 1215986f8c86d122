"""A subgraph or a `@task` whose input differs on replay gets its recorded run, or the execution stops."""

import asyncio
import itertools
import operator
from typing import Annotated, Any, TypedDict
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.messages import HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy, interrupt

from recibo import Capability, Effect, ask, blocking, delegate, perform, run_flow
from recibo.testing import Mesh, NotDeterministic
from recibo_contracts.serialization.value_identity import ValueIdentity, compute_identity
from recibo_orchestrator.langgraph_integration import checkpointer
from recibo_orchestrator.langgraph_integration.checkpointer import BufferedCheckpointer
from recibo_orchestrator.replay import invocation_matcher
from tests.support.orchestrator.generated_graphs import ScriptedModel


class State(TypedDict, total=False):
    label: str
    extra: Any
    log: Annotated[list, operator.add]


def build_graph(*nodes, **options):
    graph, previous_node = StateGraph(State), START
    for node in nodes:
        graph.add_node(node, **options).add_edge(previous_node, previous_node := node.__name__)
    return graph.compile()


class DraftWriter:
    """Returns a different draft on each run of a `@task` or a subgraph, and records each run's label in `labels`."""

    def __init__(self, kind):
        self.labels = []

        async def write_draft(state):
            self.labels.append(state["label"])
            return {"log": [f"{state['label']}{len(self.labels)}"]}

        self._invoke = task(write_draft) if kind == "task" else build_graph(write_draft).ainvoke

    async def create_draft(self, label, extra=None):
        return (await self._invoke({"label": label, "extra": extra}))["log"][0]


@pytest.fixture(params=["task", "subgraph"])
def draft_writer(request):
    return DraftWriter(request.param)


def build_reviewed_graph(write_drafts, **options):
    """Return a graph whose node interrupts with the result of `write_drafts(run_count)`.

    `run_count` is the number of earlier runs of the node.
    """
    run_counts = itertools.count()

    async def review(state):
        drafts = await write_drafts(next(run_counts))
        interrupt(drafts)
        return {"log": drafts}

    return build_graph(review, **options)


def approve_drafts(write_drafts, replay=True, **options):
    """Answer the interrupt, assert that the output equals the drafts in the question, and return those drafts."""
    with Mesh(flows={"flow": build_reviewed_graph(write_drafts, **options)}, replay=replay) as mesh:
        run = mesh.start("flow")
        (question,) = run.questions
        mesh.answer("yes")
        assert run.output["log"] == question.payload
        return question.payload


@pytest.mark.parametrize("replay", [True, False], ids=["park", "same process"])
def test_sequential_invocations_with_random_inputs_get_their_recorded_runs(draft_writer, replay):
    async def write_drafts(_):
        return [await draft_writer.create_draft(label, uuid4()) for label in "abc"]

    assert approve_drafts(write_drafts, replay) == ["a1", "b2", "c3"]
    assert draft_writer.labels == list("abc")


def test_a_retried_node_with_a_timeout_gets_its_recorded_run(draft_writer):
    async def write_drafts(run_count):
        draft = await draft_writer.create_draft("a", uuid4())
        if not run_count:
            raise ConnectionError
        return [draft]

    assert approve_drafts(write_drafts, retry_policy=RetryPolicy(initial_interval=0, jitter=False), timeout=5) == ["a1"]


def test_a_retried_tool_gets_its_recorded_runs(draft_writer):
    failures = [ConnectionError(), ConnectionError()]

    @tool
    async def write(label: str) -> str:
        """Write two drafts."""
        drafts = [await draft_writer.create_draft(draft_label, uuid4()) for draft_label in "ab"]
        if failures:
            raise failures.pop()
        return " ".join(drafts)

    retry_middleware = ToolRetryMiddleware(initial_delay=0, jitter=False)
    with Mesh(
        flows={"flow": create_agent(ScriptedModel(turns=[["write"]]), [write], middleware=[retry_middleware])}
    ) as mesh:
        run = mesh.start("flow", {"messages": [{"role": "user", "content": "Write."}]})
        assert (run.output["messages"][-2]["content"], failures) == ("a1 b2", [])


@pytest.mark.parametrize("changed_labels", ["", "a", "b"])
def test_reordered_parallel_invocations_with_new_messages_keep_their_results(draft_writer, changed_labels):
    async def write_drafts(run_count):
        tasks_by_label = {
            label: asyncio.create_task(
                draft_writer.create_draft(label, uuid4() if label in changed_labels else HumanMessage("Hi"))
            )
            for label in ("cba" if run_count else "abc")
        }
        return [await tasks_by_label[label] for label in "abc"]

    assert [draft[0] for draft in approve_drafts(write_drafts)] == sorted(draft_writer.labels) == list("abc")


@pytest.mark.parametrize("is_in_tool", [False, True])
def test_a_new_invocation_does_not_match_the_recorded_run_of_a_slower_coroutine(draft_writer, is_in_tool):
    async def write_slowly(label: str):
        """Write a draft after other work."""
        await asyncio.sleep(3 * invocation_matcher._POLL_SECONDS)
        return await draft_writer.create_draft(label)

    async def write_drafts(run_count):
        if not run_count:
            return [await draft_writer.create_draft("a")]
        if is_in_tool:
            call = {"type": "tool_call", "id": "1", "name": "write_slowly", "args": {"label": "a"}}
            return [(await asyncio.gather(tool(write_slowly).ainvoke(call), draft_writer.create_draft("b")))[0].content]
        return (await asyncio.gather(write_slowly("a"), draft_writer.create_draft("b")))[:1]

    assert approve_drafts(write_drafts) == ["a1"]
    assert draft_writer.labels == ["a", "b"]


async def write_concurrently(draft_writer, run_count):
    return list(await asyncio.gather(*(draft_writer.create_draft(label, run_count > 0) for label in "ab")))


async def write_with_new_first_label(draft_writer, run_count):
    return [await draft_writer.create_draft(label) for label in ("ba" if run_count else "a")]


async def write_with_skipped_label(draft_writer, run_count):
    return [await draft_writer.create_draft(label) for label in ("bc" if run_count else "ab")]


@pytest.mark.parametrize(
    ("write_drafts", "expected_reason", "expected_labels"),
    [
        (write_concurrently, "concurrent", "ab"),
        (write_with_new_first_label, "requested later", "ba"),
        (write_with_skipped_label, "skipped", "bc"),
    ],
)
def test_an_ambiguous_invocation_stops_until_released(draft_writer, write_drafts, expected_reason, expected_labels):
    with Mesh(flows={"flow": build_reviewed_graph(lambda run_count: write_drafts(draft_writer, run_count))}) as mesh:
        run = mesh.start("flow")
        labels_before = list(draft_writer.labels)
        for resume in (lambda: mesh.answer("yes"), run.retry):
            with pytest.raises(NotDeterministic, match=f"'review'.*write_draft.*{expected_reason}.*record"):
                resume()
        assert (run.status, draft_writer.labels) == ("needs_attention", labels_before)
        run.retry(release=True)
        assert "".join(draft[0] for draft in run.output["log"]) == expected_labels


@pytest.mark.parametrize("replay", [True, False], ids=["park", "same process"])
@pytest.mark.parametrize("method", ["ainvoke", "invoke", "blocking"])
def test_an_interrupted_subgraph_with_a_random_input_resumes(method, replay):
    drafts = []

    def write_draft(state):
        drafts.append(state["label"])

    def request_review(state):
        return {"log": [interrupt(state["label"]), state["label"]]}

    subgraph = build_graph(write_draft, request_review)

    async def call_async(state):
        return await subgraph.ainvoke({"label": str(uuid4())})

    def call_sync(state):
        subgraph_input = {"label": str(uuid4())}
        return subgraph.invoke(subgraph_input) if method == "invoke" else blocking(subgraph.ainvoke(subgraph_input))

    with Mesh(flows={"flow": build_graph(call_async if method == "ainvoke" else call_sync)}, replay=replay) as mesh:
        run = mesh.start("flow")
        mesh.answer("yes")
        assert (run.output["log"], len(run.calls)) == (["yes", *drafts], 1)


def test_a_run_stored_in_format_1_is_matched_by_its_message_id(draft_writer, monkeypatch):
    message = HumanMessage("Hi")

    async def write_drafts(_):
        return [await draft_writer.create_draft("a", message)]

    with Mesh(flows={"flow": build_reviewed_graph(write_drafts)}) as mesh:
        with monkeypatch.context() as patch:
            patch.setattr(BufferedCheckpointer, "put_step_record", lambda *arguments: None)
            patch.setattr(
                invocation_matcher,
                "compute_identity",
                lambda value: ValueIdentity(*[compute_identity(value).format_1_digest] * 2),
            )
            run = mesh.start("flow")
        mesh.answer("yes")
        assert (run.output["log"], draft_writer.labels) == (["a1"], ["a"])


def start_in_format_1(mesh, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(BufferedCheckpointer, "put_step_record", lambda *arguments: None)
        patch.setattr(checkpointer, "FORMAT_METADATA_KEY", "other")
        return mesh.start("flow")


def test_the_only_run_stored_in_format_1_is_matched_to_a_changed_input(draft_writer, monkeypatch):
    async def write_drafts(run_count):
        first = await draft_writer.create_draft("a", uuid4())
        await ask("Go on?", str)
        return [first, await draft_writer.create_draft("b", uuid4())]

    with Mesh(flows={"flow": build_reviewed_graph(write_drafts)}) as mesh:
        run = start_in_format_1(mesh, monkeypatch)
        mesh.answer("yes")
        mesh.answer("yes")
        assert (run.output["log"], draft_writer.labels) == (["a1", "b2"], ["a", "b"])


def test_changed_inputs_of_several_runs_stored_in_format_1_stop_until_released(draft_writer, monkeypatch):
    async def write_drafts(run_count):
        return [await draft_writer.create_draft(label, bool(run_count)) for label in "ab"]

    with Mesh(flows={"flow": build_reviewed_graph(write_drafts)}) as mesh:
        run = start_in_format_1(mesh, monkeypatch)
        with pytest.raises(NotDeterministic, match="format 1 stored no order"):
            mesh.answer("yes")
        assert draft_writer.labels == list("ab")
        run.retry(release=True)
        assert draft_writer.labels == list("abab")


def test_calls_whose_input_has_a_new_message_are_replayed():
    send, review, handled_inputs = Effect("send", list[HumanMessage], str), Capability("review", Any, str), []

    async def make_calls(state):
        await perform(send, [HumanMessage("Hi")])
        await delegate(review, {"message": HumanMessage("Hi").model_dump()})
        await run_flow("child", {"extra": HumanMessage("Hi")})
        return {"log": [await ask(HumanMessage("Send?"), str)]}

    def record_input(call_input, ctx):
        handled_inputs.append(call_input)
        return "ok"

    flows = {"flow": build_graph(make_calls), "child": build_graph(lambda state: None)}
    with Mesh(flows=flows, handlers={send: record_input, review: record_input}) as mesh:
        run = mesh.start("flow")
        mesh.answer("yes")
        assert (run.output["log"], len(run.calls), len(handled_inputs)) == (["yes"], 4, 2)


@pytest.mark.parametrize(
    "build_value",
    [
        lambda message_id: RemoveMessage(id=message_id),
        lambda message_id: {"type": "delete", "id": message_id},
        lambda message_id: HumanMessage("Hi", id=message_id.removeprefix("lc_")),
    ],
)
def test_a_caller_supplied_id_is_part_of_the_identity(build_value):
    first, second = (compute_identity(build_value(HumanMessage("").id)).digest for _ in range(2))
    assert first != second
