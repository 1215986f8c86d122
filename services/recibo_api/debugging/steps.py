"""Derives an execution's steps and the outcomes of their nodes from its checkpoints, without the graph's code."""

from dataclasses import dataclass
from typing import Any, Self

from pydantic_core import from_json

from recibo_api.debugging.head_tasks import HeadTasks, read_head_tasks
from recibo_contracts.errors import NotFound
from recibo_contracts.graph_compatibility import (
    PENDING_METADATA_KEY,
    RECOVERED_METADATA_KEY,
    WAITING_METADATA_KEY,
    GraphSignature,
    get_triggered_node,
)
from recibo_contracts.graph_failure import GraphFailure
from recibo_contracts.http.debugging import ExecutionGraph, NodeOutcome
from recibo_contracts.http.summaries import GraphTopology
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.engine.executions.version_migration import parse_signature

_START = "__start__"
_DEFAULT_ERROR_HANDLER = "__default_error_handler__"
_UNFINISHED_OUTCOMES = ("running", "stopped", "failed", "interrupted", "pending")


@dataclass(frozen=True, slots=True)
class RecordedStep:
    number: int
    execution_id: str
    """The execution that ran the step, which for an inherited step is not the fork."""
    checkpoint_id: str
    result_checkpoint_id: str | None
    """None if the step has not finished."""
    nodes: dict[str, NodeOutcome]


@dataclass(frozen=True)
class ExecutionProgress:
    session: Session
    execution_id: str
    row: queries.debugging.ExecutionProgressRow
    failure: GraphFailure | None
    signature: GraphSignature

    @classmethod
    async def load(cls, session: Session, execution_id: str) -> Self:
        rows = await queries.debugging.get_execution_progress(session, id=execution_id)
        if not rows:
            raise NotFound(f"There is no execution {execution_id}.")
        (row,) = rows
        failure = GraphFailure.model_validate_json(row.error) if row.error and row.status == "failed" else None
        return cls(session, execution_id, row, failure, parse_signature(row.signature or "{}"))

    @property
    def has_error_handlers(self) -> bool:
        return any(map(self._find_error_handler, self.signature))

    async def build_graph(self) -> ExecutionGraph:
        topology = GraphTopology.model_validate_json(self.row.topology or "{}")
        latest = {name: outcome for step in await self.list_steps() for name, outcome in step.nodes.items()}
        outcomes = {name: latest[name] for name in topology.nodes if name in latest}
        return ExecutionGraph(
            nodes=topology.nodes,
            edges=topology.edges,
            pending=tuple(name for name, outcome in outcomes.items() if outcome in _UNFINISHED_OUTCOMES),
            visited=tuple(outcomes),
            outcomes=outcomes,
        )

    async def list_steps(self) -> list[RecordedStep]:
        """Return the steps, oldest first. A fork has the steps that it inherited from its source's turn."""
        checkpoints, steps = await self._list_checkpoints(), []
        for (id, metadata), successor in zip(checkpoints, [*checkpoints[1:], None], strict=False):
            names, writer_id = self._list_started_nodes(metadata), metadata.get("run_id", "")
            nodes: dict[str, NodeOutcome]
            if successor is None:
                if not (nodes := await self._resolve_head_outcomes(id, names)):
                    break
            elif successor[1].get("source") == "loop":
                nodes = dict.fromkeys(names, "completed")
                for name in successor[1].get(RECOVERED_METADATA_KEY, ()):
                    nodes |= self._build_recovered_outcomes(name)
                if writer_id != self.execution_id:
                    nodes = dict.fromkeys(nodes, "inherited")
            else:
                nodes = {}
            steps.append(RecordedStep(metadata["step"] + 1, writer_id, id, successor and successor[0], nodes))
        return steps

    async def _list_checkpoints(self) -> list[tuple[str, dict[str, Any]]]:
        """Return the id and the metadata of the head and of its ancestors in the same turn, oldest first."""
        if self.row.head is None:
            return []
        rows = await queries.debugging.list_checkpoint_metadata(
            self.session,
            conversation_id=self.row.conversation_id,
            execution_id=None if self.row.forked_from else self.execution_id,
        )
        rows_by_id, checkpoints = {row.id: row for row in rows}, []
        row = rows_by_id.get(self.row.head)
        while row:
            checkpoints.append((row.id, metadata := from_json(row.metadata)))
            row = None if metadata.get("source") == "input" else rows_by_id.get(row.parent_id or "")
        return checkpoints[::-1] if checkpoints and checkpoints[0][1].get("run_id") == self.execution_id else []

    def _list_started_nodes(self, metadata: dict[str, Any]) -> list[str]:
        channels, waiting_channels = metadata.get(PENDING_METADATA_KEY, ()), metadata.get(WAITING_METADATA_KEY, ())
        if "recibo_format" not in metadata:  # Format 1 did not record whether a join had all its inputs.
            channels = [name for name in channels if not name.startswith("join:")] or channels
        if _START in channels:  # An `@entrypoint` is triggered by the input directly.
            return [name for name, node in self.signature.items() if _START in node.triggers] or [_START]
        return list(dict.fromkeys(get_triggered_node(name) for name in channels if name not in waiting_channels))

    async def _resolve_head_outcomes(self, checkpoint_id: str, names: list[str]) -> dict[str, NodeOutcome]:
        if self.row.status == "completed":
            return {}
        # A step's only node is unfinished, so its tasks matter only if it may be in its error handler.
        tasks = (
            await read_head_tasks(self.session, self.row.conversation_id, checkpoint_id, self.signature)
            if len(names) > 1 or any(map(self._find_error_handler, names))
            else HeadTasks()
        )
        unfinished_count = len(set(names) - tasks.finished_nodes)
        outcomes: dict[str, NodeOutcome] = {}
        for name in names:
            handler = self._find_error_handler(name) if name in tasks.handled_nodes else None
            if name in tasks.finished_nodes:
                outcomes |= self._build_recovered_outcomes(name) if handler else {name: "completed"}
            elif handler:
                outcomes |= {name: "failed", handler: self._resolve_unfinished_outcome(handler, unfinished_count)}
            else:
                outcomes[name] = self._resolve_unfinished_outcome(name, unfinished_count)
        return outcomes

    def _find_error_handler(self, name: str) -> str | None:
        """Return the node that LangGraph added for the error handler of the node `name`."""
        candidates = (f"__error_handler__{name}", _DEFAULT_ERROR_HANDLER)
        return next((candidate for candidate in candidates if candidate in self.signature), None)

    def _build_recovered_outcomes(self, name: str) -> dict[str, NodeOutcome]:
        handler = self._find_error_handler(name)
        return {name: "recovered", handler: "completed"} if handler else {name: "recovered"}

    def _resolve_unfinished_outcome(self, name: str, unfinished_count: int) -> NodeOutcome:
        failure = self.failure
        if failure is None:
            if self.row.status == "cancelled":
                return "interrupted"
            if self.row.attention:
                return "stopped"
            return "pending" if self.row.status == "queued" else "running"
        if failure.node:
            return "failed" if name == failure.node else "interrupted"
        if failure.category == "limit" and not failure.calls:  # The recursion limit ends a graph between two steps.
            return "pending"
        return "failed" if unfinished_count == 1 else "interrupted"
