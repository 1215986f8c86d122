"""Adapters that run the agents of other frameworks as specialists, and that give them effects as tools.

A framework is imported only when one of its functions in this module is called.
"""

import functools
import os
from collections.abc import Callable
from typing import Any, Literal

lazy import agents
lazy import pydantic_ai
lazy from agno.agent import Agent
lazy from agno.knowledge.embedder.openai import OpenAIEmbedder
lazy from agno.models.openai import OpenAILike
lazy from agno.team import Team
lazy from agno.tools import Toolkit
lazy from agno.workflow import Workflow
lazy from crewai import Crew, Flow
lazy from crewai.llms.providers.openai.completion import OpenAICompletion
lazy from crewai.tools import BaseTool
lazy from langgraph.graph import StateGraph
lazy from langgraph.pregel import Pregel

from recibo._internal.extras import require_extra
from recibo.contracts import Capability, Effect
from recibo.handlers import Context, SpecialistPort
from recibo_contracts.errors import UsageError
lazy from recibo.adapters._agno import create_embedder, create_model, run_agno_attempt
lazy from recibo.adapters._agno_tools import create_agno_tool
lazy from recibo.adapters._crewai import create_llm, run_crewai_attempt
lazy from recibo.adapters._crewai_tools import create_crewai_tool
lazy from recibo.adapters._langgraph import run_graph_attempt
lazy from recibo.adapters._openai_agents import (
    create_openai_agents_tool,
    get_openai_agents_model,
    run_openai_agents_attempt,
)
lazy from recibo.adapters._pydantic_ai import create_pydantic_ai_model, create_pydantic_ai_tool, run_pydantic_ai_attempt
lazy from recibo.adapters.run import adapt, get_current_run
lazy from recibo.agents._contract_tools import create_effect_tool

# CrewAI also obeys OTEL_SDK_DISABLED, but that variable would disable Recibo's tracing too.
TELEMETRY_OPT_OUT_VARIABLES = {
    "agno": {"AGNO_TELEMETRY": "false"},
    "crewai": {
        "CREWAI_DISABLE_TELEMETRY": "true",
        "CREWAI_DISABLE_TRACKING": "true",
        "CREWAI_DISABLE_VERSION_CHECK": "true",
        "CREWAI_TRACING_ENABLED": "false",
    },
    "openai-agents": {"OPENAI_AGENTS_DISABLE_TRACING": "true"},
    "pydantic-ai": {"PYDANTIC_AI_NO_BANNER": "true", "PYDANTIC_AI_NO_VERSION_CHECK": "true"},
}

# The `*_specialist` functions use `functools.partial` and not a lambda, so that the lazy import resolves when the
# specialist is defined. The adapter's patches are then installed, and an import error is raised, before the first call.


def agno_specialist[In, Out](
    capability: Capability[In, Out], factory: Callable[[Context], Agent | Team | Workflow]
) -> SpecialistPort[In, Out]:
    """Create a specialist that serves a capability with an Agno Agent, Team or Workflow.

    The Agno `session_id` is the call's `conversation_id`.

    Args:
        capability: The capability to serve.
        factory: Called with the handler's context for each attempt. It may return the same object every time, because
            the adapter runs a copy.

    Returns:
        The specialist to reference as `handler` in recibo.yaml.

    Raises:
        UsageError: `capability` is not a Capability, or `factory` is not callable.
        SetupError: The extra `agno` is missing or has an unsupported version.
    """
    _check_arguments("agno_specialist", capability, factory)
    _prepare_framework_import("agno")
    return adapt(capability, functools.partial(run_agno_attempt, factory=factory))


def crewai_specialist[In, Out](
    capability: Capability[In, Out], factory: Callable[[Context], Crew | Flow[Any]]
) -> SpecialistPort[In, Out]:
    """Create a specialist that serves a capability with a CrewAI Crew or Flow.

    A crew receives each input field under its name, and the whole input as `input`. A flow receives the fields in its
    state, or an input without fields as `input`.

    Args:
        capability: The capability to serve.
        factory: Called with the handler's context for each attempt. It may return the same object every time, because
            the adapter runs a copy.

    Returns:
        The specialist to reference as `handler` in recibo.yaml.

    Raises:
        UsageError: `capability` is not a Capability, or `factory` is not callable.
        SetupError: The extra `crewai` is missing or has an unsupported version.
    """
    _check_arguments("crewai_specialist", capability, factory)
    _prepare_framework_import("crewai")
    return adapt(capability, functools.partial(run_crewai_attempt, factory=factory))


def pydantic_ai_specialist[In, Out](
    capability: Capability[In, Out],
    factory: Callable[[Context], pydantic_ai.agent.AbstractAgent[Any, Any]],
    *,
    run_options: Callable[[Context], dict[str, Any]] | None = None,
) -> SpecialistPort[In, Out]:
    """Create a specialist that serves a capability with a Pydantic AI Agent.

    Args:
        capability: The capability to serve.
        factory: Called with the handler's context for each attempt. It may return the same agent every time.
        run_options: Called with the handler's context for each attempt. It returns keyword arguments for
            `Agent.run`, such as `deps` and `usage_limits`.

    Returns:
        The specialist to reference as `handler` in recibo.yaml.

    Raises:
        UsageError: `capability` is not a Capability, or `factory` or `run_options` is not callable.
        SetupError: The extra `pydantic-ai` is missing or has an unsupported version.
    """
    _check_arguments("pydantic_ai_specialist", capability, factory, run_options)
    _prepare_framework_import("pydantic-ai")
    return adapt(capability, functools.partial(run_pydantic_ai_attempt, factory=factory, run_options=run_options))


def openai_agents_specialist[In, Out](
    capability: Capability[In, Out],
    factory: Callable[[Context], agents.Agent[Any]],
    *,
    run_options: Callable[[Context], dict[str, Any]] | None = None,
) -> SpecialistPort[In, Out]:
    """Create a specialist that serves a capability with an Agent of the OpenAI Agents SDK.

    Args:
        capability: The capability to serve.
        factory: Called with the handler's context for each attempt. It may return the same agent every time.
        run_options: Called with the handler's context for each attempt. It returns keyword arguments for
            `Runner.run`, such as `context` and `max_turns`.

    Returns:
        The specialist to reference as `handler` in recibo.yaml.

    Raises:
        UsageError: `capability` is not a Capability, or `factory` or `run_options` is not callable.
        SetupError: The extra `openai-agents` is missing or has an unsupported version.
    """
    _check_arguments("openai_agents_specialist", capability, factory, run_options)
    _prepare_framework_import("openai-agents")
    return adapt(capability, functools.partial(run_openai_agents_attempt, factory=factory, run_options=run_options))


def graph_specialist[In, Out](
    capability: Capability[In, Out],
    factory: Callable[[Context], StateGraph[Any, Any, Any, Any] | Pregel[Any, Any, Any, Any]],
    *,
    max_steps: int = 50,
) -> SpecialistPort[In, Out]:
    """Create a specialist that serves a capability with a LangGraph graph, which runs without checkpoints.

    Args:
        capability: The capability to serve.
        factory: Called with the handler's context for each attempt. It returns a compiled or uncompiled graph.
        max_steps: The graph's recursion limit. A call that exceeds it fails and is not retried.

    Returns:
        The specialist to reference as `handler` in recibo.yaml.

    Raises:
        UsageError: `capability` is not a Capability, `factory` is not callable, or `max_steps` is less than 1.
    """
    if max_steps < 1:
        raise UsageError(f"`max_steps` must be 1 or more, not {max_steps}.")
    _check_arguments("graph_specialist", capability, factory)
    return adapt(capability, functools.partial(run_graph_attempt, factory=factory, max_steps=max_steps))


def agno_model(engine: str | None = None) -> OpenAILike:
    """Create an Agno model that sends its requests through the gateway.

    Args:
        engine: The name of an engine in recibo.yaml. The default is the specialist's first engine.

    Returns:
        A model that holds no API key, so all calls may share it.

    Raises:
        SetupError: The extra `agno` is missing or has an unsupported version.
    """
    _prepare_framework_import("agno")
    return create_model(engine)


def agno_embedder(engine: str, *, dimensions: int) -> OpenAIEmbedder:
    """Create an embedder for an Agno vector store that sends its requests through the gateway.

    Args:
        engine: The name of an engine in recibo.yaml.
        dimensions: The length of each embedding vector.

    Returns:
        An embedder that works only while an adapter serves a call.

    Raises:
        SetupError: The extra `agno` is missing or has an unsupported version.
    """
    _prepare_framework_import("agno")
    return create_embedder(engine, dimensions)


def crewai_llm(engine: str | None = None) -> OpenAICompletion:
    """Create a CrewAI LLM that sends its requests through the gateway.

    Args:
        engine: The name of an engine in recibo.yaml. The default is the specialist's first engine.

    Returns:
        An LLM that holds no API key, so all calls may share it.

    Raises:
        SetupError: The extra `crewai` is missing or has an unsupported version.
    """
    _prepare_framework_import("crewai")
    return create_llm(engine)


def pydantic_ai_model(engine: str | None = None) -> pydantic_ai.models.Model:
    """Create a Pydantic AI model that sends its requests through the gateway.

    Args:
        engine: The name of an engine in recibo.yaml. The default is the specialist's first engine.

    Returns:
        A model that holds no API key, so all calls may share it.

    Raises:
        SetupError: The extra `pydantic-ai` is missing or has an unsupported version.
    """
    _prepare_framework_import("pydantic-ai")
    return create_pydantic_ai_model(engine)


def openai_agents_model(engine: str | None = None) -> agents.Model:
    """Create a model of the OpenAI Agents SDK that sends its requests through the gateway.

    Args:
        engine: The name of an engine in recibo.yaml. The default is the specialist's first engine.

    Returns:
        A model that holds no API key, so all calls may share it.

    Raises:
        SetupError: The extra `openai-agents` is missing or has an unsupported version.
    """
    _prepare_framework_import("openai-agents")
    return get_openai_agents_model(engine)


def agno_effect_tool[In](
    effect: Effect[In, Any],
    *,
    name: str | None = None,
    description: str | None = None,
    key: Callable[[In], str] | None = None,
    undo: Effect[Any, Any] | None = None,
    evidence: Callable[[In], Any] | None = None,
) -> Toolkit:
    """Create an Agno tool that performs an effect, as `effect_tool` does for LangChain.

    Args:
        effect: The effect to perform. The specialist's entry must list it in `effects`.
        name: The tool's name. The default is the contract's name.
        description: The description that the model receives. The default is derived from the contract.
        key: A function that computes a business key from the input.
        undo: The compensating effect, as in `perform`.
        evidence: A function that computes the `evidence` of `perform` from the input.

    Returns:
        An item for an agent's `tools`. It reports invalid arguments and failed calls to the model as error messages.

    Raises:
        UsageError: `effect` is not an `Effect`, `key` or `evidence` is not callable, or `name` is invalid.
        SetupError: The extra `agno` is missing or has an unsupported version.
    """
    _prepare_framework_import("agno")
    return create_agno_tool(create_effect_tool(effect, name, description, key, undo, evidence))


def crewai_effect_tool[In](
    effect: Effect[In, Any],
    *,
    name: str | None = None,
    description: str | None = None,
    key: Callable[[In], str] | None = None,
    undo: Effect[Any, Any] | None = None,
    evidence: Callable[[In], Any] | None = None,
) -> BaseTool:
    """Create a CrewAI tool that performs an effect, as `effect_tool` does for LangChain.

    Args:
        effect: The effect to perform. The specialist's entry must list it in `effects`.
        name: The tool's name. The default is the contract's name.
        description: The description that the model receives. The default is derived from the contract.
        key: A function that computes a business key from the input.
        undo: The compensating effect, as in `perform`.
        evidence: A function that computes the `evidence` of `perform` from the input.

    Returns:
        An item for an agent's `tools`. It reports invalid arguments and failed calls to the model as error messages.

    Raises:
        UsageError: `effect` is not an `Effect`, `key` or `evidence` is not callable, or `name` is invalid.
        SetupError: The extra `crewai` is missing or has an unsupported version.
    """
    _prepare_framework_import("crewai")
    return create_crewai_tool(create_effect_tool(effect, name, description, key, undo, evidence))


def pydantic_ai_effect_tool[In](
    effect: Effect[In, Any],
    *,
    name: str | None = None,
    description: str | None = None,
    key: Callable[[In], str] | None = None,
    undo: Effect[Any, Any] | None = None,
    evidence: Callable[[In], Any] | None = None,
) -> pydantic_ai.Tool[Any]:
    """Create a Pydantic AI tool that performs an effect, as `effect_tool` does for LangChain.

    Args:
        effect: The effect to perform. The specialist's entry must list it in `effects`.
        name: The tool's name. The default is the contract's name.
        description: The description that the model receives. The default is derived from the contract.
        key: A function that computes a business key from the input.
        undo: The compensating effect, as in `perform`.
        evidence: A function that computes the `evidence` of `perform` from the input.

    Returns:
        An item for an agent's `tools`. It reports invalid arguments and failed calls to the model as error messages.

    Raises:
        UsageError: `effect` is not an `Effect`, `key` or `evidence` is not callable, or `name` is invalid.
        SetupError: The extra `pydantic-ai` is missing or has an unsupported version.
    """
    _prepare_framework_import("pydantic-ai")
    return create_pydantic_ai_tool(create_effect_tool(effect, name, description, key, undo, evidence))


def openai_agents_effect_tool[In](
    effect: Effect[In, Any],
    *,
    name: str | None = None,
    description: str | None = None,
    key: Callable[[In], str] | None = None,
    undo: Effect[Any, Any] | None = None,
    evidence: Callable[[In], Any] | None = None,
) -> agents.FunctionTool:
    """Create a tool of the OpenAI Agents SDK that performs an effect, as `effect_tool` does for LangChain.

    Args:
        effect: The effect to perform. The specialist's entry must list it in `effects`.
        name: The tool's name. The default is the contract's name.
        description: The description that the model receives. The default is derived from the contract.
        key: A function that computes a business key from the input.
        undo: The compensating effect, as in `perform`.
        evidence: A function that computes the `evidence` of `perform` from the input.

    Returns:
        An item for an agent's `tools`. It reports invalid arguments and failed calls to the model as error messages.

    Raises:
        UsageError: `effect` is not an `Effect`, `key` or `evidence` is not callable, or `name` is invalid.
        SetupError: The extra `openai-agents` is missing or has an unsupported version.
    """
    _prepare_framework_import("openai-agents")
    return create_openai_agents_tool(create_effect_tool(effect, name, description, key, undo, evidence))


def current_input[In](capability: Capability[In, Any]) -> In:
    """Return the input of the current call, so that a model does not have to copy it into a tool's arguments.

    Args:
        capability: The capability that the adapter is serving. It determines the type of the result.

    Returns:
        The call's validated input.

    Raises:
        UsageError: No adapter is serving a call in this context, or the call is for another capability.
    """
    run = get_current_run()
    if run.capability.name != capability.name:
        raise UsageError(
            f"Cannot read the input of '{capability.name}': the current call is for '{run.capability.name}'. "
            "Pass that capability to `current_input`."
        )
    input: In = run.input
    return input


def _check_arguments(function_name: str, capability: object, factory: object, run_options: object = None) -> None:
    if not isinstance(capability, Capability):
        raise UsageError(f"The first argument of {function_name} must be a Capability, not {capability!r}.")
    if not callable(factory):
        type_name = type(factory).__name__
        raise UsageError(f"{function_name} takes a function that returns the {type_name}, as in `lambda ctx: ...`.")
    if run_options is not None and not callable(run_options):
        raise UsageError(f"`run_options` takes a function that returns a dict, not {type(run_options).__name__}.")


def _prepare_framework_import(extra: Literal["agno", "crewai", "openai-agents", "pydantic-ai"]) -> None:
    """Check that `extra` is installed and disable its telemetry. Call this before using a name from its adapter."""
    require_extra(extra, "This adapter")
    os.environ.update(TELEMETRY_OPT_OUT_VARIABLES[extra])
