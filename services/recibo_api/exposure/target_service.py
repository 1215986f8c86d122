"""Starts, reads, follows and cancels the executions of exposed targets, for A2A and MCP."""

import contextlib
import re
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from recibo_api.auth.access_control import (
    authorize_execution,
    get_scope,
    includes_any_question,
    is_limited_to_other_flows,
    require_flow_role,
)
from recibo_api.auth.roles import OPERATOR_ROLES, STARTER_ROLES, require_role
from recibo_api.auth.thread_access import check_call_thread, check_execution_thread
from recibo_api.dependencies import ApiDependencies
from recibo_api.exposure.models import ExecutionSnapshot, ExposedTarget
from recibo_api.operations.execution_starter import RequestMetadata
from recibo_contracts import http
from recibo_contracts.calls.models import Principal
from recibo_contracts.config.workspace import Exposure, Workspace
from recibo_contracts.errors import InvalidPayload, NotFound, ReciboError, describe_error
from recibo_contracts.ids import suggest_name
from recibo_contracts.reserved_labels import ALLOW_RESERVED_LABELS
from recibo_platform.database import queries
from recibo_platform.engine.read_models import MAX_PAGE_BYTES
from recibo_platform.observability.logging import log

_EXECUTION_ID_PATTERN = re.compile(r"[0-9a-f]{28}")
_MAX_QUESTIONS = 100


type FollowedExecution = tuple[ExecutionSnapshot, AsyncIterator[http.Frame]]
"""An execution's current snapshot and its subsequent frames."""


class ExposedTargetService:
    def __init__(self, dependencies: ApiDependencies, workspace: Workspace) -> None:
        self.dependencies = dependencies
        self._flows = [*workspace.flows, *(f"capability:{name}" for name in workspace.specialists)]
        self.targets_by_name = {exposure.name: _build_target(exposure, workspace) for exposure in workspace.expose}

    def get_target(self, name: str, principal: Principal) -> ExposedTarget:
        """Return the target `name`. Raise `NotFound` if all grants of `principal` are limited to other flows."""
        targets = {
            target.name: target
            for target in self.targets_by_name.values()
            if not is_limited_to_other_flows(principal, target.flow, self._flows)
        }
        if name not in targets:
            raise NotFound(f"No flow or specialist named '{name}' is exposed. {suggest_name(name, targets)}")
        return targets[name]

    async def get_schemas(self, target: ExposedTarget) -> tuple[Any, Any]:
        """Return the target's input and output schemas. A schema that no process has registered is None."""
        if target.is_flow:
            if (schema := await self.dependencies.flow_cache.get_input_schema(target.name)) is None:
                await self.dependencies.flow_cache.refresh_flows()
                schema = await self.dependencies.flow_cache.get_input_schema(target.name)
            return schema, None
        for row in await queries.registry.get_capability(self.dependencies.database, name=target.name):
            return await self._load_schema(row.input_schema), await self._load_schema(row.output_schema)
        return None, None

    async def _load_schema(self, digest: str) -> Any:
        (row,) = await queries.registry.get_schema(self.dependencies.database, digest=digest)
        return from_json(row.schema)

    async def start_execution(self, target: ExposedTarget, body: dict[str, Any], metadata: RequestMetadata) -> str:
        """Start `target` and return the execution's id. `body` has the format of the HTTP API."""
        start, starter = _parse_start_body(target, body, metadata.principal), self.dependencies.execution_starter
        if isinstance(start, http.Start):
            execution, _ = await starter.start_execution(target.name, start, metadata)
            return execution.execution_id
        call, _ = await starter.start_call(target.name, start, metadata)
        return call.execution_id

    @contextlib.asynccontextmanager
    async def start_and_follow_execution(
        self, target: ExposedTarget, body: dict[str, Any], metadata: RequestMetadata
    ) -> AsyncIterator[FollowedExecution]:
        start, streamer = _parse_start_body(target, body, metadata.principal), self.dependencies.execution_streamer
        if isinstance(start, http.Start):
            frames = streamer.start_and_follow_execution(target.name, start, metadata, watches_tree=True)
        else:
            frames = streamer.follow_execution(await self.start_execution(target, body, metadata), watches_tree=True)
        async with contextlib.aclosing(frames):
            yield await self._read_start_frame(frames), frames

    @contextlib.asynccontextmanager
    async def follow_execution(
        self, id: str, principal: Principal, target: ExposedTarget
    ) -> AsyncIterator[FollowedExecution]:
        await self.find_execution(id, principal, target)
        rows = await queries.execution_tree.get_event_count(self.dependencies.database, id=id)
        frames = self.dependencies.execution_streamer.follow_execution(
            id, rows[0].events if rows else 0, watches_tree=True
        )
        async with contextlib.aclosing(frames):
            yield await self._read_start_frame(frames), frames

    async def _read_start_frame(self, frames: AsyncGenerator[http.Frame]) -> ExecutionSnapshot:
        execution = (await anext(frames)).execution
        assert execution is not None
        return await self._build_snapshot(execution)

    async def find_execution(
        self, id: str, principal: Principal, target: ExposedTarget | None = None
    ) -> ExecutionSnapshot:
        """Return an execution that `principal` may read, or that has a question for one of the principal's roles.

        Raise `NotFound` unless it belongs to `target`, or to any exposed target if `target` is None.
        """
        flows = {target.flow} if target else {exposed.flow for exposed in self.targets_by_name.values()}
        with contextlib.suppress(NotFound):
            snapshot = await self.load_snapshot(id) if _EXECUTION_ID_PATTERN.fullmatch(id) else None
            if snapshot and snapshot.execution.flow in flows and await self._is_visible(snapshot, principal):
                return snapshot
        raise NotFound(f"There is no execution {id[:64]!r} of {repr(target.name) if target else 'any exposed target'}.")

    async def _is_visible(self, snapshot: ExecutionSnapshot, principal: Principal) -> bool:
        if snapshot.is_readable_by(principal):
            await check_execution_thread(self.dependencies.database, principal, snapshot.execution.execution_id, "read")
            return True
        if snapshot.redact_for_principal(principal).questions:
            return True
        question_events = await queries.execution_tree.list_question_events(
            self.dependencies.database, id=snapshot.execution.execution_id
        )
        return await includes_any_question(
            self.dependencies.database, get_scope(principal), list({row.call_id for row in question_events})
        )

    async def find_exposed_ancestor(self, id: str, principal: Principal) -> ExecutionSnapshot:
        """Return the exposed execution nearest to the root, among execution `id` and its ancestors."""
        flows = {exposed.flow for exposed in self.targets_by_name.values()}
        ancestors = await queries.execution_tree.list_ancestors(self.dependencies.database, id=id)
        try:
            return await self.find_execution(next((row.id for row in ancestors if row.flow in flows), id), principal)
        except NotFound:  # The error must not contain the id of a hidden ancestor.
            raise NotFound(f"There is no execution {id!r} of any exposed target.") from None

    async def load_snapshot(self, id: str) -> ExecutionSnapshot:
        """Read an execution with no access check. The caller has made that check with `find_execution`."""
        return await self._build_snapshot(await self.dependencies.execution_reader.get_execution(id))

    def schedule_ping(self, id: str) -> None:
        """Make the streams of execution `id` yield a `ping` frame as soon as PostgreSQL is available."""
        self.dependencies.followers.tree_poller.invalidate_revision(id)

    async def _build_snapshot(self, execution: http.Execution) -> ExecutionSnapshot:
        if execution.status in ("queued", *http.ENDED):
            return ExecutionSnapshot(execution)
        id = execution.execution_id
        descendants = await queries.execution_tree.list_descendants_with_questions(
            self.dependencies.database, id=id, limit=_MAX_QUESTIONS
        )
        questions: list[http.Question] = []
        for execution_id in ([] if execution.status == "running" else [id]) + [row.id for row in descendants]:
            page = await self.dependencies.read_models.list_questions(
                execution_id, None, _MAX_QUESTIONS - len(questions)
            )
            questions += page.items
            if page.next or (descendants and len(to_json(questions)) > MAX_PAGE_BYTES):
                break
        return ExecutionSnapshot(execution, tuple(questions))

    async def wait_until_ended_or_blocked(
        self, snapshot: ExecutionSnapshot, timeout_seconds: float
    ) -> ExecutionSnapshot:
        """Return the latest snapshot, which is read again only after the execution or a descendant has changed."""
        id = snapshot.execution.execution_id
        with self.dependencies.followers.open_follower(id, watches_tree=True) as follower:
            return await follower.poll_until(
                lambda: self.load_snapshot(id), lambda latest: latest.is_ended_or_blocked, snapshot, timeout_seconds
            )

    async def answer_question(self, question_id: str, answer: Any, principal: Principal) -> None:
        await check_call_thread(self.dependencies.database, principal, question_id, "create_run")
        await self.dependencies.decision_service.answer_question(question_id, answer, principal)

    async def cancel_execution(
        self, id: str, principal: Principal, target: ExposedTarget | None = None
    ) -> ExecutionSnapshot:
        require_role(principal, OPERATOR_ROLES)
        await self.find_execution(id, principal, target)
        await authorize_execution(self.dependencies.database, principal, id, OPERATOR_ROLES)
        await self.dependencies.execution_service.cancel_execution(id, principal)
        return await self.load_snapshot(id)


def authorize_target_start(target: ExposedTarget, principal: Principal) -> None:
    require_role(principal, STARTER_ROLES)
    require_flow_role(principal, STARTER_ROLES, target.flow)


def _parse_start_body(target: ExposedTarget, body: dict[str, Any], principal: Principal) -> http.StartCall:
    authorize_target_start(target, principal)
    try:
        return (http.Start if target.is_flow else http.StartCall).model_validate(body, context=ALLOW_RESERVED_LABELS)
    except ValidationError as error:
        raise InvalidPayload(describe_error(error)) from None


def _build_target(exposure: Exposure, workspace: Workspace) -> ExposedTarget:
    name, flow = exposure.name, workspace.flows.get(exposure.name)
    description = exposure.description or f"The {'flow' if flow else 'specialist'} '{name}' of '{workspace.name}'."
    return ExposedTarget(name, flow is not None, flow.version if flow else "1", description, exposure.text_field)


def sanitize_error(error: Exception) -> ReciboError:
    """Log an unexpected error and return a generic one, because the SDKs send an exception's text to the client."""
    if isinstance(error, ReciboError):
        return error
    log.error("request failed", exc_info=error)
    return ReciboError("The API failed. Its log has the cause.")
