"""The workspace of the storage benchmark, its workloads, and the measurement of the database's size."""

import base64
import hashlib
import random
import re
import uuid
from typing import Any

import psycopg

from benchmarks.storage import flows
from recibo import Client
from recibo_testing.fake_provider.server import Provider, Reply, Request, ToolCall

_TIMEOUT_SECONDS = 280
_TABLE_SIZES_SQL = """
select relname, pg_total_relation_size(oid) from pg_class
where relkind = 'r' and relnamespace::regnamespace::text in ('recibo', 'public')"""


def build_workspace(provider: Provider, module: str = flows.__name__) -> dict[str, Any]:
    """Return the sections of recibo.yaml for the flows in `module`. `provider` must run `build_agent_reply`."""
    agent = {"role": "Researcher", "input": "builtins:str", "max_turns": 200, "tools": [{"capability": "search"}]}
    return {
        "engines": {"main": provider.engine},
        "flows": {
            "chat": {"graph": f"{module}:chat"},
            "tool-loop": {"graph": f"{module}:tool_loop"},
            "file": {"graph": f"{module}:digest_file"},
            "declared-agent": {"graph": f"{module}:declared_agent"},
            "agentic-loop": {"graph": f"{module}:agentic_loop"},
        },
        "specialists": {
            "hash-file": {"handler": f"{module}:compute_file_digest"},
            "search": {"handler": f"{module}:handle_search"},
            "speaker": {"handler": f"{module}:take_turn"},
            "researcher": {"engines": ["main"], "agent": agent},
        },
    }


def build_agent_reply(request: Request) -> Reply:
    """Call `search` as many times as the task specifies, and then answer with the size of the results."""
    results = request.tool_results
    if len(results) < int(re.findall(r"turns=(\d+);", request.text)[0]):
        return Reply("", tool_calls=[ToolCall("search", {"page": len(results)})])
    return Reply(str(sum(map(len, results))))


def get_table_sizes(database: psycopg.Connection[Any]) -> dict[str, int]:
    """Return the size of each table in bytes, including its TOAST table and its indexes."""
    return dict(database.execute(_TABLE_SIZES_SQL).fetchall())


def run_chat(client: Client, turn_count: int, line_break_count: int = 0) -> str:
    """Run a chat with 1,520 characters in each turn, and return its conversation id."""
    conversation_id = uuid.uuid4().hex
    for turn in range(turn_count):
        prompt = flows.generate_text(flows.PROMPT_CHARS, str(turn)).replace(" ", "\n", line_break_count)
        output = _run_flow(client, "chat", {"messages": [{"role": "user", "content": prompt}]}, conversation_id)
        _check_equal(len(output["messages"]), 2 * turn + 2)
        _check_equal(output["messages"][-1]["content"], flows.generate_reply(prompt))
    return conversation_id


def run_tool_loop(client: Client, turn_count: int) -> str:
    """Run a `create_agent` graph that gets `turn_count` tool results, and return its conversation id."""
    conversation_id = uuid.uuid4().hex
    input = {"messages": [{"role": "user", "content": str(turn_count)}]}
    messages = _run_flow(client, "tool-loop", input, conversation_id)["messages"]
    _check_equal(
        [message["content"] for message in messages[2::2]], list(map(flows.fetch_search_page, range(turn_count)))
    )
    return conversation_id


def run_declared_agent(client: Client, turn_count: int) -> None:
    output = _run_flow(client, "declared-agent", {"turn_count": turn_count})
    _check_equal(output["answer"], str(turn_count * flows.RESULT_CHARS))


def run_agentic_loop(client: Client, turn_count: int) -> None:
    messages = _run_flow(client, "agentic-loop", {"input": turn_count})["output"]["conversation"]["messages"]
    _check_equal(
        [message["content"] for message in messages], list(map(flows.fetch_search_page, range(1, turn_count + 1)))
    )


def run_file(client: Client, byte_count: int) -> None:
    """Pass a file as base64 through the input, the state, one call and the output."""
    content = base64.b64encode(random.randbytes(byte_count)).decode()
    output = _run_flow(client, "file", {"content": content})
    _check_equal(output, {"content": content, "digest": hashlib.sha256(content.encode()).hexdigest()})


def run_standard_flows(client: Client, flow_count: int) -> None:
    for _ in range(flow_count):
        order = {"id": random.randbytes(8).hex(), "note": random.randbytes(512).hex()}
        _check_equal(_run_flow(client, "standard", {"order": order})["receipt"]["order"], order["id"])


def _run_flow(client: Client, flow: str, input: Any, conversation_id: str | None = None) -> Any:
    return client.run(flow, input, conversation_id=conversation_id, timeout=_TIMEOUT_SECONDS)


def _check_equal(actual: object, expected: object) -> None:
    if actual != expected:
        raise AssertionError(f"The flow returned {actual!r:.200}, but {expected!r:.200} was expected.")
