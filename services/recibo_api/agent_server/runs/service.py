"""Creates, cancels and deletes runs, through the same services as `/v1`."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from recibo_api.agent_server.assistants.resolver import ResolvedAssistant, resolve_assistant
from recibo_api.agent_server.cancellation import StopAction, check_may_stop, stop_execution, stop_executions
from recibo_api.agent_server.interrupts import compute_interrupt_id, list_open_questions
from recibo_api.agent_server.labels import build_thread_labels
from recibo_api.agent_server.metadata import encode_metadata
from recibo_api.agent_server.run_ids import MAX_SEGMENT, format_run_id
from recibo_api.agent_server.runs.ambiguous_votes import reject_ambiguous_vote
from recibo_api.agent_server.runs.amendments import amend_execution
from recibo_api.agent_server.runs.models import Run, RunDetails, RunRequest
from recibo_api.agent_server.runs.reader import RunReader, describe_attention
from recibo_api.agent_server.runs.resumption import match_answers, record_answer, set_stream_options
from recibo_api.agent_server.runs.turns import NewTurn, Resumption, plan_run
from recibo_api.agent_server.runs.webhook_urls import check_webhook_url
from recibo_api.agent_server.threads import service as thread_service
from recibo_api.agent_server.threads.resolver import (
    Thread,
    authorize_thread_action,
    build_missing_thread_error,
    check_thread_access,
    find_thread,
    get_granted_thread,
    resolve_thread,
)
from recibo_api.auth.access_control import get_scope, require_flow_role
from recibo_api.auth.authorization import Grant
from recibo_api.auth.roles import STARTER_ROLES
from recibo_api.dependencies import ApiDependencies
from recibo_api.operations.execution_starter import RequestMetadata
from recibo_api.operations.run_config import resolve_run_config
from recibo_contracts import http
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Conflict, Forbidden, NotFound, ReciboError, Unavailable
from recibo_contracts.ids import generate_execution_id
from recibo_contracts.tenants import qualify_conversation_id, split_conversation_id
from recibo_platform.database import queries
from recibo_platform.database.queries.runs import UnfinishedExecutionRow
from recibo_platform.observability.tracing import TraceContext

type ExecutionListener = Callable[[str], Awaitable[None]]

_HANDLER_KWARGS = (
    "input",
    "command",
    "config",
    "context",
    "stream_mode",
    "interrupt_before",
    "interrupt_after",
    "webhook",
)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Creation:
    """An authorized request for a run."""

    principal: Principal
    grant: Grant
    request: RunRequest
    assistant: ResolvedAssistant
    details: RunDetails
    execution_id: str
    """The id for a new execution."""
    idempotency_key: str | None
    parent_trace: TraceContext | None
    listener: ExecutionListener | None

    @property
    def thread_metadata(self) -> dict[str, Any]:
        """Clients find an assistant's threads by these keys."""
        return {"graph_id": self.assistant.flow, "assistant_id": self.assistant.assistant_id}


class RunService:
    def __init__(self, dependencies: ApiDependencies) -> None:
        self._dependencies = dependencies
        self._database = dependencies.database

    async def create_run(
        self,
        principal: Principal,
        thread_id: str | None,
        request: RunRequest,
        idempotency_key: str | None = None,
        *,
        is_streamed: bool = True,
        parent_trace: TraceContext | None = None,
        listener: ExecutionListener | None = None,
    ) -> Run:
        """Start an execution, or resume the thread's waiting one, and return the run without waiting for it.

        Args:
            principal: The caller.
            thread_id: None for a stateless run.
            request: The run's body.
            idempotency_key: A repeated start with this key returns the first one's run.
            is_streamed: Whether the orchestrator publishes the request's stream modes.
            parent_trace: The caller's trace.
            listener: Called with the execution's id before it starts or resumes, so that it can subscribe in time.
        """
        dependencies, execution_id = self._dependencies, generate_execution_id()
        assistant = await resolve_assistant(self._database, dependencies.workspace, principal, request.assistant_id)
        require_flow_role(principal, STARTER_ROLES, assistant.flow)
        grant, request = await _authorize_creation(principal, thread_id, request, assistant, execution_id)
        encode_metadata(request.metadata)
        if request.webhook:
            check_webhook_url(request.webhook, dependencies.run_webhook_urls)
        creation = _Creation(
            principal=principal,
            grant=grant,
            request=request,
            assistant=assistant,
            details=RunDetails(
                assistant_id=assistant.assistant_id,
                metadata=request.metadata,
                multitask_strategy=request.multitask_strategy,
                stream=request.stream_options if is_streamed else None,
                webhook=request.webhook,
            ),
            execution_id=execution_id,
            idempotency_key=idempotency_key,
            parent_trace=parent_trace,
            listener=listener,
        )
        if thread_id is None:
            return await self._start_stateless_run(creation)
        thread = await self._get_or_create_thread(creation, thread_id)
        plan = await plan_run(dependencies, principal, thread, assistant.flow, request)
        executions = (
            await queries.runs.list_unfinished_executions(self._database, conversation_id=thread.conversation_id)
            if thread.flow
            else []
        )
        if isinstance(plan, Resumption):
            return await self._resume_execution(creation, thread, executions, plan)
        return await self._start_turn(creation, thread, executions, plan)

    async def _get_or_create_thread(self, creation: _Creation, thread_id: str) -> Thread:
        dependencies, principal = self._dependencies, creation.principal
        if thread := await find_thread(dependencies, principal.tenant, thread_id):
            await check_thread_access(dependencies, principal, thread, creation.grant)
        elif creation.request.if_not_exists == "create":
            metadata = creation.request.metadata | creation.thread_metadata
            thread = await thread_service.create_thread(dependencies, principal, thread_id, metadata, "do_nothing")
            await check_thread_access(dependencies, principal, thread, creation.grant)
        else:
            raise build_missing_thread_error(thread_id)
        if thread.flow not in (None, creation.assistant.flow):
            raise Conflict(f"The thread {thread_id!r} belongs to the graph '{thread.flow}'. Create another thread.")
        if thread.has_row or thread.is_stateless:
            return thread
        return await thread_service.update_thread(dependencies, thread, {})

    async def _start_stateless_run(self, creation: _Creation) -> Run:
        principal, thread_id = creation.principal, creation.execution_id
        conversation_id = qualify_conversation_id(principal.tenant, thread_id)
        turn = await plan_run(self._dependencies, principal, None, creation.assistant.flow, creation.request)
        assert isinstance(turn, NewTurn)  # Only a thread has an execution to resume.
        if creation.request.on_completion == "delete":
            return await self._start_execution(creation, turn, thread_id, conversation_id, None, is_stateless=True)
        _, metadata = await thread_service.authorize_creation(
            principal, thread_id, creation.request.metadata | creation.thread_metadata
        )
        run = await self._start_execution(creation, turn, thread_id, conversation_id, None)
        await thread_service.insert_thread(self._dependencies, principal, run.thread_id, run.conversation_id, metadata)
        return run

    async def _start_turn(
        self, creation: _Creation, thread: Thread, executions: list[UnfinishedExecutionRow], turn: NewTurn
    ) -> Run:
        strategy = creation.request.multitask_strategy
        replaced_executions = _select_replaced_executions(executions, strategy)
        check_may_stop(creation.principal, creation.grant, replaced_executions)
        run = await self._start_execution(
            creation,
            turn,
            thread.thread_id,
            thread.conversation_id,
            thread,
            if_busy="reject" if strategy == "reject" and not replaced_executions else "queue",
        )
        if run.execution_id == creation.execution_id:
            is_rollback = strategy == "rollback"
            for execution in reversed(replaced_executions):
                # An interrupted run has ended, so `rollback` doesn't apply to it.
                action: StopAction = (
                    "rollback" if is_rollback and execution.run_status != "interrupted" else "interrupt"
                )
                await stop_executions(self._dependencies, creation.principal, [execution], action)
        return run

    async def _start_execution(
        self,
        creation: _Creation,
        turn: NewTurn,
        thread_id: str,
        conversation_id: str,
        thread: Thread | None,
        *,
        if_busy: http.IfBusy = "queue",
        is_stateless: bool = False,
    ) -> Run:
        request, assistant, execution_id = creation.request, creation.assistant, creation.execution_id
        run_config = resolve_run_config(
            creation.principal,
            config=request.config,
            context=request.context,
            metadata=request.metadata,
            default_config=assistant.config,
            default_context=assistant.context,
            assistant_id=assistant.assistant_id,
            run_id=format_run_id(execution_id, 0),
        ).model_copy(update={"stream": creation.details.stream, "turn": turn.options})
        labels = (
            build_thread_labels(thread.requested_by, thread.metadata)
            if thread
            else build_thread_labels(creation.principal.name, request.metadata)
        )
        body = http.Start(
            input={} if turn.input is None else turn.input,
            conversation_id=thread.caller_conversation_id if thread else None,
            delay=request.after_seconds or None,
            if_busy=if_busy,
        ).model_copy(update={"labels": labels})
        metadata = RequestMetadata(
            creation.principal, creation.idempotency_key, creation.parent_trace, run_config, creation.grant.scope
        )
        run = await self._insert_run(creation, thread_id, conversation_id, execution_id, is_stateless=is_stateless)
        async with self._delete_if_rejected(run):
            submission = await self._dependencies.execution_starter.submit_execution(
                assistant.flow,
                body,
                metadata,
                execution_id,
                is_awaited=creation.listener is not None,
                is_new_conversation=thread is not None and not thread.has_executions,
            )
        if submission.row:
            return replace(run, start_token=submission.row.start_token)
        await self._delete_run_row(run)
        if thread is None:
            thread_id = submission.execution_id
            conversation_id = qualify_conversation_id(creation.principal.tenant, thread_id)
        reader = RunReader(self._dependencies, thread_id, conversation_id)
        return await reader.get_run(format_run_id(submission.execution_id, 0))

    async def _resume_execution(
        self, creation: _Creation, thread: Thread, executions: list[UnfinishedExecutionRow], resumption: Resumption
    ) -> Run:
        dependencies, request = self._dependencies, creation.request
        questions = await list_open_questions(dependencies, executions[0].id) if executions else []
        resume = request.command and request.command.resume
        first_answer, *other_answers = match_answers(questions, resume, is_strict=request.strict_resume)
        execution = executions[0]
        await reject_ambiguous_vote(self._database, thread, request, first_answer.question)
        if execution.segment >= MAX_SEGMENT:
            raise Conflict(f"Execution {execution.id} has reached the limit of {MAX_SEGMENT:,} resumes.")
        is_resident = execution.is_resident and resumption.amendment is None  # An amendment starts a new attempt.
        answered_ids = sorted(compute_interrupt_id(answer.question) for answer in (first_answer, *other_answers))
        details = creation.details.model_copy(
            update={"was_resident": is_resident, "answered_interrupt_ids": tuple(answered_ids)}
        )
        run = await self._insert_run(
            replace(creation, details=details),
            thread.thread_id,
            thread.conversation_id,
            execution.id,
            segment=execution.segment + 1,
            first_event=execution.events,
        )
        async with self._delete_if_rejected(run):
            await set_stream_options(dependencies, execution.id, details.stream)
            async with amend_execution(dependencies, creation.principal, resumption, run.segment):
                await record_answer(dependencies, creation.principal, first_answer)
        for answer in other_answers:
            await record_answer(dependencies, creation.principal, answer)
        return run

    async def _insert_run(
        self,
        creation: _Creation,
        thread_id: str,
        conversation_id: str,
        execution_id: str,
        *,
        segment: int = 0,
        first_event: int = 0,
        is_stateless: bool = False,
    ) -> Run:
        if creation.listener:
            await creation.listener(execution_id)
        rows = await self._dependencies.row_locks.run_request(
            conversation_id,
            lambda: queries.runs.insert_run(
                self._database,
                conversation_id=conversation_id,
                execution_id=execution_id,
                segment=segment,
                first_event=first_event,
                is_stateless=is_stateless,
                details=creation.details.model_dump_json(exclude_defaults=True).encode(),
                has_webhook=creation.details.webhook is not None,
                thread_metadata=encode_metadata(creation.thread_metadata),
            ),
        )
        if not rows:
            raise Conflict("Another request has just resumed this thread. Read its interrupts again.")
        return Run(
            thread_id=thread_id,
            conversation_id=conversation_id,
            execution_id=execution_id,
            segment=segment,
            details=creation.details,
            created_at=rows[0].created_at,
            updated_at=rows[0].created_at,
            first_event=first_event,
        )

    @contextlib.asynccontextmanager
    async def _delete_if_rejected(self, run: Run) -> AsyncIterator[None]:
        try:
            yield
        except ReciboError as error:
            if not isinstance(error, Unavailable):  # After an outage, the start or the answer may be committed.
                await self._delete_run_row(run)
            raise

    async def _delete_run_row(self, run: Run) -> None:
        await queries.runs.delete_run(
            self._database, conversation_id=run.conversation_id, execution_id=run.execution_id, segment=run.segment
        )

    async def get_run(self, principal: Principal, thread_id: str, run_id: str) -> Run:
        thread = await resolve_thread(self._dependencies, principal, thread_id, "read", {"run_id": run_id})
        return await RunReader(self._dependencies, thread_id, thread.conversation_id).get_run(run_id)

    async def cancel_run(self, principal: Principal, thread_id: str, run_id: str, action: StopAction) -> None:
        """Cancel the execution of a run that is pending, running or waiting for an answer."""
        grant = await authorize_thread_action(principal, thread_id, "update", {"metadata": {}, "action": action})
        thread = await get_granted_thread(self._dependencies, principal, thread_id, grant)
        run = await RunReader(self._dependencies, thread_id, thread.conversation_id).get_run(run_id)
        unfinished = await queries.runs.list_unfinished_executions(self._database, conversation_id=run.conversation_id)
        executions = [row for row in unfinished if (row.id, row.segment) == (run.execution_id, run.segment)]
        if not executions:
            raise Conflict(f"The run {run_id} has already ended.")
        check_may_stop(principal, grant, executions)
        await stop_execution(self._dependencies, principal, run.execution_id, action)

    async def cancel_runs(
        self,
        principal: Principal,
        thread_id: str | None,
        statuses: tuple[str, ...],
        action: StopAction,
        run_ids: list[str] | None = None,
    ) -> None:
        """Cancel the runs with one of `statuses`: a thread's `run_ids`, or all that `principal` may cancel."""
        if thread_id is not None:
            return await self._cancel_thread_runs(principal, thread_id, statuses, action, run_ids)
        rows = await queries.runs.list_active_conversations(
            self._database,
            tenant=principal.tenant,
            scope=get_scope(principal, STARTER_ROLES).to_json(),
        )
        for row in rows:
            with contextlib.suppress(Forbidden, NotFound):
                await self._cancel_thread_runs(principal, split_conversation_id(row.thread_id)[1], statuses, action)
        return None

    async def _cancel_thread_runs(
        self,
        principal: Principal,
        thread_id: str,
        statuses: tuple[str, ...],
        action: StopAction,
        run_ids: list[str] | None = None,
    ) -> None:
        grant = await authorize_thread_action(principal, thread_id, "update", {"metadata": {}, "action": action})
        thread = await get_granted_thread(self._dependencies, principal, thread_id, grant)
        rows = await queries.runs.list_unfinished_executions(self._database, conversation_id=thread.conversation_id)
        executions = [
            row
            for row in rows
            if row.run_status in statuses and (run_ids is None or format_run_id(row.id, row.segment) in run_ids)
        ]
        check_may_stop(principal, grant, executions)
        await stop_executions(self._dependencies, principal, executions, action)

    async def delete_run(self, principal: Principal, thread_id: str, run_id: str) -> None:
        """Hide a run that has ended. Its execution, its receipts and the thread's state remain."""
        thread = await resolve_thread(self._dependencies, principal, thread_id, "delete", {"run_id": run_id})
        run = await RunReader(self._dependencies, thread_id, thread.conversation_id).get_run(run_id)
        if not run.has_ended or run.is_waiting:
            raise Conflict(f"The execution of the run {run_id} has not ended. Cancel the run first.")
        await queries.runs.mark_run_deleted(
            self._database, conversation_id=run.conversation_id, execution_id=run.execution_id, segment=run.segment
        )


async def _authorize_creation(
    principal: Principal, thread_id: str | None, request: RunRequest, assistant: ResolvedAssistant, execution_id: str
) -> tuple[Grant, RunRequest]:
    """Return the grant, and the request with the changes that the project's `Auth` handler made."""
    kwargs = {name: getattr(request, name) for name in _HANDLER_KWARGS}
    kwargs |= {
        "command": request.command and request.command.model_dump(exclude_none=True),
        "config": {"configurable": {}} | request.config,
        "context": dict(request.context),
    }
    value: dict[str, Any] = {
        "assistant_id": assistant.assistant_id,
        "run_id": format_run_id(execution_id, 0),
        "status": "pending",
        "metadata": dict(request.metadata),
        "prevent_insert_if_inflight": request.multitask_strategy == "reject",
        "multitask_strategy": request.multitask_strategy,
        "if_not_exists": request.if_not_exists,
        "after_seconds": request.after_seconds,
        "kwargs": kwargs,
    }
    grant = await authorize_thread_action(principal, thread_id, "create_run", value)
    if not grant.is_from_handler:
        return grant, request
    changes = {name: value["kwargs"].get(name) or {} for name in ("config", "context")}
    changes |= {"input": value["kwargs"].get("input"), "metadata": value["metadata"] or {}}
    return grant, request.model_copy(update=changes)


def _select_replaced_executions(
    executions: list[UnfinishedExecutionRow], strategy: str
) -> list[UnfinishedExecutionRow]:
    """Return the executions that a new input cancels. As in LangGraph, it always replaces a pending interrupt."""
    if strategy in ("interrupt", "rollback"):
        return executions
    if executions and executions[0].attention:
        raise Conflict(
            f"Execution {executions[0].id} blocks this thread. {describe_attention(executions[0].attention)}"
        )
    replaced = [execution for execution in executions if execution.run_status == "interrupted"]
    return replaced if strategy == "enqueue" or len(replaced) == len(executions) else []
