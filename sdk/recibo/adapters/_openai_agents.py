"""The adapter that runs an Agent of the OpenAI Agents SDK as a specialist."""

import functools
import json
from collections.abc import Callable
from typing import Any

import agents.tool
from agents import (
    Agent,
    FunctionTool,
    ItemHelpers,
    MaxTurnsExceeded,
    Model,
    ModelBehaviorError,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunErrorHandlerInput,
    Runner,
    set_tracing_disabled,
)
from agents.models import openai_responses
from agents.run import AgentRunner
from agents.run_internal import turn_preparation
from agents.run_internal.tool_execution import _FunctionToolBatchExecutor
from openai.types.responses import Response

from recibo.adapters import _gateway_clients as gateway_clients
from recibo.adapters.engine_selection import select_engine
from recibo.adapters.run import AdapterRun, create_factory_type_error, intercept_methods
from recibo.agents._contract_tools import ContractTool, describe_failed_call
from recibo.errors import InvalidOutput, NonRetryable
from recibo.handlers import Context

# The SDK uploads traces to OpenAI by default, and may have read its opt-out variable before that was set.
set_tracing_disabled(True)


class GatewayResponsesModel(OpenAIResponsesModel):
    """A model that sends Responses requests to the gateway with the credentials of the current run."""


class GatewayChatModel(OpenAIChatCompletionsModel):
    """A model that sends Chat Completions requests to the gateway with the credentials of the current run."""


class _TruncatedResponse(ModelBehaviorError):
    """A model's response reached the token limit. `text` is the part that was generated."""

    def __init__(self, text: str) -> None:
        super().__init__("The model's response reached the token limit.")
        self.text = text


# The SDK compares models by identity to detect that an agent's model changed during a turn.
@functools.cache
def get_openai_agents_model(engine: str | None, *, use_chat_completions: bool = False) -> Model:
    """Return the process-wide model for `engine`, or for the default engine if it is None."""
    model_class = GatewayChatModel if use_chat_completions else GatewayResponsesModel
    return model_class(engine or gateway_clients.DEFAULT_ENGINE, gateway_clients.get_async_client())


def create_openai_agents_tool(tool: ContractTool) -> FunctionTool:
    """Wrap `tool` in a function tool. It is not strict, because strict mode rejects optional fields and mappings."""

    async def invoke_tool(context: object, arguments_json: str) -> str:
        try:
            arguments = json.loads(arguments_json or "{}")
        except ValueError:
            arguments = None
        if not isinstance(arguments, dict):
            return "Error: The arguments are not a JSON object."
        return (await tool.invoke(arguments)).text

    return FunctionTool(tool.name, tool.description, tool.schema, invoke_tool, strict_json_schema=False)


async def run_openai_agents_attempt(
    run: AdapterRun, factory: Callable[[Context], object], run_options: Callable[[Context], dict[str, Any]] | None
) -> object:
    """Run the Agent that `factory` returns, with the keyword arguments that `run_options` returns.

    Returns:
        The final output of the run, for the output parser.

    Raises:
        UsageError: `factory` returned another type.
        InvalidOutput: The model's response is invalid and has no text to repair.
        NonRetryable: The run exceeded its `max_turns`, or paused for the approval of a tool call.
    """
    agent = factory(run.ctx)
    if not isinstance(agent, Agent):
        raise create_factory_type_error(agent, "an Agent of the OpenAI Agents SDK")
    prompt = run.text
    if agent.output_type in (None, str) and run.answers.instruction:
        prompt += f"\n\n{run.answers.instruction}"
    # The SDK removes the response from the error for an invalid output, but passes it to this error handler first.
    invalid_outputs: list[RunErrorHandlerInput[Any]] = []
    options = dict(run_options(run.ctx)) if run_options else {}
    options["error_handlers"] = {"invalid_final_output": invalid_outputs.append} | (options.get("error_handlers") or {})
    try:
        result = await Runner.run(agent, prompt, **options)
    except _TruncatedResponse as error:
        return error.text
    except ModelBehaviorError as error:
        if not invalid_outputs:
            raise InvalidOutput(f"The model's response is invalid: {error}") from error
        items = invalid_outputs[-1].run_data.raw_responses[-1].output
        return "".join(ItemHelpers.extract_last_text(item) or "" for item in items)
    except MaxTurnsExceeded as error:
        raise NonRetryable(f"{error}. Set `max_turns` in `run_options` if the agent needs more.") from error
    if result.interruptions:
        raise NonRetryable(
            "The run paused for the approval of a tool call, which a specialist cannot resume. "
            "Use an effect with an approval, or `ask`, in the tool instead."
        )
    return result.final_output


@intercept_methods(turn_preparation, "get_model_selection")
def _select_gateway_model(run: AdapterRun, method: Callable[..., Any], agent: Agent, run_config: object) -> Model:
    """Replace the model of every agent, including those that a handoff, a tool or a guardrail runs."""
    model = method(run_config)
    if isinstance(model, GatewayResponsesModel | GatewayChatModel):
        return model
    if model is None:
        return get_openai_agents_model(None)
    if isinstance(model, OpenAIResponsesModel | OpenAIChatCompletionsModel):
        engine = select_engine(run, "openai", model.model, str(model._client.base_url))
        return get_openai_agents_model(engine, use_chat_completions=isinstance(model, OpenAIChatCompletionsModel))
    # The SDK's LiteLLM and any-llm models, and their ids, have the form "[library/][provider/]name".
    model_id = model if isinstance(model, str) else str(getattr(model, "model", type(model).__name__))
    provider, separator, name = model_id.removeprefix("litellm/").removeprefix("any-llm/").partition("/")
    return get_openai_agents_model(select_engine(run, *((provider, name) if separator else ("openai", provider))))


@intercept_methods(AgentRunner, "run")
def _run_agent(run: AdapterRun, method: Any, runner: AgentRunner, agent: Agent, *args: Any, **options: Any) -> Any:
    return run.spans.agent(agent.name).around(lambda: method(agent, *args, **options))


@intercept_methods(_FunctionToolBatchExecutor, "_execute_single_tool_body")
def _execute_tool(run: AdapterRun, method: Callable[..., Any], executor: object, **options: Any) -> Any:
    call = options["tool_call"]
    return run.call_tool(call.name, call.call_id, call.arguments, lambda: method(**options))


@intercept_methods(agents.tool, "default_tool_error_function")
def _describe_tool_error(run: AdapterRun, method: Callable[..., str], context: object, error: Exception) -> str:
    """Report why an effect was not applied. The SDK's default message for a tool's exception gives no reason."""
    return describe_failed_call(error) or method(error)


@intercept_methods(openai_responses, "response_terminal_failure_error")
def _preserve_truncated_text(
    run: AdapterRun, method: Callable[..., Exception], event_type: str, response: Response | None
) -> Exception:
    """Return an error with the text of an incomplete response, which a repair request needs and the SDK discards."""
    is_truncated = response and response.status == "incomplete" and response.output_text
    if response and is_truncated and all(item.type in ("message", "reasoning") for item in response.output):
        return _TruncatedResponse(response.output_text)
    return method(response)
