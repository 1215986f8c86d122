"""Detect changes to the private LangGraph APIs that the orchestrator depends on.

If a test fails after an upgrade, review `langgraph_integration/patches/` against the new LangGraph source.
"""

import ast
import dataclasses
import inspect
import operator
import textwrap
from typing import Annotated, TypedDict

import pytest
from langgraph._internal._scratchpad import PregelScratchpad
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde import jsonplus
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.pregel import Pregel, _loop, _retry, _runner
from langgraph.types import Command, RetryPolicy, Send, interrupt

from recibo_api.readers import checkpoint_decoder
from recibo_contracts import graph_compatibility
from recibo_orchestrator.langgraph_integration import private_api
from recibo_orchestrator.langgraph_integration.patches import (
    context,
    functional_tasks,
    graph_tasks,
    install,
    messages,
    resumption,
    retries,
    subgraphs,
    untracked_channels,
)

EXPECTED_SIGNATURES = [
    (graph_tasks._original_run_task, "task retry_policy stream configurable"),
    (graph_tasks._original_run_sync_task, "task retry_policy configurable"),
    (retries._original_prepare_retry, "config"),
    (graph_tasks._original_run_node, "self input config kwargs"),
    (resumption._original_first, "self input_keys updated_channels"),
    (functional_tasks._original_accept_push, "self task write_idx call"),
    (resumption._original_resume_handlers, "self"),
    (untracked_channels._original_put_checkpoint, "self metadata"),
    (untracked_channels._original_put_writes, "self task_id writes cached"),
    (resumption._original_match_cached_writes, "self"),
    (retries._original_patch_execution_info, "self overrides"),
    (private_api.encode_msgpack_extension, "obj"),
    (messages._original_run_tool_call, "self call input_type tool_runtime"),
    (resumption.patch_configurable, "config patch"),
    (graph_tasks._interrupt_id, "ns answered"),
    (_loop.PregelLoop._reapply_writes_to_succeeded_nodes, "self tasks"),
    (AsyncPostgresSaver._cursor, "self pipeline"),
    (AsyncPostgresSaver._load_checkpoint_tuple, "self value"),
]

# A patch has no effect if LangGraph stops calling the patched function or reading the attribute that the patch sets.
EXPECTED_SOURCE_FRAGMENTS = [
    (graph_tasks._original_tick, "await arun_with_retry("),
    (Pregel.astream, "timeout=self.step_timeout"),
    (_retry._arun_with_timeout, "_run_timeout_watchdog(run_timeout_s)"),
    (functional_tasks._original_call_task, "chain_future(fut, destination)"),
    (_runner.PregelRunner.tick, " run_with_retry("),
    (_runner._call, " run_with_retry,"),
    (_runner._acall_impl, "arun_with_retry,"),
    (_retry.arun_with_retry, "config = _reset_interrupt_counter(config)"),
    (_runner._acall, "_acall_impl(\n            fut,\n            task,\n            func,\n            input,"),
    (_retry.arun_with_retry, "node_attempt=attempts + 1"),
    (_retry.arun_with_retry, "runtime.patch_execution_info("),
    (_loop.AsyncPregelLoop.put_writes, "super().put_writes("),
    (_loop.PregelLoop.after_tick, "self._put_checkpoint("),
    (untracked_channels._original_put_checkpoint, 'metadata["step"] = self.step'),
    (subgraphs._original_init, "self._has_untracked_channels ="),
    (_loop.AsyncPregelLoop.__init__, "super().__init__("),
    (_loop.AsyncPregelLoop.aaccept_push, "super().accept_push(task, write_idx, call)"),
    (subgraphs._original_enter_async_loop, "self._first("),
    (subgraphs._original_enter_async_loop, "self._has_persisted_parent = saved is not None"),
    (_loop.SyncPregelLoop.__enter__, "self._has_persisted_parent = saved is not None"),
    (_loop.PregelLoop.tick, "self._resume_error_handlers_if_applicable()"),
    (_loop.PregelLoop.tick, "self.step > self.stop"),
    (subgraphs._original_init, "scratchpad.subgraph_counter()"),
    (subgraphs._original_init, "self._delta_channel_names ="),
    (Pregel.astream, "loop._put_checkpoint_fut"),
    (_loop.AsyncPregelLoop.__init__, "self._checkpointer_put_after_previous = self._put_checkpoint_after_previous"),
    (interrupt, "scratchpad.resume[idx]"),
    (AsyncPostgresSaver.aget_tuple, "self._cursor()"),
    (AsyncPostgresSaver.alist, "self._cursor()"),
]


@pytest.mark.parametrize(
    ("function", "parameters"), EXPECTED_SIGNATURES, ids=lambda value: getattr(value, "__name__", "")
)
def test_a_private_function_keeps_its_signature(function, parameters):
    assert list(inspect.signature(function).parameters) == parameters.split()


@pytest.mark.parametrize(
    ("function", "fragment"), EXPECTED_SOURCE_FRAGMENTS, ids=lambda value: getattr(value, "__qualname__", "")
)
def test_langgraph_source_contains_the_code_that_a_patch_depends_on(function, fragment):
    assert fragment in inspect.getsource(function)


def test_the_original_node_runner_differs_from_the_fast_path_only_by_its_callbacks():
    called_names = {
        ast.unparse(node.func)
        for node in ast.walk(parse_function(graph_tasks._original_run_node))
        if isinstance(node, ast.Call)
    }
    callback_calls = {
        "self._astart",
        "self._aend",
        "run_manager.get_child",
        "run_manager.on_chain_error",
        "h.run_map.get",
    }
    fast_path_calls = {"ensure_config", "patch_config", "set_config_context", "asyncio.create_task", "step.ainvoke"}
    assert called_names - {"enumerate", "isinstance", "str"} == callback_calls | fast_path_calls


def parse_function(function):
    return ast.parse(textwrap.dedent(inspect.getsource(function)))


def test_the_loop_constructor_and_the_scratchpad_keep_their_parameters_and_fields():
    assert {"input", "config", "nodes"} <= inspect.signature(subgraphs._original_init).parameters.keys()
    assert {"resume", "interrupt_counter", "subgraph_counter"} <= {
        field.name for field in dataclasses.fields(PregelScratchpad)
    }


def test_every_private_constant_exists():
    modules = (private_api, context, functional_tasks, graph_tasks, resumption, retries, subgraphs, untracked_channels)
    nodes = ast.walk(ast.parse("".join(map(inspect.getsource, modules))))
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "keys"}
    assert names
    assert names <= vars(private_api.keys).keys()


def test_the_checkpoint_decoder_msgpack_extension_codes_match_langgraph():
    assert (
        checkpoint_decoder._EXT_SINGLE_ARGUMENT,
        checkpoint_decoder._EXT_POSITIONAL_ARGUMENTS,
        checkpoint_decoder._EXT_KEYWORD_ARGUMENTS,
        checkpoint_decoder._EXT_PYDANTIC_MODEL,
    ) == (
        jsonplus.EXT_CONSTRUCTOR_SINGLE_ARG,
        jsonplus.EXT_CONSTRUCTOR_POS_ARGS,
        jsonplus.EXT_CONSTRUCTOR_KW_ARGS,
        jsonplus.EXT_PYDANTIC_V2,
    )
    assert (checkpoint_decoder._EXT_NUMPY_ARRAY, checkpoint_decoder._EXT_DELTA_SNAPSHOT) == (
        jsonplus.EXT_NUMPY_ARRAY,
        jsonplus.EXT_DELTA_SNAPSHOT,
    )


async def test_stored_channel_names_and_task_paths_keep_their_format():
    builder = StateGraph(State)
    for name in "abcd":
        builder.add_node(name, lambda state: {"log": []})
    builder.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "c")
    builder.add_conditional_edges("c", lambda state: [Send("d", state)])
    saver, config = InMemorySaver(), {"configurable": {"thread_id": "1"}}
    await builder.compile(checkpointer=saver).ainvoke({"log": []}, config)

    pending_channels = [
        private_api.list_pending_channels(checkpoint_tuple.checkpoint) for checkpoint_tuple in saver.list(config)
    ][::-1]
    assert pending_channels == [["__start__"], ["branch:to:a", "branch:to:b"], ["join:a+b:c"], ["branch:to:d"], []]
    assert (graph_compatibility.SEND_CHANNEL, private_api.keys.INTERRUPT) == (
        private_api.SENDS_CHANNEL,
        "__interrupt__",
    )
    task_paths = {write[3] for writes in saver.writes.values() for write in writes.values()}
    node_paths = {f"~__pregel_pull, {name}" for name in (START, "a", "b", "c")}
    assert task_paths == node_paths | {"~__pregel_push, 0000000000, 0000000000"}


class State(TypedDict):
    log: Annotated[list, operator.add]


async def test_the_patches_do_not_affect_a_graph_outside_recibo():
    install.install_patches()
    failures = [ConnectionError()]

    @task
    async def double_number(number):
        return 2 * number

    async def request_number(state):
        if failures:
            raise failures.pop()
        return {"log": [await double_number(interrupt("number?"))]}

    retry_policy = RetryPolicy(initial_interval=0, jitter=False)
    subgraph = (
        StateGraph(State)
        .add_node(request_number, retry_policy=retry_policy)
        .add_edge(START, "request_number")
        .compile()
    )
    graph = (
        StateGraph(State)
        .add_node("subgraph", subgraph)
        .add_edge(START, "subgraph")
        .compile(checkpointer=InMemorySaver())
    )
    config = {"configurable": {"thread_id": "1"}}
    assert (await graph.ainvoke({"log": []}, config))["__interrupt__"][0].value == "number?"
    assert await graph.ainvoke(Command(resume=4), config) == {"log": [8]}
