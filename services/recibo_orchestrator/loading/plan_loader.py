"""Builds a plan from its entry in the workspace file."""

from collections.abc import Callable
from typing import Any

from recibo import plans
from recibo.plans.fitting import PlanError
from recibo_contracts.config.base import ConfigError, ConfigPath
from recibo_contracts.config.plans import PlanEntry, SubRunEntry
from recibo_orchestrator.loading.flow_dependencies import FlowDependencies

_PLAN_TYPES: dict[str, Callable[..., plans.Plan]] = {
    "workflow": plans.WorkflowPlan,
    "deliberation": plans.DeliberationPlan,
    "agentic_loop": plans.AgenticLoopPlan,
    "composite": plans.CompositePlan,
    "map_reduce": plans.MapReducePlan,
    "critique": plans.CritiquePlan,
    "vote": plans.VotePlan,
}
_REFERENCE_FIELDS = {
    *("steps", "synthesiser", "participants", "leader", "router", "runs"),
    *("mapper", "reducer", "drafter", "critic", "voters"),
}


def load_declared_plan(entry: PlanEntry, config_path: ConfigPath, dependencies: FlowDependencies) -> plans.Plan:
    (kind,) = entry.selected_variants
    declaration, config_path = getattr(entry, kind), (*config_path, kind)
    rules = dependencies.load_rules(declaration, config_path)
    fields = {
        name: _resolve_reference(value, (*config_path, name), dependencies) if name in _REFERENCE_FIELDS else value
        for name, value in declaration
    }
    try:
        return _PLAN_TYPES[kind](**fields | {"interceptors": rules.interceptors, "policies": rules.policies})
    except PlanError as error:
        raise ConfigError((*config_path, *error.place), error.problem) from None


def _resolve_reference(value: Any, config_path: ConfigPath, dependencies: FlowDependencies) -> Any:
    match value:
        case tuple():
            return [
                _resolve_reference(item, (*config_path, str(index)), dependencies) for index, item in enumerate(value)
            ]
        case PlanEntry():
            return load_declared_plan(value, config_path, dependencies)
        case SubRunEntry():
            plan = _resolve_reference(value.plan, (*config_path, "plan"), dependencies)
            return plans.SubRun(plan, input_key=value.input_key, output_key=value.output_key)
        case str():
            return (
                dependencies.import_object(value, config_path)
                if ":" in value
                else dependencies.load_contract(value, config_path)
            )
    return None
