"""The simulated users. Each has its own SDK client, sends one run at a time, and validates every reply."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, Literal, NamedTuple

from langgraph_sdk import get_client
from langgraph_sdk.client import LangGraphClient

from benchmarks.agent_server.graph import GRAPH_NAME, TOKENS
from benchmarks.load import LoadSample, measure_operations
from benchmarks.systems import RunningSystem

type ThreadKind = Literal["stateless", "new thread", "later turn"]

THREAD_KINDS: tuple[ThreadKind, ...] = ("stateless", "new thread", "later turn")
_EXPECTED_REPLY = "".join(TOKENS)
_RUN_OPTIONS: dict[str, Any] = {"input": {"messages": [{"role": "user", "content": "Where is my order? " * 10}]}}


class Scenario(NamedTuple):
    thread_kind: ThreadKind
    is_streamed: bool

    @property
    def label(self) -> str:
        return f"{self.thread_kind}, {'streamed' if self.is_streamed else 'waited'}"


SCENARIOS = [Scenario(kind, is_streamed) for kind in THREAD_KINDS for is_streamed in (False, True)]


class User:
    def __init__(self, client: LangGraphClient) -> None:
        self._client = client
        self._thread_id: str | None = None
        self._turn_count = 0
        self.first_token_seconds = 0.0
        """For the last streamed run, the time from its first request to its first token."""

    async def prepare_scenario(self, scenario: Scenario) -> None:
        """Give the scenario `later turn` a new thread that has completed one turn."""
        if scenario.thread_kind == "later turn":
            await self.send_run(Scenario("new thread", is_streamed=True))

    async def send_run(self, scenario: Scenario) -> None:
        started_at, options = time.perf_counter(), _RUN_OPTIONS
        if scenario.thread_kind == "stateless":
            # By default Aegra would also delete the run's thread, which Recibo leaves to retention.
            self._thread_id, self._turn_count, options = None, 0, options | {"on_completion": "keep"}
        elif scenario.thread_kind == "new thread":
            self._thread_id, self._turn_count = (await self._client.threads.create())["thread_id"], 0
        self._turn_count += 1
        if scenario.is_streamed:
            reply = await self._stream_reply(options, started_at)
        else:
            reply = await self._wait_for_reply(options)
        if reply != _EXPECTED_REPLY:
            raise RuntimeError(f"The reply in the scenario {scenario.label!r} is {reply!r}, not {_EXPECTED_REPLY!r}.")

    async def _stream_reply(self, options: dict[str, Any], started_at: float) -> str:
        tokens: list[str] = []
        async for part in self._client.runs.stream(
            self._thread_id, GRAPH_NAME, stream_mode="messages-tuple", **options
        ):
            if part.event == "messages":
                if not tokens:
                    self.first_token_seconds = time.perf_counter() - started_at
                tokens.append(part.data[0]["content"])
        return "".join(tokens)

    async def _wait_for_reply(self, options: dict[str, Any]) -> str:
        state: Any = await self._client.runs.wait(self._thread_id, GRAPH_NAME, **options)
        if len(state["messages"]) != 2 * self._turn_count:
            raise RuntimeError(f"The state has {len(state['messages'])} messages after {self._turn_count} turns.")
        return str(state["messages"][-1]["content"])


@asynccontextmanager
async def connect_users(system: RunningSystem, user_count: int) -> AsyncIterator[list[User]]:
    """A shared client would spend most of its CPU time searching its connection pool."""
    async with AsyncExitStack() as stack:
        yield [
            User(await stack.enter_async_context(get_client(url=system.url, api_key=None, headers=system.headers)))
            for _ in range(user_count)
        ]


async def measure_throughput(
    system: RunningSystem, users: list[User], scenario: Scenario, seconds: float
) -> LoadSample:
    await asyncio.gather(*(user.prepare_scenario(scenario) for user in users))
    return await measure_operations(system, [partial(user.send_run, scenario) for user in users], seconds)


async def measure_first_token(user: User, thread_kind: ThreadKind, run_count: int) -> float:
    """Return the median seconds to the first token, with no other load."""
    scenario, samples = Scenario(thread_kind, is_streamed=True), []
    await user.prepare_scenario(scenario)
    for _ in range(run_count):
        await user.send_run(scenario)
        samples.append(user.first_token_seconds)
    return statistics.median(samples)
