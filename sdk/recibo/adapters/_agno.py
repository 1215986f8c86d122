"""The adapter that runs an Agno Agent, Team or Workflow as a specialist."""

import asyncio
import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeGuard

from agno.agent import Agent
from agno.knowledge.embedder.openai import OpenAIEmbedder
from agno.models.base import Model
from agno.models.decision.base import DecisionModel
from agno.models.openai import OpenAILike
from agno.reasoning.manager import ReasoningManager
from agno.run.base import RunStatus
from agno.team import Team
from agno.tools.function import FunctionCall
from agno.workflow import Step, StepOutput, Workflow
from agno.workflow.step import _is_async_callable, _is_async_generator_function
from openai import AsyncOpenAI, OpenAI
from pydantic import BaseModel

from recibo.adapters import _gateway_clients as gateway_clients
from recibo.adapters._template_escaping import escape_templates, unescape_templates
from recibo.adapters.engine_selection import select_embedding_engine, select_engine
from recibo.adapters.run import AdapterRun, create_factory_type_error, intercept_methods, track_instances
from recibo.errors import NonRetryable
from recibo.handlers import Context
from recibo_contracts.errors import ReciboError

_SESSION_PREFIX = "recibo-call-"


class GatewayModel(OpenAILike):
    """An Agno model that sends its requests to the gateway with the credentials of the current run."""

    def get_client(self) -> OpenAI:
        return gateway_clients.get_sync_client()

    def get_async_client(self) -> AsyncOpenAI:
        return gateway_clients.get_async_client()


def create_model(engine: str | None, sampling: dict[str, Any] | None = None) -> GatewayModel:
    """Create a model for `engine`, or for the default engine if it is None, with the `sampling` parameters."""
    return GatewayModel(id=engine or gateway_clients.DEFAULT_ENGINE, retry_with_guidance=False, **sampling or {})


def create_embedder(engine: str, dimensions: int) -> OpenAIEmbedder:
    """Create an embedder that requests vectors of length `dimensions` from `engine`."""
    clients: dict[str, Any] = {
        "openai_client": gateway_clients.get_sync_client(),
        "async_client": gateway_clients.get_async_client(),
    }
    return OpenAIEmbedder(id=engine, dimensions=dimensions, **clients)


async def run_agno_attempt(run: AdapterRun, factory: Callable[[Context], object]) -> object:
    """Run a copy of the Agent, Team or Workflow that `factory` returns.

    Returns:
        The content of the Agno run, for the output parser.

    Raises:
        UsageError: `factory` returned another type.
        NonRetryable: The Agno run paused for human input.
        ReciboError: The Agno run or its last step failed.
    """
    template = factory(run.ctx)
    if not isinstance(template, Agent | Team | Workflow):
        raise create_factory_type_error(template, "an Agno Agent, Team or Workflow")
    runnable: Any = template.deep_copy()
    input: object = run.text
    if isinstance(runnable, Workflow):
        # Function steps receive the Pydantic model itself. Agno serializes it to JSON for agent steps.
        input = run.input if isinstance(run.input, BaseModel) else input
        if _is_sync_function(runnable.steps) and not inspect.isgeneratorfunction(runnable.steps):
            runnable.steps = _wrap_in_thread(runnable.steps)
    elif runnable.output_schema is None and run.answers.instruction:
        runnable.additional_context = (
            f"{runnable.additional_context or ''}\n{escape_templates(run.answers.instruction)}".strip()
        )
    result = await runnable.arun(input, session_id=run.ctx.conversation_id, stream=False)

    if result.status == RunStatus.paused:
        raise NonRetryable(
            "The Agno run paused for human input, which Recibo cannot resume. Call `ask` in a tool instead."
        )
    # Agno returns an error message as the content. The output parser must never repair that text into an output.
    last_step = (getattr(result, "step_results", None) or [None])[-1]
    if result.status != RunStatus.completed or (isinstance(last_step, StepOutput) and not last_step.success):
        raise ReciboError(f"The Agno run failed: {getattr(last_step, 'error', None) or result.content}")
    return unescape_templates(result.content)


def _is_sync_function(executor: object) -> TypeGuard[Callable[..., Any]]:
    """Return whether `executor` needs a thread. Agno would call it on the event loop, where it may not block."""
    return callable(executor) and not (_is_async_callable(executor) or _is_async_generator_function(executor))


def _wrap_in_thread(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)  # Agno selects the arguments by the function's signature.
    async def call_in_thread(*args: Any, **options: Any) -> Any:
        return await asyncio.to_thread(function, *args, **options)

    return call_in_thread


def _get_gateway_model(run: AdapterRun, model: Model | DecisionModel | None) -> Model:
    """Return a GatewayModel for the engine that serves `model`, with the same sampling parameters."""
    if model is None:
        return create_model(None)
    if isinstance(model, DecisionModel):
        raise NonRetryable(
            f"The Agno decision model '{model.id}' uses a protocol that the gateway does not support. Use a chat model."
        )
    if isinstance(model, GatewayModel):
        return model
    base_url = getattr(model, "base_url", None)
    engine = select_engine(run, model.provider or type(model).__name__, model.id, base_url and str(base_url))
    return create_model(engine, gateway_clients.read_sampling_parameters(model))


@intercept_methods(Model, "response", "aresponse", "response_stream", "aresponse_stream")
def _request_through_gateway(run: AdapterRun, method: Any, model: Model, *args: Any, **options: Any) -> Any:
    """Cover the models that are not an agent's attributes, such as that of a query transformer or one in a tool."""
    return method.func(_get_gateway_model(run, model), *args, **options)


@intercept_methods(ReasoningManager, "_detect_model_type")
def _get_reasoning_format(run: AdapterRun, method: Any, manager: ReasoningManager, model: Model) -> str:
    """Return the format of every GatewayModel. Agno skips a reasoning model whose class and id it does not know."""
    return "openai"


@intercept_methods(ReasoningManager, "_adetect_model_type")
async def _get_reasoning_format_async(run: AdapterRun, *arguments: Any) -> str:
    return _get_reasoning_format(run, *arguments)


@intercept_methods(
    OpenAIEmbedder,
    "response",
    "async_get_embedding",
    "async_get_embedding_and_usage",
    "async_get_embeddings_batch_and_usage",
)
def _embed_through_gateway(run: AdapterRun, method: Any, embedder: OpenAIEmbedder, *args: Any, **options: Any) -> Any:
    """Call `method` on a copy of `embedder` that uses the engine with the embedder's model."""
    is_routed = embedder.openai_client is gateway_clients.get_sync_client()
    if not is_routed and (engine := select_embedding_engine(run, "openai", embedder.id, embedder.base_url)):
        embedder = copy.copy(embedder)
        embedder.openai_client = gateway_clients.get_sync_client()
        embedder.async_client = gateway_clients.get_async_client()
        # `id` stays the model's name, from which Agno decides whether to send `dimensions`.
        embedder.request_params = (embedder.request_params or {}) | {"model": engine}
    return method.func(embedder, *args, **options)


track_instances(Agent, Team, Workflow)


def _isolate_session(run: AdapterRun, instance: Agent | Team | Workflow, options: dict[str, Any]) -> None:
    """Set a `session_id` in `options` that is unique to `run`, unless the user has set one.

    Agno stores a generated session id on the instance, so calls that share an instance would share a history.
    """
    if options.get("session_id") or not (instance.session_id or _SESSION_PREFIX).startswith(_SESSION_PREFIX):
        return
    options["session_id"] = f"{_SESSION_PREFIX}{run.id}-{id(instance):x}"
    if run.owns_instance(instance):
        instance.session_id = options["session_id"]


@intercept_methods(Workflow, "run", "arun")
def _run_workflow(run: AdapterRun, method: Callable[..., Any], workflow: Workflow, *args: Any, **options: Any) -> Any:
    _isolate_session(run, workflow, options)
    return method(*args, **options)


@intercept_methods(Agent, "run", "arun")
@intercept_methods(Team, "run", "arun")
def _run_agent(run: AdapterRun, method: Callable[..., Any], agent: Agent | Team, input: Any, **options: Any) -> Any:
    _isolate_session(run, agent, options)
    agent.model = _get_gateway_model(run, agent.model)
    agent.retries, agent.fallback_models, agent.fallback_config = 0, None, None
    # Also replace the parser and reasoning models, and the models of the memory, summary and compression managers.
    for name, attribute in list(vars(agent).items()):
        if isinstance(attribute, Model):
            setattr(agent, name, _get_gateway_model(run, attribute))
        elif isinstance(getattr(attribute, "model", None), Model):
            attribute.model = _get_gateway_model(run, attribute.model)
    input = escape_templates(input) if isinstance(input, str) else input
    return run.spans.agent(agent.name).around(
        lambda: method(input, **options), lambda result: getattr(result, "status", None) == RunStatus.error
    )


@intercept_methods(FunctionCall, "execute", "aexecute")
def _execute_tool(run: AdapterRun, method: Callable[[], Any], call: FunctionCall) -> Any:
    return run.call_tool(
        call.function.name,
        call.call_id,
        call.arguments,
        method,
        lambda result: result.status != "success",
        lambda result: result.result,
    )


@intercept_methods(Step, "execute", "execute_stream", "aexecute_stream")
def _execute_step_once(run: AdapterRun, method: Callable[..., Any], step: Step, *args: Any, **options: Any) -> Any:
    step.max_retries = 0
    return run.spans.node(step.name or "step").around(
        lambda: method(*args, **options), lambda output: isinstance(output, StepOutput) and not output.success
    )


@intercept_methods(Step, "aexecute")
async def _execute_step_or_fail(
    run: AdapterRun, method: Callable[..., Any], step: Step, *args: Any, **options: Any
) -> StepOutput:
    """Execute `step`, and fail the attempt if the step fails.

    By default, a workflow continues after a failed step and passes the error message to the next step as input.
    """
    try:
        output: StepOutput = await (
            asyncio.to_thread(step.execute, *args, **options)
            if _is_sync_function(step.executor)
            else _execute_step_once(run, method, step, *args, **options)
        )
    except Exception as error:
        run.fail_attempt(error)
    if not output.success and step.executor is None and not step.skip_on_failure:
        run.fail_attempt(ReciboError(f"The step '{step.name}' failed: {output.error}"))
    return output
