"""Numbers each subgraph invocation by its input and not by its start order, so that a replay finds its checkpoints."""

import asyncio
import functools
from typing import Any

from langgraph._internal import _constants as keys
from langgraph.pregel._loop import AsyncPregelLoop, PregelLoop, SyncPregelLoop

from recibo_contracts.serialization.value_identity import compute_identity
from recibo_orchestrator.langgraph_integration.patches.context import (
    current_execution,
    current_task_context,
    get_task_context,
    is_durable_graph,
    replace_subgraph_counter,
)
from recibo_orchestrator.langgraph_integration.patches.functional_tasks import get_invocation_matcher
from recibo_orchestrator.langgraph_integration.patches.turns import finish_start
from recibo_orchestrator.langgraph_integration.patches.untracked_channels import is_untracked
from recibo_orchestrator.langgraph_integration.private_api import is_per_task_namespace
from recibo_orchestrator.replay.invocation_matcher import InvocationMatch, InvocationTarget
from recibo_orchestrator.tasks.task_context import TaskContext

# The attributes that these patches add to a `PregelLoop`.
_DEFERRED_INIT_ATTRIBUTE = "recibo_deferred_init"
_MATCH_ATTRIBUTE = "recibo_match"

_original_init = PregelLoop.__init__
_original_enter_async_loop = AsyncPregelLoop.__aenter__


def get_invocation_match(loop: Any) -> InvocationMatch | None:
    match: InvocationMatch | None = vars(loop).get(_MATCH_ATTRIBUTE)
    return match


@functools.wraps(_original_init)
def _init_loop(loop: Any, input: Any, *, config: Any, **options: Any) -> None:
    caller = get_task_context(config[keys.CONF].get(keys.CONFIG_KEY_TASK_ID))
    namespace = config[keys.CONF].get(keys.CONFIG_KEY_CHECKPOINT_NS, "")
    if not caller or caller.is_subgraph or not is_per_task_namespace(namespace):
        _init_numbered_loop(loop, input, config, options, caller, None)
        return
    target = InvocationTarget("subgraph", ",".join(options["nodes"]))
    format_1_runs = current_execution.get().checkpointer.format_1_runs
    format_1_numbers = format_1_runs.find_subgraph_numbers(namespace, options["nodes"])
    init_with_number = functools.partial(_init_numbered_loop, loop, input, config, options, caller)
    is_durable = is_durable_graph(options["checkpointer"], options["durability"], config)
    if is_durable and isinstance(loop, AsyncPregelLoop):
        # Matching may suspend, so `_enter_async_loop` completes the initialization.
        vars(loop)[_DEFERRED_INIT_ATTRIBUTE] = (
            functools.partial(get_invocation_matcher(caller).match_invocation, target, input, format_1_numbers),
            init_with_number,
        )
    elif is_durable and asyncio._get_running_loop() is not caller.loop:
        match = asyncio.run_coroutine_threadsafe(
            get_invocation_matcher(caller).match_invocation(target, input, format_1_numbers), caller.loop
        ).result()
        vars(loop)[_MATCH_ATTRIBUTE] = match
        init_with_number(match.number)
    else:
        init_with_number(caller.call_ids.allocate_invocation_number(*target, compute_identity(input).format_1_digest))


async def _enter_async_loop(loop: Any) -> Any:
    if current_task_context.get():
        # This attribute is a bound method of the loop. Without that reference cycle, the graph's state is freed when
        # the run ends, and the garbage collector, which took a sixth of a short flow's time, runs far less often.
        loop.stack.callback(setattr, loop, "_checkpointer_put_after_previous", None)
    if deferred := vars(loop).pop(_DEFERRED_INIT_ATTRIBUTE, None):
        match_invocation, init_with_number = deferred
        vars(loop)[_MATCH_ATTRIBUTE] = match = await match_invocation()
        init_with_number(match.number)
        if context := current_task_context.get():
            # The first callback runs last, when the subgraph has saved everything.
            loop.stack.push_async_exit(context.sequencer.ensure_completion_order().create_exit_callback(match.number))
    await _original_enter_async_loop(loop)
    if (context := current_task_context.get()) and not context.path:
        await finish_start(loop)
    return loop


def _init_numbered_loop(
    loop: Any, input: Any, config: Any, options: dict[str, Any], caller: TaskContext | None, number: int | None
) -> None:
    """Initialize `loop`, with `number` instead of LangGraph's count of the subgraphs that `caller` has invoked."""
    if number is not None:
        config = replace_subgraph_counter(config, lambda: number)
    _original_init(loop, input, config=config, **options)
    if caller:
        namespace = loop.config[keys.CONF].get(keys.CONFIG_KEY_CHECKPOINT_NS, "")
        if not is_per_task_namespace(namespace):
            caller.subgraphs.claim_namespace(namespace)
        caller.subgraphs.record_invocation(caller.subgraphs.get_invocation_path(namespace))
    if context := current_task_context.get():
        execution = current_execution.get()
        if loop._has_untracked_channels:
            execution.untracked_values.add_channels(name for name in loop.specs if is_untracked(loop, name))
        if loop._delta_channel_names:
            execution.checkpointer.retain_writes()
        if loop.checkpointer is None:  # LangGraph awaits this future under durability="sync", and never sets it.
            loop._put_checkpoint_fut = _CompletedFuture()
            if isinstance(loop, SyncPregelLoop):
                context.subgraphs.add_uncheckpointed_loop(loop)


class _CompletedFuture:
    def __await__(self) -> Any:
        return iter(())

    def result(self) -> None:
        return None


PATCHES = ((PregelLoop, "__init__", _init_loop), (AsyncPregelLoop, "__aenter__", _enter_async_loop))
