"""The adapter that runs a CrewAI Crew or Flow as a specialist."""

import asyncio
import copy
import json
import re
import uuid
from collections.abc import Callable
from typing import Any

from crewai import Agent, Crew, Flow, Task
from crewai.agents.agent_executor import AgentExecutor
from crewai.crews.crew_output import CrewOutput
from crewai.execution import set_execution_uuid
from crewai.hooks.dispatch import InterceptionPoint, scoped_hooks
from crewai.lite_agent_output import LiteAgentOutput
from crewai.telemetry import Telemetry
from crewai.utilities.agent_utils import extract_tool_call_info
from crewai.utilities.converter import ConverterError
from crewai.utilities.task_output_storage_handler import TaskOutputStorageHandler

from recibo.adapters._crewai_models import create_llm as create_llm
from recibo.adapters._crewai_models import get_gateway_llm
from recibo.adapters._template_escaping import escape_templates, unescape_templates
from recibo.adapters.run import (
    AdapterRun,
    AttemptStopped,
    create_factory_type_error,
    intercept_methods,
    track_instances,
)
from recibo.errors import InvalidOutput, NonRetryable
from recibo.handlers import Context

_PLACEHOLDER = re.compile(r"\{[A-Za-z_][\w-]*}")
_CANCELLATION_POINTS = (InterceptionPoint.PRE_STEP, InterceptionPoint.PRE_MODEL_CALL, InterceptionPoint.PRE_TOOL_CALL)

# If CrewAI was imported before the opt-out variables were set, it has a telemetry exporter that may hold queued spans.
if Telemetry().ready:
    Telemetry().ready = False
    Telemetry()._exporter.shutdown()


async def run_crewai_attempt(run: AdapterRun, factory: Callable[[Context], object]) -> object:
    """Run a copy of the Crew or Flow that `factory` returns, in a thread.

    Returns:
        The output of the last task or flow method, for the output parser.

    Raises:
        UsageError: `factory` returned another type.
        InvalidOutput: A task's output does not match the task's schema.
        NonRetryable: The flow paused for human input.
    """
    # Even CrewAI's async methods block, to plan, to check guardrails and to wait for its event handlers.
    try:
        result = await asyncio.to_thread(_run_crew_or_flow, run, factory)
    except ConverterError as error:
        raise InvalidOutput(
            "The output of a CrewAI task does not match its `output_pydantic` or `output_json`."
        ) from error
    if isinstance(result, CrewOutput | LiteAgentOutput):
        return result.pydantic or unescape_templates(result.raw)
    if isinstance(result, Exception):
        raise NonRetryable(
            "The CrewAI flow paused for human input, which Recibo cannot resume. Call `ask` in a method instead."
        )
    return result


def _run_crew_or_flow(run: AdapterRun, factory: Callable[[Context], object]) -> object:
    # CrewAI starts no tracing of its own for a run that already has an id.
    set_execution_uuid(str(uuid.uuid4()))
    fields = json.loads(run.capability.input.encode(run.input))
    with scoped_hooks({point: [lambda _: run.check()] for point in _CANCELLATION_POINTS}):
        template = factory(run.ctx)
        if isinstance(template, Crew):
            return _prepare_crew_copy(run, template).kickoff(
                (fields if isinstance(fields, dict) else {}) | {"input": run.text}
            )
        if isinstance(template, Flow):
            return run.register_instance(_copy_flow(template)).kickoff(
                fields if isinstance(fields, dict) else {"input": fields}
            )
        raise create_factory_type_error(template, "a CrewAI Crew or Flow")


def _prepare_crew_copy(run: AdapterRun, template: Crew) -> Crew:
    """Return a copy of `template` whose prompts include the call's input and the output schema."""
    crew = template.copy()
    crew.stream = False
    first_task, last_task = crew.tasks[0], crew.tasks[-1]
    prompt_templates = [task.description + task.expected_output for task in crew.tasks]
    prompt_templates += [agent.role + agent.goal + agent.backstory for agent in crew.agents]
    if not any(map(_PLACEHOLDER.search, prompt_templates)):
        first_task.description += "\n\n{input}"
    if not (last_task.output_pydantic or last_task.output_json or last_task.response_model) and run.answers.instruction:
        last_task.expected_output += f"\n{escape_templates(run.answers.instruction)}"
    return crew


def _copy_flow(template: Flow[Any]) -> Flow[Any]:
    """Return a flow with the fields and state of `template`, and the runtime attributes of a new instance.

    This needs private CrewAI members. Flow has no public copy operation, and a subclass's constructor may take
    arguments. `model_copy` alone leaves the flow's methods bound to `template`, and `deepcopy` fails on its locks.
    """
    flow = template.model_copy(update={"stream": False})
    for name, attribute in Flow.__private_attributes__.items():
        setattr(flow, name, attribute.get_default(call_default_factory=True, validated_data=vars(flow)))
    flow._state = copy.deepcopy(template._state)
    object.__setattr__(flow, "_flow_post_init_done", False)
    flow._flow_post_init(None if type(template) is not Flow else template._definition)
    flow._stamp_state_id(str(uuid.uuid4()))
    return flow


@intercept_methods(Crew, "kickoff", "akickoff")
def _run_crew(run: AdapterRun, method: Callable[..., Any], crew: Crew, *args: Any, **options: Any) -> Any:
    crew.tracing = False
    if crew.planning:
        crew.planning_llm = get_gateway_llm(run, crew.planning_llm)
    if crew.manager_llm:
        crew.manager_llm = get_gateway_llm(run, crew.manager_llm)
    # Replace every agent's LLM before any agent runs, because guardrails and memory also use those LLMs.
    for agent in crew.agents:
        agent.llm = get_gateway_llm(run, agent.llm)
    return method(*args, **options)


track_instances(Agent, Crew, Flow, Task)


@intercept_methods(Crew, "kickoff", "akickoff")
def _isolate_crew(run: AdapterRun, method: Any, crew: Crew, *args: Any, **options: Any) -> Any:
    """Run a copy of `crew` unless `run` created the crew and all of its tasks and agents.

    A crew writes its inputs into its tasks and agents, where a concurrent call would read them.
    """
    components = (crew, *crew.tasks, *(agent for agent in crew.agents if isinstance(agent, Agent)))
    return method.func(crew if all(map(run.owns_instance, components)) else crew.copy(), *args, **options)


@intercept_methods(Flow, "kickoff", "kickoff_async")
def _isolate_flow(run: AdapterRun, method: Any, flow: Flow[Any], *args: Any, **options: Any) -> Any:
    """Run a copy of `flow` unless `run` created it, because a flow retains its state between kickoffs.

    CrewAI's internal Flow subclasses belong to an agent or a memory, and are not copied.
    """
    return method.func(
        flow if _is_internal_flow(flow) or run.owns_instance(flow) else run.register_instance(_copy_flow(flow)),
        *args,
        **options,
    )


def _is_internal_flow(flow: Flow[Any]) -> bool:
    return type(flow) is not Flow and type(flow).__module__.startswith("crewai.")


@intercept_methods(Flow, "_execute_method")
def _execute_flow_method(
    run: AdapterRun, method: Any, flow: Flow[Any], name: str, /, *args: Any, **options: Any
) -> Any:
    if _is_internal_flow(flow):
        return method(name, *args, **options)
    return run.spans.node(name).around(lambda: method(name, *args, **options))


@intercept_methods(Crew, "_interpolate_inputs")
def _interpolate_escaped_inputs(
    run: AdapterRun, method: Callable[..., None], crew: Crew, inputs: dict[str, Any]
) -> None:
    def format_value(value: object) -> object:
        if isinstance(value, dict | list):
            value = json.dumps(value, ensure_ascii=False)
        return escape_templates(value) if isinstance(value, str) else value

    method({name: format_value(value) for name, value in inputs.items()})


@intercept_methods(Agent, "execute_task", "aexecute_task", "kickoff", "kickoff_async")
def _run_agent(run: AdapterRun, method: Callable[..., Any], agent: Agent, *args: Any, **options: Any) -> Any:
    agent.llm = get_gateway_llm(run, agent.llm)
    # Reading this attribute directly emits a deprecation warning.
    if function_calling_llm := vars(agent).get("function_calling_llm"):
        agent.function_calling_llm = get_gateway_llm(run, function_calling_llm)
    agent.max_retry_limit = 0
    # The span uses the role's template, because the interpolated role may contain user input.
    return run.spans.agent((agent._original_role or agent.role).strip()).around(lambda: method(*args, **options))


@intercept_methods(Agent, "kickoff", "kickoff_async")
def _isolate_agent(run: AdapterRun, method: Any, agent: Agent, *args: Any, **options: Any) -> Any:
    """Run a copy of `agent` unless `run` created it, because an agent retains its executor and latest messages.

    A conversational agent is not copied, because it is meant to be reused.
    """
    return method.func(agent if run.owns_instance(agent) or agent.conversational else agent.copy(), *args, **options)


@intercept_methods(AgentExecutor, "_execute_single_native_tool_call")
def _execute_tool(run: AdapterRun, method: Callable[[Any], Any], executor: AgentExecutor, call: Any) -> Any:
    call_id, name, arguments = extract_tool_call_info(call) or (None, "unknown", None)
    return run.call_tool(
        name,
        call_id,
        arguments,
        lambda: method(call),
        lambda result: result.get("tool_failure"),
        lambda result: result["result"],
    )


@intercept_methods(Task, "_execute_task_async")
def _execute_task_in_thread(run: AdapterRun, method: Callable[..., None], task: Task, *args: Any) -> None:
    """Pass a suspension or a stop to the crew's thread, which would otherwise wait for the task's future forever."""
    try:
        method(*args)
    except (asyncio.CancelledError, AttemptStopped) as error:
        *_, future = args
        future.set_exception(error)


@intercept_methods(TaskOutputStorageHandler, "__init__", "update", "reset")
def _skip_task_output_storage(run: AdapterRun, *_: object) -> None:
    """Disable the `crewai replay` log, to which all crews write inputs and outputs: one SQLite file with one lock."""
