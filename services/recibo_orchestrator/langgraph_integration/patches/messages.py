"""Patches the messages that LangGraph creates: a `ToolNode`'s results, and the ids that `add_messages` assigns."""

import uuid
from types import SimpleNamespace
from typing import Any

from langgraph.graph import message as message_module
from langgraph.prebuilt import ToolNode

from recibo_orchestrator.conversations.failed_tool_calls import report_applied_effects
from recibo_orchestrator.langgraph_integration.patches.context import current_task_context
from recibo_orchestrator.state.tool_calls import track_tool_call

_original_run_tool_call = ToolNode._arun_one


async def _run_tool_call(node: ToolNode, call: Any, input_type: Any, tool_runtime: Any) -> Any:
    if current_task_context.get() is None:
        return await _original_run_tool_call(node, call, input_type, tool_runtime)
    with track_tool_call(tool_runtime.state, node._messages_key) as entries:
        output = await _original_run_tool_call(node, call, input_type, tool_runtime)
    report_applied_effects(output, call["id"], list(entries))
    return output


def _generate_message_id() -> str:
    """Inside a graph task, use LangChain's `lc_` prefix, by which `compute_identity` recognizes a generated id."""
    task_context = current_task_context.get()
    return f"lc_{uuid.uuid4()}" if task_context and task_context.path else str(uuid.uuid4())


PATCHES = (
    (ToolNode, "_arun_one", _run_tool_call),
    (message_module, "uuid", SimpleNamespace(uuid4=_generate_message_id)),
)
