"""Which engines may serve a caller's request. It does no I/O, so the test kit uses it too."""

from recibo_contracts.config.workspace import Workspace
from recibo_contracts.ids import suggest_name
from recibo_gateway.errors import GatewayError
from recibo_gateway.providers.model_request import ModelRequest


def list_fallback_chain(
    workspace: Workspace, caller_name: str, is_graph_node: bool, request: ModelRequest
) -> list[str]:
    """Return the name of the requested engine, followed by those of its fallbacks that the caller may use.

    `caller_name` is a flow's name if `is_graph_node` is true, and otherwise a specialist's or an effect's.
    """
    name, engines = request.body["model"], workspace.engines
    if not is_graph_node:
        allowed_names = workspace.list_allowed_engines(caller_name)
    else:
        flow = workspace.flows.get(caller_name)
        allowed_names = flow.list_allowed_engines(engines) if flow else []
    if name not in engines:
        raise GatewayError(
            "model_forbidden", f"There is no engine '{name}' in recibo.yaml. {suggest_name(name, allowed_names)}"
        )
    if name not in allowed_names:
        alternatives = f"It may use: {', '.join(allowed_names)}." if allowed_names else "It may use none."
        raise GatewayError(
            "model_forbidden", f"The `engines` and `data` of '{caller_name}' forbid the engine '{name}'. {alternatives}"
        )
    primary = engines[name]
    chain = [name for name in dict.fromkeys((name, *primary.fallback)) if name in allowed_names]
    if request.operation == "embeddings":  # Vectors from another model look valid but are not comparable.
        return [name for name in chain if engines[name].model == primary.model]
    return chain
