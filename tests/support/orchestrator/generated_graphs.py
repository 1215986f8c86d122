"""Generates a graph or an agent from a seed. The same seed builds it for upstream LangGraph and for Recibo.

Every call has a label that is unique within the run, and a result that depends only on that label.
"""

import asyncio
import itertools
import operator
import random
import zlib
from collections.abc import Awaitable, Callable
from typing import Annotated, NamedTuple, TypedDict
from uuid import uuid4

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelCallLimitMiddleware, ToolCallLimitMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.channels import EphemeralValue, UntrackedValue
from langgraph.func import task
from langgraph.graph import START, StateGraph, add_messages
from langgraph.managed import RemainingSteps
from langgraph.runtime import get_runtime
from langgraph.types import Command, RetryPolicy, Send, interrupt

from recibo_orchestrator.conversations.failed_tool_calls import FAILURE_NOTICE

RETRY_POLICY = RetryPolicy(initial_interval=0, jitter=False, retry_on=ConnectionError)


class Backend(NamedTuple):
    apply_effect: Callable[[str], Awaitable[str]]
    compute: Callable[[str], Awaitable[str]]
    is_upstream: bool


class State(TypedDict, total=False):
    path: Annotated[str, lambda old, new: new]
    log: Annotated[list[str], operator.add]
    messages: Annotated[list[AnyMessage], add_messages]
    nonce: Annotated[str, lambda old, new: new]
    counter: Annotated[int, UntrackedValue(int, guard=False)]
    previous_node: Annotated[str, EphemeralValue(str, guard=False)]
    remaining_steps: RemainingSteps


def remove_failure_notice(text):
    """Remove the one intended difference: Recibo appends the applied effects to a failed tool call's message."""
    return text.partition(f"\n\n{FAILURE_NOTICE}")[0]


def compute_checksum(value):
    return f"{zlib.crc32(repr(value).encode()):08x}"


def get_answer(question):
    if isinstance(question, str):
        return compute_checksum(question)
    decision_types = [
        "reject" if compute_checksum(request["args"]) < "4" else "approve" for request in question["action_requests"]
    ]
    return {"decisions": [{"type": decision_type} for decision_type in decision_types]}


class ScriptedModel(BaseChatModel):
    """Requests the tools of each of `turns`, then answers with a checksum of the conversation."""

    turns: list[list[str]]

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *arguments, **options):
        turn_index = sum(message.type == "ai" for message in messages)
        tool_calls = [
            {"name": name, "id": f"{turn_index}.{index}", "args": {"label": f"{messages[0].text}/{turn_index}.{index}"}}
            for index, name in enumerate(self.turns[turn_index] if turn_index < len(self.turns) else ())
        ]
        history = [remove_failure_notice(message.text) for message in messages]
        reply = AIMessage(compute_checksum(history), tool_calls=tool_calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, *arguments, **options):
        return self._generate(messages)


class GraphGenerator:
    def __init__(self, seed, backend):
        self.features = set()
        self._seed = seed
        self._random = random.Random(seed)
        self._backend = backend
        self._node_numbers = itertools.count()
        # At an interrupt, upstream LangGraph loses untracked values and restarts `remaining_steps`. Half of the seeds
        # therefore observe those and answer the upstream graph inline. The others interrupt and resume it.
        self._interrupts_upstream = seed % 2 == 0

        @task
        async def pay_in_task(messages, nonce=None):
            return await backend.apply_effect(messages[0].text) + await backend.compute(messages[0].text)

        @task
        async def ask_in_task(label, nonce):
            return await pay_in_task([HumanMessage(label)], str(uuid4())) + self._ask(label)

        self._pay_in_task, self._ask_in_task = pay_in_task, ask_in_task

    def build_flow(self):
        """Return the compiled graph and its input."""
        input = {"messages": [{"role": "user", "content": "root"}]}
        if self._seed % 5 < 2:
            return self._build_agent(depth=1), input
        return self._build_graph(depth=self._random.choice((1, 1, 2)), stage_count=3), input | {"path": "root"}

    def _choose(self, *features):
        self.features.add(feature := self._random.choice(features))
        return feature

    def _ask(self, question):
        return (
            get_answer(question) if self._backend.is_upstream and not self._interrupts_upstream else interrupt(question)
        )

    def _build_agent(self, depth):
        subagent = self._build_agent(depth - 1) if depth else None

        @tool
        async def pay(label: str) -> str:
            """Apply an effect."""
            return await self._backend.apply_effect(label)

        @tool
        async def ask(label: str) -> str:
            """Ask a person."""
            return self._ask(label)

        @tool
        async def run_subagent(label: str) -> str:
            """Run a subagent."""
            return (await subagent.ainvoke({"messages": [HumanMessage(label)]}))["messages"][-1].text

        names = ["pay", "pay", "ask", *(["run_subagent"] if depth else [])]
        turns = [[self._choose(*names) for _ in range(self._random.randint(1, 2))] for _ in range(2 + depth)]
        match "approval" if self._interrupts_upstream else self._choose("model limit", "tool limit"):
            case "approval":
                self.features.add("approval")
                middleware = HumanInTheLoopMiddleware({"pay": True})
            case "model limit":
                middleware = ModelCallLimitMiddleware(run_limit=len(turns) - 1)
            case _:
                middleware = ToolCallLimitMiddleware(run_limit=len(turns) - 1)
        return create_agent(ScriptedModel(turns=turns), [pay, ask, run_subagent], middleware=[middleware])

    def _build_graph(self, depth, stage_count):
        graph, last_node = StateGraph(State), START
        for _ in range(stage_count):
            last_node = self._add_stage(graph, last_node, depth)
        return graph.compile()

    def _add_stage(self, graph, source, depth):
        """Add nodes after `source`, and return the last one."""
        shapes = ("sequence", "branch", "loop", "send", "join", "deferred", "goto")
        shape = self._choose(*shapes, *(["subgraph node"] if depth else []))
        last_node = self._add_node(graph, depth, defer=shape == "deferred")
        match shape:
            case "sequence":
                graph.add_edge(source, last_node)
            case "branch":
                branches = [self._add_node(graph, depth), self._add_node(graph, 0)]
                graph.add_conditional_edges(source, lambda state: branches[compute_checksum(state["log"]) < "8"])
                graph.add_edge(branches[0], last_node).add_edge(branches[1], last_node)
            case "loop":
                body = self._add_node(graph, 0)
                graph.add_edge(source, body)
                graph.add_conditional_edges(
                    body, lambda state: body if state["log"].count(f"ran {body}") < 2 else last_node
                )
            case "send":
                mapper = self._add_node(graph, 0)
                graph.add_edge(mapper, last_node).add_conditional_edges(
                    source, lambda state: [Send(mapper, state | {"path": f"{state['path']}/{key}"}) for key in "ab"]
                )
            case "join" | "deferred":
                short, first, second = (self._add_node(graph, 0) for _ in range(3))
                graph.add_edge(source, short).add_edge(source, first).add_edge(first, second)
                for sources in [[short, second]] if shape == "join" else [short, second]:
                    graph.add_edge(sources, last_node)
            case "goto":
                router = f"router{next(self._node_numbers)}"

                async def route(state):
                    result = await self._backend.compute(f"{state['path']}/{router}")
                    return Command(goto=last_node, update={"log": [result]})

                graph.add_node(router, route).add_edge(source, router)
            case _:
                name = f"subgraph{next(self._node_numbers)}"
                graph.add_node(name, self._build_graph(depth - 1, 1)).add_edge(source, name).add_edge(name, last_node)
        return last_node

    def _add_node(self, graph, depth, **options):
        name = f"node{next(self._node_numbers)}"
        operations = [self._build_operation(depth) for _ in range(self._random.choice((1, 1, 2)))]
        is_flaky = self._choose("reliable", "reliable", "retry") == "retry"

        async def run_node(state):
            prefix = f"{state['path']}/{name}@{len(state['log'])}"
            results = [await operation(f"{prefix}.{index}") for index, operation in enumerate(operations)]
            if is_flaky and get_runtime().execution_info.node_attempt == 1:
                raise ConnectionError
            history = [remove_failure_notice(message.text) for message in state["messages"]]
            observed = [state.get("previous_node"), history, results]
            if not self._interrupts_upstream:
                observed += [state.get("counter"), state.get("remaining_steps")]
            return {
                "log": [f"ran {name}", compute_checksum(observed), state["messages"][-1].text],
                "messages": [AIMessage(name)],
                "counter": state.get("counter", 0) + 1,
                "previous_node": name,
            }

        graph.add_node(name, run_node, retry_policy=RETRY_POLICY if is_flaky else None, **options)
        return name

    def _build_operation(self, depth):
        simple_kinds = ("effect", "delegation", "interrupt", "task loop", "parallel tasks", "nested task")
        kind = self._choose(*simple_kinds, *(("subgraph", "parallel subgraphs", "agent") if depth else ()))
        inner_graph = (
            self._build_agent(0) if kind == "agent" else "subgraph" in kind and self._build_graph(depth - 1, 1)
        )

        async def invoke_inner_graph(label, **extra):
            output = await inner_graph.ainvoke({"path": label, "messages": [HumanMessage(label)], **extra})
            return output.get("log"), [message.text for message in output["messages"]]

        async def run_operation(label):
            match kind:
                case "effect":
                    return await self._backend.apply_effect(label)
                case "delegation":
                    return await self._backend.compute(label)
                case "interrupt":
                    return self._ask(label)
                case "task loop":
                    return [await self._pay_in_task([HumanMessage(label + key)], str(uuid4())) for key in "ab"]
                case "parallel tasks":
                    return await asyncio.gather(*(self._pay_in_task([HumanMessage(label + key)]) for key in "ab"))
                case "nested task":
                    return await self._ask_in_task(label, str(uuid4()))
                case "parallel subgraphs":
                    # Upstream LangGraph must save both subgraphs before it raises the interrupt of either.
                    results = await asyncio.gather(
                        *(invoke_inner_graph(label + key) for key in "ab"), return_exceptions=True
                    )
                    for error in (result for result in results if isinstance(result, BaseException)):
                        raise error
                    return results
                case _:
                    return await invoke_inner_graph(label, nonce=str(uuid4()))

        return run_operation
