"""Builds the `RunnableConfig` of an execution from its stored caller context."""

from typing import Any

from recibo.langchain._graph_user import GraphUser
from recibo_contracts.messages import CallerContext
from recibo_contracts.run_config import remove_reserved_keys, remove_reserved_metadata
from recibo_contracts.serialization.exact_json import replace_rounded_floats
from recibo_orchestrator.loading.context_schema import CALLER_FIELD
from recibo_orchestrator.loading.flow_loader import LoadedFlow


def build_graph_config(
    flow: LoadedFlow, execution_id: str, conversation_id: str, caller: str, caller_context: CallerContext
) -> dict[str, Any]:
    """Return the config without a checkpointer. No stored value can replace a key of LangGraph or Recibo."""
    stored_user, run_config = caller_context.user, caller_context.config
    user = (
        GraphUser(stored_user.identity, stored_user.permissions, replace_rounded_floats(stored_user.attributes))
        if stored_user
        else GraphUser(caller, caller_context.roles, {})
    )
    values = (run_config.configurable if run_config else {}) | caller_context.fields
    configurable = replace_rounded_floats(remove_reserved_keys(values)) if values else {}
    if flow.context_schema.caller_as != CALLER_FIELD:
        configurable |= remove_reserved_keys({flow.context_schema.caller_as: caller})
    configurable |= {"thread_id": conversation_id, "graph_id": flow.name, **user.to_configurable()}
    # LangGraph resumes instead of starting over when the head checkpoint has this `run_id`.
    config: dict[str, Any] = {"configurable": configurable, "metadata": {"run_id": execution_id}}
    if run_config:
        ids = {"assistant_id": run_config.assistant_id, "run_id": run_config.run_id}
        configurable |= {key: value for key, value in ids.items() if value}
        config["metadata"] |= replace_rounded_floats(remove_reserved_metadata(run_config.metadata))
        config["tags"] = list(run_config.tags)
        if run_config.recursion_limit:
            config["recursion_limit"] = run_config.recursion_limit
    return config
