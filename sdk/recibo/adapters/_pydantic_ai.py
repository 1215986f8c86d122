"""The adapter that runs a Pydantic AI Agent as a specialist."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic_ai import Agent, DeferredToolRequests, Embedder, RunContext, Tool
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.embeddings import EmbeddingModel
from pydantic_ai.embeddings.openai import OpenAIEmbeddingModel
from pydantic_ai.exceptions import OutputRetriesExceeded, ToolFailed, UsageLimitExceeded
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.models import Model, parse_model_id
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.settings import ModelSettings

from recibo.adapters import _gateway_clients as gateway_clients
from recibo.adapters.engine_selection import select_embedding_engine, select_engine
from recibo.adapters.run import AdapterRun, create_factory_type_error, intercept_methods
from recibo.agents._contract_tools import ContractTool, describe_failed_call
from recibo.errors import InvalidOutput, NonRetryable
from recibo.handlers import Context

# Pydantic AI derives a profile from the model's name, which an engine's name hides. With this profile it sends the
# `thinking` setting and returns reasoning items in a tool loop. The gateway adapts both to the engine's model.
_ENGINE_PROFILE = OpenAIModelProfile(supports_thinking=True, openai_supports_encrypted_reasoning_content=True)


class GatewayResponsesModel(OpenAIResponsesModel):
    """A model that sends Responses requests to the gateway with the credentials of the current run."""


class GatewayChatModel(OpenAIChatModel):
    """A model that sends Chat Completions requests to the gateway with the credentials of the current run."""


def create_pydantic_ai_model(
    engine: str | None, settings: ModelSettings | None = None, *, use_chat_completions: bool = False
) -> Model:
    """Create a model for `engine`, or for the default engine if it is None, with the default `settings`."""
    model_class = GatewayChatModel if use_chat_completions else GatewayResponsesModel
    return model_class(
        engine or gateway_clients.DEFAULT_ENGINE,
        provider=_create_provider(),
        profile=_ENGINE_PROFILE,
        settings=settings,
    )


def create_pydantic_ai_tool(tool: ContractTool) -> Tool[Any]:
    """Wrap `tool` in a Pydantic AI tool. An error result does not count towards the agent's tool retries."""

    async def invoke_tool(**arguments: Any) -> str:
        result = await tool.invoke(arguments)
        if result.is_error:
            raise ToolFailed(result.text)
        return result.text

    return Tool.from_schema(invoke_tool, tool.name, tool.description, tool.schema)


async def run_pydantic_ai_attempt(
    run: AdapterRun, factory: Callable[[Context], object], run_options: Callable[[Context], dict[str, Any]] | None
) -> object:
    """Run the Agent that `factory` returns, with the keyword arguments that `run_options` returns.

    Returns:
        The output of the agent's run, for the output parser.

    Raises:
        UsageError: `factory` returned another type.
        InvalidOutput: The output does not match the agent's `output_type`.
        NonRetryable: The run exceeded its `usage_limits`, or deferred a tool call.
    """
    agent = factory(run.ctx)
    if not isinstance(agent, AbstractAgent):
        raise create_factory_type_error(agent, "a Pydantic AI Agent")
    options: dict[str, Any] = {"conversation_id": run.ctx.conversation_id, "infer_name": False}
    options |= run_options(run.ctx) if run_options else {}
    prompt = run.text
    if options.get("output_type", agent.output_type) is str and run.answers.instruction:
        prompt += f"\n\n{run.answers.instruction}"
    try:
        output = (await agent.run(prompt, **options)).output
    except OutputRetriesExceeded as error:
        raise InvalidOutput("The output of the Pydantic AI agent does not match its `output_type`.") from error
    except UsageLimitExceeded as error:
        raise NonRetryable(f"{error} Set `usage_limits` in `run_options` if the agent needs more.") from error
    if isinstance(output, DeferredToolRequests):
        raise NonRetryable(
            "The Pydantic AI run deferred a tool call, which a specialist cannot resume. "
            "Use an effect with an approval, or `ask`, in the tool instead."
        )
    return output


def _create_provider() -> OpenAIProvider:
    return OpenAIProvider(openai_client=gateway_clients.get_async_client())


def _identify_model(model: Model | EmbeddingModel | str) -> tuple[str, str, str | None]:
    """Return the provider, the name and the base URL of `model`, which may be an id such as "openai:gpt-5"."""
    if not isinstance(model, str):
        return model.system, model.model_name, model.base_url
    provider, model_name = parse_model_id(model)
    # A suffix selects an API of the same provider, as in "openai-chat".
    return (provider or "openai").removesuffix("-chat").removesuffix("-responses"), model_name, None


def _get_gateway_model(run: AdapterRun, model: Model | str | None) -> Model:
    """Return `model` if it uses the gateway, and otherwise a replacement for its engine with the same settings."""
    if isinstance(model, GatewayResponsesModel | GatewayChatModel):
        return model
    if isinstance(model, FallbackModel):  # The engine's fallbacks apply instead.
        return _get_gateway_model(run, model.models[0])
    if model is None:
        return create_pydantic_ai_model(None)
    engine = select_engine(run, *_identify_model(model))
    if isinstance(model, str):
        return create_pydantic_ai_model(engine, use_chat_completions=model.startswith("openai-chat:"))
    return create_pydantic_ai_model(engine, model.settings, use_chat_completions=isinstance(model, OpenAIChatModel))


@dataclass
class _AttemptCapability(AbstractCapability[Any]):
    """Records the spans of one agent run, and routes the models that other capabilities select to the gateway."""

    run: AdapterRun
    agent_name: str | None

    async def resolve_model_id(self, ctx: Any, *, model_id: str) -> Model:
        return _get_gateway_model(self.run, model_id)

    def get_wrapper_model(self, model: Model) -> Model:
        return _get_gateway_model(self.run, model)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Callable[[], Awaitable[Any]]) -> Any:
        return await self.run.spans.agent(self.agent_name).around(handler)

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, handler: Callable[[Any], Any]
    ) -> Any:
        return await self.run.call_tool(call.tool_name, call.tool_call_id, call.args, lambda: handler(args))

    async def on_tool_execute_error(self, ctx: RunContext[Any], *, error: Exception, **_: Any) -> Any:
        text = describe_failed_call(error)
        raise ToolFailed(text) if text else error


@intercept_methods(Agent, "__init__")
def _defer_model_check(run: AdapterRun, method: Callable[..., None], agent: Agent, *args: Any, **options: Any) -> None:
    """Keep a model id as a string. Resolving it requires the provider's API key, which a worker does not have."""
    method(*args, **options | {"defer_model_check": True})


@intercept_methods(Agent, "iter")
def _iterate_agent(run: AdapterRun, method: Callable[..., Any], agent: Agent, *args: Any, **options: Any) -> Any:
    """Route a run to the gateway. Every way to run an agent calls `iter`, including for an agent that a tool runs."""
    capabilities = [*(options.get("capabilities") or ())]
    selects_model = any(
        isinstance(capability, AbstractCapability) and capability.get_model() is not None
        for capability in (agent.root_capability, *capabilities)
    )
    if options.get("model") or not selects_model:
        options["model"] = _get_gateway_model(run, options.get("model") or agent.model)
    return method(*args, **options | {"capabilities": [*capabilities, _AttemptCapability(run, agent.name)]})


@intercept_methods(Embedder, "embed")
async def _embed_through_gateway(
    run: AdapterRun, method: Callable[..., Any], embedder: Embedder, *args: Any, **options: Any
) -> Any:
    model = embedder.model
    if (engine := select_embedding_engine(run, *_identify_model(model))) is None:
        return await method(*args, **options)
    settings = None if isinstance(model, str) else model.settings
    with embedder.override(model=OpenAIEmbeddingModel(engine, provider=_create_provider(), settings=settings)):
        return await method(*args, **options)
