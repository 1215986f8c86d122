"""Compares Recibo with `@langchain/langgraph-api`, LangGraph's JavaScript server, on equivalent graphs."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph_sdk import get_sync_client

from tests.support.agent_server.reference.comparison import ABSENT, list_differences, normalize_value
from tests.support.agent_server.reference.scenarios import SCENARIOS
from tests.support.agent_server.reference.server import REFERENCE_FLOWS, run_reference_server

pytestmark = pytest.mark.slow

FLOWS = REFERENCE_FLOWS

# Each key matches the end of a path, which is SCENARIO.OBSERVATION.MEMBER…, and each value is the reason.
ALLOWED_ADDITIONS = {
    r"\.metadata\.thread_id|\.execution_id|versions\.updated_at|updated\.metadata\.run_id": "An extra field.",
    r"\.(interrupts|context|checkpoint_map)|empty\.state\.(checkpoint|metadata)": "The Python SDK's types have it.",
    r"\.checkpoints\.(parent_)?(checkpoint|config)|\.checkpoints\.tasks": "The SDKs' type of this event has it.",
    r"state\.update\.configurable": "The JavaScript SDK's type of this response has it.",
    r"(values|wait)\.log": "As in Python's LangGraph, an interrupt comes with the state.",
    r"\.(lc_versions|chunk_position)|tools\.output\.id": "Python's LangChain adds it.",
    r"tools\.messages\.messages/metadata": "A message that no model streamed has metadata too.",
}
ALLOWED_OMISSIONS = {
    r"\.(created_by|run_attempt|user-agent|langgraph_(host|plan|version)|metadata\.ls_integration)": (
        "It describes LangGraph's own platform."
    ),
    r"\.(parent_)?config\.(configurable\.\w+|metadata|recursion_limit|tags)|thread\.config\.configurable": (
        "A config may have credentials, so only a checkpoint's ids are sent."
    ),
    r"runs\.\w+\.kwargs\.(config|context|input|resumable|temporary)": "`runs.list` returns the input on request.",
    r"runs\.\w+\.metadata\.(assistant_id|graph_id)": "A run's metadata is the caller's. The thread's has these keys.",
    r"(tasks(\|inner:<id>)?|payload)\.(interrupts|path)|edges\.conditional": "Python's LangGraph omits it.",
    r"tuple\.messages\.(checkpoint_ns|name|tags|versions)|(output|messages|complete)\.metadata": (
        "Only JavaScript's LangChain adds it."
    ),
    r"metadata\.(tags|versions)|partial\.tool_call_chunks": "Only JavaScript's LangChain adds it.",
    r"tasks\.state\.metadata\.(checkpoint_(map|ns)|langgraph_\w+)": "The state's `checkpoint` has its namespace.",
    r"(values|filtered)\.log": "The API has no graph code, so it omits a channel that was never written.",
    r"(breakpoint\.waiting|failure\.failed)\.thread\.interrupts\.<id>": "A task with no interrupt has no entry.",
    r"subgraph-interrupt\.stream\.updates\|inner:<id>": "An interrupt is sent once, in the root graph's events.",
    r"hidden-subgraphs\.custom\.custom": "Python's LangGraph sends a subgraph's data only with `stream_subgraphs`.",
}
ALLOWED_CHANGES = {
    r"(interrupt|breakpoint)\.(stream\.end\.status|\w+\.statuses)": "A run that waits for an answer is `interrupted`.",
    r"resumed\.history\.tasks\.interrupts": "Only open interrupts are listed.",
    r"subgraph-interrupt\.stream\.(order|values\|inner:<id>)|hidden-subgraphs\.custom\.order|tools\.messages\.order": (
        "It follows from an addition or an omission."
    ),
    r"error\.message|tasks\.error|__error__\.(error|message)": "An error has its class, and its source line.",
    r"rejections\.(mode|update)": "Every invalid request gets 422.",
    r"rejections\.(thread|graph)": "The reference server responds with 500, or accepts an unknown graph.",
    r"runs\.reject": "A busy thread is a conflict, 409.",
    r"messages\.type|\.ls_provider|tools\.tools\.tools\.input|events\.keys": "The languages' LangChains differ.",
}
PYTHON_DRAWING_PATTERN = r"assistants\.graph\.nodes\.(data|type|metadata)\b.*"
"""Each language's LangGraph describes a node with its own classes."""


def observe_scenario(sdk, name):
    return normalize_value(dict(SCENARIOS[name](sdk)))


@pytest.fixture(scope="module")
def reference_observations(tmp_path_factory):
    """The scenarios run concurrently, because the reference server polls for each run."""
    with (
        run_reference_server(tmp_path_factory.mktemp("reference")) as url,
        get_sync_client(url=url, api_key=None, timeout=60) as client,
        ThreadPoolExecutor(len(SCENARIOS)) as executor,
    ):
        futures = {name: executor.submit(observe_scenario, client, name) for name in SCENARIOS}
        return {name: future.result() for name, future in futures.items()}


def is_deliberate(path, expected, actual):
    rules = ALLOWED_ADDITIONS if expected == ABSENT else ALLOWED_OMISSIONS if actual == ABSENT else ALLOWED_CHANGES
    return any(re.search(f"({pattern})$", path) for pattern in (*rules, PYTHON_DRAWING_PATTERN))


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_difference_from_the_reference_server_is_deliberate(sdk, reference_observations, name):
    differences = list_differences(name, reference_observations[name], observe_scenario(sdk, name))
    unexpected = [difference for difference in differences if not is_deliberate(*difference)]
    assert not unexpected, "\n".join(dict.fromkeys(map(repr, unexpected)))
