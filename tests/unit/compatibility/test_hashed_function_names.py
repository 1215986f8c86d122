"""Pins the names of Recibo's coroutine functions that are hashed into stored values.

After a rename, a running execution would not find its timers, or could not match its recorded values by caller path.
If a test here fails, restore the name. If the function has only moved, update its module.
"""

import importlib
import inspect
from collections.abc import Iterator
from types import CodeType

import pytest

PATCHES_PACKAGE = "recibo_orchestrator.langgraph_integration.patches"

# These functions set a timeout in a node. `CallIdGenerator.allocate_timeout_id` hashes their names into call ids.
TIMEOUT_ORIGINS = [
    (f"{PATCHES_PACKAGE}.graph_tasks", "_run_with_timeouts"),
    ("recibo_orchestrator.tasks.asyncio_patches", "raise_after"),
    ("recibo_orchestrator.tasks.asyncio_patches", "_expire_iterator"),
]

# These functions run as asyncio tasks in which users' code can call `record`. `describe_caller` hashes their qualified
# names into `CallerFingerprint.path`.
CALLER_PATH_FUNCTIONS = [
    (f"{PATCHES_PACKAGE}.messages", "_run_tool_call"),
    ("recibo._internal.sync_bridge", "blocking.<locals>.run"),
    ("recibo.langchain._sync_middleware", "_run_hook.<locals>.await_handler"),
    ("recibo.plans.deliberation", "DeliberationPlan._contribute.<locals>.contribute"),
    ("recibo.plans.deliberation", "DeliberationPlan._review.<locals>.review"),
    ("recibo.plans.loop", "AgenticLoopPlan._converse"),
    ("recibo.plans.patterns", "VotePlan._vote.<locals>.vote"),
    ("recibo.plans.workflow", "MapReducePlan.lay_out.<locals>.map_all.<locals>.keep_mapping"),
]


def iterate_coroutine_names(code: CodeType) -> Iterator[str]:
    """Yield the qualified name of each coroutine function that is defined in `code`, at any depth."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            if constant.co_flags & inspect.CO_COROUTINE:
                yield constant.co_qualname
            yield from iterate_coroutine_names(constant)


@pytest.mark.parametrize(("module_name", "qualified_name"), [*TIMEOUT_ORIGINS, *CALLER_PATH_FUNCTIONS])
def test_hashed_coroutine_name_is_unchanged(module_name, qualified_name):
    module_code = compile(inspect.getsource(importlib.import_module(module_name)), module_name, "exec")
    assert qualified_name in set(iterate_coroutine_names(module_code))
