"""`Mesh`, which runs flows inside a test process, with no servers.

with Mesh("recibo.yaml") as mesh:
    run = mesh.start("refund", {"amount": 120})
    mesh.approve(by="ana")
    mesh.advance("3d")
    assert run.output == {"refunded": True}
"""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

from langgraph.store.base import BaseStore
from pydantic_core import from_json

from recibo.contracts import Contract, validate_roles
from recibo_api.operations.run_config import resolve_run_config
from recibo_contracts import http, messages
from recibo_contracts.calls.models import ALL_ROLES, Principal
from recibo_contracts.durations import Duration, parse_duration
from recibo_contracts.errors import InvalidPayload, NotFound, UsageError
from recibo_contracts.ids import generate_execution_id, suggest_name
from recibo_contracts.tenants import TENANT_PATTERN, TENANT_RULE
from recibo_platform.engine.calls.business_keys import release_key
from recibo_platform.engine.executions.execution_service import ExecutionRequest
from recibo_platform.observability.tracing import start_trace
from recibo_testing.in_memory.store import InMemoryDatabase
from recibo_testing.run import OPERATOR_PRINCIPAL, VALUE_CODEC, Run, round_trip_json, run_checked_action
from recibo_testing.runtime.driver import SimulationDriver
from recibo_testing.runtime.workspace_overrides import HandlerOverrides, WorkspaceOverrides
lazy from recibo_testing.fake_provider.server import Provider


class Mesh:
    """Runs flows with an in-memory database and a simulated clock. Use it as a context manager.

    Each method returns once no execution can make progress until the clock advances or a user acts. Any method that
    lets executions run can raise `NotDeterministic`, `TimeoutError` if it exceeds `timeout`, or `SetupError` if a
    handler can't be imported. Outside the `with` block, methods raise `UsageError`.

    Args:
        workspace: The path of a `recibo.yaml`. Any of its handlers that `handlers` does not replace runs as in
            production.
        flows: Graphs by flow name, which add to or replace the workspace's flows.
        handlers: Decorated handlers, or a mapping from a contract or its name to `function(input, ctx)`. They add to or
            replace the workspace's handlers.
        provider: The scripted provider that receives all model requests.
        replay: Whether to replay a node after every call. If False, an execution stays in memory between short calls.
        timeout: The wall-clock time limit for one method call.

    Raises:
        UsageError: Neither `workspace` nor `flows` is set, or an item of `handlers` is invalid.
        SetupError: The workspace or one of its flows can't be loaded.
    """

    def __init__(
        self,
        workspace: str | Path | None = None,
        *,
        flows: Mapping[str, Any] | None = None,
        handlers: HandlerOverrides = (),
        provider: Provider | None = None,
        replay: bool = True,
        timeout: Duration = 30,
    ) -> None:
        if workspace is None and not flows:
            raise UsageError("Mesh requires `workspace` or `flows`: Mesh('recibo.yaml') or Mesh(flows={'a': graph}).")
        self._overrides = WorkspaceOverrides(Path(workspace) if workspace else None, flows or {}, handlers, provider)
        self._replay = replay
        self._driver = SimulationDriver(parse_duration(timeout))
        self._started_runs: list[Run] = []

    def _create_database(self) -> InMemoryDatabase:
        return InMemoryDatabase()

    def __enter__(self) -> Self:
        self._driver.open(self._overrides, self._create_database(), self._replay)
        return self

    def __exit__(self, *_: object) -> None:
        self._driver.close()

    def start(
        self,
        flow: str,
        input: Any = None,
        *,
        by: str = "requester",
        conversation_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        delay: Duration | None = None,
        deadline: Duration | None = None,
        context: Mapping[str, Any] | None = None,
        config: Mapping[str, Any] | None = None,
        roles: Sequence[str] = (),
        if_busy: http.IfBusy = "queue",
        tenant: str | None = None,
    ) -> Run:
        """Start an execution and run it until it ends or waits.

        Args:
            flow: The flow's name.
            input: The flow's input. None is equivalent to `{}`.
            by: The name of the user who starts the execution. `by`, `roles` and `context` form `runtime.context`.
            conversation_id: The conversation to which the execution is added as a turn.
            labels: The execution's labels.
            delay: The simulated time before the execution begins.
            deadline: The simulated time that the execution may take.
            context: The fields of the graph's context.
            config: The run's `configurable`, `recursion_limit`, `tags` and `metadata`, as in the Agent Server API.
            roles: The user's roles.
            if_busy: What to do if the conversation has an unfinished turn, as in the HTTP API.
            tenant: The tenant to which the execution belongs.

        Returns:
            The new execution.

        Raises:
            NotFound: No flow is named `flow`.
            InvalidPayload: `input` or `context` does not match the flow's schema, or `tenant` is not a valid name.
            Conflict: The conversation belongs to another flow, or `if_busy` rejects the turn.
        """
        loaded_flow = next(
            (candidate for candidate in self._overrides.flows if candidate.name == flow and candidate.is_current), None
        )
        if loaded_flow is None:
            raise NotFound(f"There is no flow '{flow}'. {suggest_name(flow, self._overrides.workspace.flows)}")
        if tenant is not None and not re.fullmatch(TENANT_PATTERN, tenant):
            raise InvalidPayload(f"`tenant` is {tenant!r}, but it must be {TENANT_RULE}.")
        encoded_input = VALUE_CODEC.encode({} if input is None else input, by_alias=True)
        options = {"conversation_id": conversation_id, "labels": labels or {}, "delay": delay, "deadline": deadline}
        body = http.Start.model_validate(options | {"input": from_json(encoded_input), "if_busy": if_busy})
        execution_id, trace = generate_execution_id(), start_trace(None)
        caller_context = messages.CallerContext(
            roles=tuple(roles),
            fields=round_trip_json(dict(context or {})),
            config=resolve_run_config(OPERATOR_PRINCIPAL, default_config=round_trip_json(dict(config)))
            if config
            else None,
        )
        request = ExecutionRequest(
            execution_id,
            flow,
            conversation_id,
            encoded_input,
            body.labels,
            by,
            None,
            None,
            trace,
            delay=body.delay,
            deadline=body.deadline,
            context=caller_context.model_dump_json().encode(),
            if_busy=body.if_busy,
            tenant=tenant,
        )

        async def start_execution() -> None:
            validator = await self._driver.scheduler.registry.load_validator(
                loaded_flow.input_codec.validation_schema.digest
            )
            validator.validate_input(body.input, f"The input of '{flow}'")
            loaded_flow.input_codec.decode(encoded_input)
            loaded_flow.context_schema.build_context(by, caller_context, strict=True)
            loaded_flow.context_schema.reject_unknown_fields(caller_context)
            await self._driver.scheduler.executions.start_execution(request)
            self._started_runs.append(Run(self._driver, execution_id))

        run_checked_action(self._driver, start_execution)
        return Run(self._driver, execution_id)

    @property
    def graph_store(self) -> BaseStore:
        """The graphs' LangGraph Store. A test can populate it before an execution and read it afterwards."""
        return self._driver.scheduler.graph_store

    @property
    def now(self) -> datetime:
        """The simulated time, in UTC. Only `advance` changes it."""
        return datetime.fromtimestamp(self._driver.scheduler.database.now, UTC)

    def advance(self, duration: Duration) -> None:
        """Advance the simulated clock. Timers, retries, expiries and deadlines fire in chronological order.

        Args:
            duration: A number of seconds, a `timedelta`, or a string such as "3d".

        Raises:
            UsageError: A handler called this method.
        """
        if self._driver.is_action_running:
            raise UsageError("Can't advance the clock while a handler is running. Call `advance` from the test.")
        run_checked_action(self._driver, lambda: self._driver.scheduler.advance_clock(parse_duration(duration)))

    def lose_reply(self, handler: str | Contract[Any, Any], *, times: int = 1) -> None:
        """Drop the replies of a handler's next attempts. The handler runs, but the ledger receives no outcome.

        Args:
            handler: An effect or a capability, or its name.
            times: The number of replies to drop.

        Raises:
            NotFound: No specialist or effect has that name.
        """
        name = handler if isinstance(handler, str) else handler.name
        if name not in (workers := self._overrides.workspace.workers):
            raise NotFound(f"There is no specialist or effect '{name}'. {suggest_name(name, workers)}")
        self._driver.scheduler.lose_replies(name, times)

    @property
    def questions(self) -> list[http.Question]:
        """The open approvals and questions of all executions, each execution's in the order of its calls."""
        return [question for run in self._list_runs() for question in run.questions]

    def approve(
        self,
        which: http.Question | Run | str | None = None,
        *,
        by: str = "approver",
        roles: Sequence[str] = (ALL_ROLES,),
        edits: Mapping[str, Any] | None = None,
        comment: str | None = None,
    ) -> None:
        """Vote to approve an open approval.

        Args:
            which: The question, its run or its effect's name. Required if several approvals are open.
            by: The voter's name.
            roles: The voter's roles. The default is every role.
            edits: New values for editable input fields. An edit clears the earlier votes.
            comment: A comment to record with the vote.

        Raises:
            UsageError: `which` does not select exactly one open approval.
            Forbidden: The voter lacks the required role, or started the execution.
            Conflict: The approval was closed or edited after `which` was read.
            InvalidPayload: `edits` is not valid for the approval.
        """
        self._submit_vote(which, by, roles, {"approved": True, "edits": dict(edits or {}), "comment": comment})

    def reject(
        self,
        which: http.Question | Run | str | None = None,
        *,
        by: str = "approver",
        roles: Sequence[str] = (ALL_ROLES,),
        comment: str | None = None,
    ) -> None:
        """Reject an open approval.

        Args:
            which: The question, its run or its effect's name. Required if several approvals are open.
            by: The voter's name.
            roles: The voter's roles. The default is every role.
            comment: A comment to record with the vote.

        Raises:
            UsageError: `which` does not select exactly one open approval.
            Forbidden: The voter is not allowed to decide the approval.
            Conflict: The approval was closed or edited after `which` was read.
        """
        self._submit_vote(which, by, roles, {"approved": False, "comment": comment})

    def answer(
        self,
        answer: Any,
        which: http.Question | Run | None = None,
        *,
        by: str = "operator",
        roles: Sequence[str] = (ALL_ROLES,),
    ) -> None:
        """Answer an `ask` or an `interrupt`.

        Args:
            answer: The answer, which must be serializable as JSON.
            which: The question or its run. Required if several questions are open.
            by: The name of the user who answers.
            roles: The user's roles. The default is every role.

        Raises:
            UsageError: `which` does not select exactly one open question.
            Forbidden: The user lacks the required role.
            Conflict: The question is already closed.
            InvalidPayload: `answer` does not match the question's schema.
        """
        questions = [question for question in self.questions if question.kind == "question"]
        self._submit_answer(_select_one(questions, which, "open question"), answer, by, roles)

    def resolve(
        self,
        outcome: Literal["applied", "not_applied"],
        which: http.CallRecord | Run | str | None = None,
        *,
        output: Any = None,
        attempts: int | None = None,
    ) -> None:
        """Record the outcome of an effect that is in doubt, or of an undo that failed.

        Args:
            outcome: Whether the external system applied the effect. "not_applied" starts a new attempt.
            which: The call, its run or its effect's name. Required if several calls need a resolution.
            output: The effect's output, if it was applied.
            attempts: The call's number of attempts so far. Required from the call's second "not_applied" onwards.

        Raises:
            UsageError: `which` does not select exactly one unresolved call.
            Conflict: The call needs no resolution, or `attempts` is missing or out of date.
            InvalidPayload: `output` does not match the effect's output type.
        """
        unresolved_calls = [
            call for run in self._list_runs() for call in run.calls if call.state == "in_doubt" or call.alert
        ]
        call = _select_one(unresolved_calls, which, "call in doubt")
        resolution = http.Resolution(outcome=outcome, output=round_trip_json(output), attempts=attempts)
        run_checked_action(
            self._driver,
            lambda: self._driver.scheduler.decision_service.resolve_call(call.id, resolution, OPERATOR_PRINCIPAL),
        )

    def release_key(
        self, which: http.CallRecord | Run | str | None = None, *, by: str = OPERATOR_PRINCIPAL.name
    ) -> None:
        """Release the business key of an undone effect, so that the effect can be applied again under that key.

        Args:
            which: The call that was undone, its run or its effect's name; or the call or run that failed with
                `key_conflict`. Required if several keys are undone.
            by: The name of the user who releases the key.

        Raises:
            UsageError: `which` does not select exactly one undone key.
            Conflict: The call has no business key, its undo has not completed, or the key was already released.
        """
        runs = [which] if isinstance(which, Run) else self._list_runs()
        calls = [call for run in runs for call in run.calls if call.key_undone]
        if not isinstance(which, Run):
            calls = [call for call in calls if call.key_holder is None or call.id == which]
        call, principal = _select_one(calls, which, "undone key"), OPERATOR_PRINCIPAL.model_copy(update={"name": by})
        run_checked_action(self._driver, lambda: release_key(self._driver.scheduler.call_service, call.id, principal))

    def _submit_vote(self, which: Any, by: str, roles: Sequence[str], vote: dict[str, Any]) -> None:
        question = _select_one([item for item in self.questions if item.kind == "approval"], which, "open approval")
        self._submit_answer(question, vote | {"revision": question.revision}, by, roles)

    def _submit_answer(self, question: http.Question, answer: Any, by: str, roles: Sequence[str]) -> None:
        principal = Principal(name=by, roles=validate_roles(roles) if roles else ())
        run_checked_action(
            self._driver,
            lambda: self._driver.scheduler.decision_service.answer_question(
                question.id, round_trip_json(answer), principal
            ),
        )

    def _list_runs(self) -> list[Run]:
        runs = list(self._started_runs)
        for run in runs:
            runs += run.children
        return runs


def _select_one[Item: (http.Question, http.CallRecord)](
    items: list[Item], which: Item | Run | str | None, description: str
) -> Item:
    if not (which is None or isinstance(which, Run | str)):
        return which
    selector = which.id if isinstance(which, Run) else which
    matches = [item for item in items if selector in (None, item.id, item.execution_id, item.name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        names = ", ".join(f"'{item.name}'" for item in matches)
        raise UsageError(f"There is more than one {description}: {names}. Pass one, its run or its name as `which`.")
    if which is None:
        raise UsageError(f"There is no {description}. Read `run.output` to see what a run is waiting for.")
    raise UsageError(f"There is no {description} for {which!r}. Available: {[item.name for item in items]}.")
