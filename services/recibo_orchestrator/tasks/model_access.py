"""Gives a graph task access to the gateway, which stores the task's model requests under a `record` call."""

from recibo._internal.runtime_protocol import CallRequest, ModelAccess
from recibo.policies import active_rules
from recibo_contracts.calls.models import CallPolicy
from recibo_contracts.errors import UsageError
from recibo_contracts.ids import compute_call_id
from recibo_contracts.model_tokens import NODE_MODEL_CALL_NAME, compute_node_token
from recibo_contracts.serialization.codec import encode_for_display
from recibo_orchestrator.replay.graph_task import GraphTask
from recibo_orchestrator.tasks.protocols import TaskServices


class TaskModelAccess:
    def __init__(self, execution: TaskServices, task: GraphTask, generation: int = 0) -> None:
        self.generation = generation
        """Part of the call id. The gateway replays a call's responses, so new responses need a new call."""
        self._execution = execution
        self._task = task
        self._attempt_number = 0
        self._is_used = self._has_consumed_responses = False

    def mark_responses_consumed(self) -> None:
        """Record that the task makes a durable call, which may depend on the model's responses so far."""
        self._has_consumed_responses = self._is_used

    def restart(self) -> None:
        """Start a new attempt. It gets new responses unless a durable call may depend on the recorded ones."""
        self._attempt_number += 1
        self.generation += self._is_used and not self._has_consumed_responses
        self._is_used = self._has_consumed_responses = False

    async def get_access(self) -> ModelAccess:
        """Return the gateway's URL, a token and the default engine, after the task's `record` call is committed."""
        task, execution, workspace = self._task, self._execution, self._execution.workspace
        engines = workspace.flows[execution.flow.name].list_allowed_engines(workspace.engines)
        prefix = f"The node '{task.node}' needs a model"
        if not execution.gateway_url:
            advice = "In a test, pass a provider: Mesh(..., provider=provider)."
            raise UsageError(f"{prefix}, and RECIBO_GATEWAY_URL is not set for the orchestrator. {advice}")
        if not engines:
            raise UsageError(
                f"{prefix}, and recibo.yaml has no engine that the flow '{execution.flow.name}' may use. "
                "Add one under `engines`, and see the flow's own `engines` and `data`."
            )
        self._is_used, budget = True, None
        for policy in active_rules.get().policies:
            if policy.budget and policy.calls is None:
                budget = policy.budget.limit_to(budget)
        call_id = compute_call_id(
            execution.id, task.task_id, "record", NODE_MODEL_CALL_NAME, str(self.generation), repr(budget)
        )
        entry = execution.call_history.entries.get(call_id)
        if entry is None:
            request = CallRequest("record", NODE_MODEL_CALL_NAME, b"null", "", CallPolicy(budget=budget))
            value = {"engines": engines}
            recorded = encode_for_display(value), execution.serializer.pack(value, "Engines")
            entry = execution.call_opener.open_call(call_id, request, task.node, task.path, recorded)
        entry.mark_requested()
        if entry.result is None:  # The gateway reads the call from the database.
            await execution.wait_for_commit()
        token = compute_node_token(call_id, self._attempt_number, execution.token)
        return ModelAccess(f"{execution.gateway_url.rstrip('/')}/v1", token, engines[0])
