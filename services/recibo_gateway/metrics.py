"""The gateway's Prometheus metrics. Each replica counts its own requests."""

from typing import Literal, get_args

from prometheus_client import Counter

from recibo_contracts.config.workspace import Workspace
from recibo_gateway.providers.pricing import TokenUsage

RequestOutcome = Literal["ok", "failed", "cached", "replayed", "refused"]

_TOKENS = Counter("recibo_model_tokens", "Tokens that providers reported.", ["capability", "engine", "direction"])
_COST = Counter("recibo_model_cost_dollars", "What those tokens cost, where it is known.", ["capability", "engine"])
_REQUESTS = Counter("recibo_model_requests", "Requests to models, once for each engine asked.", ["engine", "outcome"])


def initialize_series(workspace: Workspace) -> None:
    """Export every series at zero, because Prometheus's `rate()` needs a sample from before the first increment."""
    for engine in workspace.engines:
        for outcome in get_args(RequestOutcome):
            _REQUESTS.labels(engine, outcome)
    for capability in workspace.workers:
        for engine in workspace.list_allowed_engines(capability):
            count_usage(capability, engine, TokenUsage(), 0)
    for name, flow in workspace.flows.items():
        for engine in flow.list_allowed_engines(workspace.engines):
            count_usage(name, engine, TokenUsage(), 0)


def count_request(engine: str, outcome: RequestOutcome) -> None:
    _REQUESTS.labels(engine, outcome).inc()


def count_usage(capability: str, engine: str, usage: TokenUsage, dollars: float) -> None:
    _TOKENS.labels(capability, engine, "input").inc(usage.input_tokens)
    _TOKENS.labels(capability, engine, "output").inc(usage.output_tokens)
    _COST.labels(capability, engine).inc(dollars)
