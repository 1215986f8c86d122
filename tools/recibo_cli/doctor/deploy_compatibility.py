"""Finds the unsettled executions that could not resume after a deploy of this workspace."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from langgraph.channels import LastValue
from pydantic import BaseModel
from pydantic_core import to_json

from recibo_cli.doctor.check_result import CheckResult
from recibo_cli.doctor.stored_payloads import StoredPayloadReader
from recibo_cli.doctor.workspace_code import WorkspaceCode
from recibo_cli.rendering.text import format_count
from recibo_contracts.calls.kinds import KIND_TRAITS
from recibo_contracts.calls.models import Receipt, build_undo_input
from recibo_contracts.errors import InvalidPayload, describe_error
from recibo_contracts.graph_compatibility import SEND_CHANNEL, get_triggered_node
from recibo_orchestrator.loading.flow_loader import LoadedFlow
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.encryption.keyring import MissingKey
from recibo_platform.engine.calls.receipts import UnparsableReceipt, parse_receipt
from recibo_platform.engine.executions.version_migration import fetch_checkpoint_positions, find_incompatibility_at

EXECUTION_BATCH_SIZE = 100
MAX_DISPLAYED_IDS = 3
STATE_LOAD_ERROR_TEMPLATE = "The state of '{}' can't be loaded"


class DeployCompatibilityChecker:
    def __init__(self, session: Session, workspace_code: WorkspaceCode) -> None:
        self._session = session
        self._payloads = StoredPayloadReader(session)
        self._workspace_code = workspace_code
        self._workspace = workspace_code.workspace
        self._signatures_by_flow = {
            flow.name: to_json(flow.graph_signature).decode()
            for flow in workspace_code.flows_by_fingerprint.values()
            if flow.is_current
        }
        self._graphs_by_fingerprint: dict[str, queries.deploy_checks.GraphRow] = {}
        self._errors: dict[str, dict[str, str]] = defaultdict(dict)
        """Maps an error summary to the reason for each affected execution id."""
        self._executions_without_graph: dict[tuple[str, str], dict[str, str | None]] = defaultdict(dict)
        """Maps a flow and version to each execution id's reason that it cannot be migrated, or None if it can."""
        self._is_key_missing = False

    async def check_executions(self) -> list[CheckResult]:
        ids = [row.id for row in await queries.deploy_checks.list_unsettled_executions(self._session)]
        for start in range(0, len(ids), EXECUTION_BATCH_SIZE):
            await self._check_batch(ids[start : start + EXECUTION_BATCH_SIZE])
        results = [
            self._build_missing_graph_result(*graph, executions)
            for graph, executions in self._executions_without_graph.items()
        ]
        for summary, reasons in self._errors.items():
            detail = f"{summary}: {_format_execution_ids(list(reasons))}. {next(iter(reasons.values()))}"
            results.append(CheckResult("deploy", "failed", detail, tuple(reasons)))
        if self._is_key_missing:
            results.append(
                CheckResult("deploy", "warning", "Set RECIBO_ENCRYPTION_KEYS to have encrypted values checked.")
            )
        scope_note = "" if self._workspace_code.flows_by_fingerprint else " Only names and versions were compared."
        success_detail = (
            f"This workspace is compatible with the {format_count(len(ids), 'unfinished execution')}.{scope_note}"
        )
        return results or [CheckResult("deploy", "ok", success_detail)]

    async def _check_batch(self, ids: list[str]) -> None:
        executions = [
            row for row in await queries.deploy_checks.list_execution_heads(self._session, ids=ids) if row.runs_graph
        ]
        if any(row.fingerprint not in self._graphs_by_fingerprint for row in executions):
            self._graphs_by_fingerprint = {
                row.fingerprint: row for row in await queries.deploy_checks.list_graphs(self._session)
            }
        positions = await fetch_checkpoint_positions(
            self._session, {row.id: (row.conversation_id, row.head) for row in executions}
        )
        flows_by_execution = {
            row.id: flow for row in executions if (flow := self._resolve_flow(row, positions.get(row.id)))
        }
        channels_by_execution = defaultdict(set)
        values = await queries.deploy_checks.list_resume_values(self._session, ids=list(flows_by_execution))
        await self._payloads.load_blocks([*(value.blob for value in values), *(row.input for row in executions)])
        for value in values:
            with self._record_errors(
                value.execution_id, STATE_LOAD_ERROR_TEMPLATE.format(flows_by_execution[value.execution_id].name)
            ):
                flows_by_execution[value.execution_id].serializer.loads_typed(
                    (value.type, self._payloads.read_payload(value.blob or b""))
                )
            if value.is_root_channel:
                channels_by_execution[value.execution_id].add(value.channel)
        for row in executions:
            if (flow := flows_by_execution.get(row.id)) and row.input is not None:
                with self._record_errors(
                    row.id, f"The input that '{flow.name}' started with no longer matches its type"
                ):
                    flow.decode_input(self._payloads.read_payload(row.input))
                if position := positions.get(row.id):
                    self._check_fields(row.id, flow, position, channels_by_execution[row.id])
        calls = await queries.deploy_checks.list_live_calls(self._session, ids=ids)
        await self._payloads.load_blocks(
            payload for call in calls for payload in (call.input, call.output, call.serialized_value)
        )
        for call in calls:
            try:
                receipt = parse_receipt(call.receipt, call.id)
            except UnparsableReceipt as error:
                self._errors["A call would be quarantined"][call.execution_id] = str(error)
            else:
                self._check_call(call, receipt, flows_by_execution.get(call.execution_id))

    # Graphs

    def _resolve_flow(
        self,
        execution: queries.deploy_checks.ExecutionHeadRow,
        position: queries.deploy_checks.CheckpointProgressRow | None,
    ) -> LoadedFlow | None:
        """Return the flow that would run `execution`, after a version migration if it needs one, or None."""
        entry, current = (
            self._workspace.flows.get(execution.flow),
            self._workspace_code.get_current_flow(execution.flow),
        )
        if entry is None:
            advice = f"Keep it until they have ended, or: recibo cancel --flow {execution.flow}"
            self._errors[f"The flow '{execution.flow}' is missing from the workspace"][execution.id] = advice
            return None
        if not execution.fingerprint:
            return current
        if loaded_flow := self._workspace_code.flows_by_fingerprint.get(execution.fingerprint):
            return loaded_flow
        graph = self._graphs_by_fingerprint[execution.fingerprint]
        if current is None:
            if graph.version not in (entry.version, *entry.draining):
                advice = "Keep its graph under the flow's `draining`."
                self._errors[f"Version {graph.version} of '{execution.flow}' is missing from the workspace"][
                    execution.id
                ] = advice
            return None
        incompatibility = find_incompatibility_at(position, graph.signature, self._signatures_by_flow[current.name])
        self._executions_without_graph[current.name, graph.version][execution.id] = incompatibility
        return None if incompatibility else current

    def _build_missing_graph_result(
        self, flow: str, version: str, incompatibilities: dict[str, str | None]
    ) -> CheckResult:
        entry, unmovable_ids = (
            self._workspace.flows[flow],
            [execution_id for execution_id, incompatibility in incompatibilities.items() if incompatibility],
        )
        movable_count = len(incompatibilities) - len(unmovable_ids)
        execution_summary = _format_execution_ids(list(incompatibilities))
        advice_prefix = "Increment the flow's `version`, and keep" if version == entry.version else "Keep"
        detail = (
            f"This workspace lacks the graph that '{flow}' had as version {version}: {execution_summary}. "
            f"{advice_prefix} that graph under `draining`. Or, after the deploy, "
            f"`recibo move --flow {flow} --version {version}` could move {movable_count:,}."
        )
        if unmovable_ids:
            example_id = unmovable_ids[0]
            detail += f" It would reject {len(unmovable_ids):,}, such as {example_id}: {incompatibilities[example_id]}."
        return CheckResult("deploy", "failed", detail, tuple(incompatibilities))

    # State

    def _check_fields(
        self,
        execution_id: str,
        flow: LoadedFlow,
        position: queries.deploy_checks.CheckpointProgressRow,
        stored_channels: set[str],
    ) -> None:
        """Record an error if a triggered node's state model or dataclass requires a field that is not stored."""
        nodes = getattr(getattr(flow.graph, "builder", None), "nodes", {})
        # A Send carries its own input, and the other nodes of a join may still write the field.
        triggered_nodes = (
            []
            if SEND_CHANNEL in stored_channels
            else [get_triggered_node(name) for name in position.pending if name.startswith("branch:")]
        )
        for name in (
            name
            for node in triggered_nodes
            if node in nodes
            for name in _list_required_fields(nodes[node].input_schema)
        ):
            if (
                isinstance(flow.graph.channels.get(name), LastValue)
                and name not in stored_channels
                and name not in position.inline_channels
            ):
                reason = f"It lacks the field '{name}', which needs a default."
                self._errors[STATE_LOAD_ERROR_TEMPLATE.format(flow.name)][execution_id] = reason

    # Calls

    def _check_call(self, call: queries.deploy_checks.LiveCallRow, receipt: Receipt, flow: LoadedFlow | None) -> None:
        has_worker = KIND_TRAITS[receipt.kind].runs_on_worker
        if call.is_open and has_worker:
            role = "undo" if receipt.undoes else "effect" if receipt.kind == "effect" else "specialist"
            self._check_input(call, role, receipt.name, "input")
        if call.is_undoable and (undo := receipt.undo):
            is_input_known = receipt.state == "completed" or undo.takes == "input"
            self._check_input(call, "undo", undo.name, undo.takes if is_input_known else None)
        if call.is_replayed and flow:
            with self._record_errors(
                call.execution_id, f"A recorded result of '{receipt.name}' no longer matches its type"
            ):
                if call.serialized_value is not None:
                    flow.serializer.unpack(self._payloads.read_payload(call.serialized_value))
                elif has_worker and call.output is not None and receipt.name in self._workspace_code.worker_contracts:
                    self._validate_output(receipt.name, flow, self._payloads.read_payload(call.output))

    def _check_input(
        self, call: queries.deploy_checks.LiveCallRow, role: str, name: str, input_source: str | None
    ) -> None:
        """Check that the capability `name` exists and accepts the stored input.

        `input_source` is the part of the call that the worker would receive, or None if that value is not available
        yet.
        """
        if name not in (self._workspace.specialists if role == "specialist" else self._workspace.effects):
            advice = "Keep it in recibo.yaml until no execution can need it."
            self._errors[f"The {role} '{name}' is missing from the workspace"][call.execution_id] = advice
        elif input_source and call.input is not None and (contract := self._workspace_code.worker_contracts.get(name)):
            with self._record_errors(
                call.execution_id, f"A stored input for the {role} '{name}' no longer matches its type"
            ):
                contract.input.decode(
                    build_undo_input(
                        input_source,
                        self._payloads.read_payload(call.input),
                        self._payloads.read_payload(call.output or b"null"),
                    )
                )

    def _validate_output(self, name: str, flow: LoadedFlow, output: bytes) -> None:
        for graph_contract in () if flow.is_current else self._workspace_code.graph_contracts:
            with suppress(InvalidPayload):
                if graph_contract.name == name:
                    graph_contract.output.decode(output)
                    return
        self._workspace_code.worker_contracts[name].output.decode(output)

    @contextmanager
    def _record_errors(self, execution_id: str, summary: str) -> Iterator[None]:
        try:
            yield
        except MissingKey:
            self._is_key_missing = True
        except Exception as error:  # A user's validator may raise anything.
            self._errors[summary].setdefault(execution_id, describe_error(error))


def _list_required_fields(state_schema: Any) -> Iterator[str]:
    if isinstance(state_schema, type) and issubclass(state_schema, BaseModel):
        yield from (name for name, field in state_schema.model_fields.items() if field.is_required())
    elif dataclasses.is_dataclass(state_schema):
        missing = dataclasses.MISSING
        yield from (
            field.name
            for field in dataclasses.fields(state_schema)
            if field.init and field.default is field.default_factory is missing
        )


def _format_execution_ids(ids: list[str]) -> str:
    displayed_ids = ", ".join(ids[:MAX_DISPLAYED_IDS] + ["…"] * (len(ids) > MAX_DISPLAYED_IDS))
    return f"{format_count(len(ids), 'execution')} ({displayed_ids})"
