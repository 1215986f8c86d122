"""Restarts a graph task's context when its `RetryPolicy` runs it again, and keeps its attempt count durable."""

from typing import Any

from langgraph._internal import _constants as keys
from langgraph.pregel import _retry
from langgraph.pregel._algo import LazyAtomicCounter
from langgraph.runtime import Runtime

from recibo_orchestrator.langgraph_integration.patches.context import (
    current_task_state,
    get_task_context,
    replace_subgraph_counter,
)
from recibo_orchestrator.langgraph_integration.task_failures import delete_failure_records

_original_prepare_retry = _retry._reset_interrupt_counter
_original_patch_execution_info = Runtime.patch_execution_info


def _prepare_retry(config: Any) -> Any:
    """Make the node's next attempt count its calls and subgraphs from zero."""
    config = _original_prepare_retry(config)
    if context := get_task_context(config[keys.CONF].get(keys.CONFIG_KEY_TASK_ID)):
        context.execution.withdrawals.revoke_withdrawals(context)
        delete_failure_records(context.execution.checkpointer, context.path)
        context.restart()
        if retry_state := current_task_state.get().retry_state:
            retry_state.record_failure()
        return replace_subgraph_counter(config, LazyAtomicCounter())
    return config


def _patch_execution_info(runtime: Any, **fields: Any) -> Any:
    is_current_task = runtime.execution_info and get_task_context(runtime.execution_info.task_id)
    if is_current_task and (retry_state := current_task_state.get().retry_state):
        retry_state.adjust_execution_info(fields)
    return _original_patch_execution_info(runtime, **fields)


PATCHES = (
    (_retry, "_reset_interrupt_counter", _prepare_retry),
    (Runtime, "patch_execution_info", _patch_execution_info),
)
