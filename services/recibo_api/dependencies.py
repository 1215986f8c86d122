"""Constructs the services that request handlers use."""

from dataclasses import dataclass

from recibo_api.inbox.open_questions import InboxReader
from recibo_api.operations.admission_control import AdmissionController
from recibo_api.operations.decisions import DecisionService
from recibo_api.operations.execution_starter import ExecutionStarter
from recibo_api.operations.input_validation import FlowInputValidator
from recibo_api.operations.lazy_store import LazyStore
from recibo_api.operations.lock_waiting import LockWaitingExecutionService
from recibo_api.operations.project_user_starter import ProjectUserStarter
from recibo_api.operations.signals import SignalService
from recibo_api.readers.budgeted_session import BudgetedSession
from recibo_api.readers.conversation_reader import ConversationReader
from recibo_api.readers.execution_reader import ExecutionReader
from recibo_api.readers.flow_cache import FlowCache
from recibo_api.readers.long_poll import LongPollRegistry
from recibo_api.readers.summary_reader import SummaryReader
from recibo_api.readers.workspace_reader import WorkspaceReader
from recibo_api.streaming.event_follower import FollowerRegistry
from recibo_api.streaming.execution_stream import ExecutionStreamer
from recibo_contracts.config.workspace import Workspace
from recibo_platform.config.settings import Settings
from recibo_platform.database.connection import Database
from recibo_platform.database.row_locks import RowLockIsolator
from recibo_platform.engine.calls.call_service import CallService
from recibo_platform.engine.executions.eager_start import EagerStartSender
from recibo_platform.engine.executions.execution_service import ExecutionService
from recibo_platform.engine.read_models import ReadModels
from recibo_platform.engine.schedules import ScheduleService
from recibo_platform.engine.schema_registry import SchemaRegistry


@dataclass(frozen=True, kw_only=True)
class ApiDependencies:
    workspace: Workspace
    workspace_name: str
    run_webhook_urls: tuple[str, ...]
    database: Database
    registry: SchemaRegistry
    long_polls: LongPollRegistry
    followers: FollowerRegistry
    flow_cache: FlowCache
    row_locks: RowLockIsolator

    read_models: ReadModels
    execution_reader: ExecutionReader
    conversation_reader: ConversationReader
    summary_reader: SummaryReader
    inbox_reader: InboxReader
    workspace_reader: WorkspaceReader
    execution_streamer: ExecutionStreamer

    admission_controller: AdmissionController
    execution_starter: ExecutionStarter
    execution_service: ExecutionService
    call_service: CallService
    decision_service: DecisionService
    signal_service: SignalService
    schedule_service: ScheduleService
    store: LazyStore


def build_dependencies(
    settings: Settings,
    workspace: Workspace,
    call_service: CallService,
    eager_start_sender: EagerStartSender | None = None,
) -> ApiDependencies:
    database = call_service.database
    registry = SchemaRegistry(database)
    long_polls = LongPollRegistry(database)
    flow_cache = FlowCache(database)
    read_session = BudgetedSession(database)
    read_models = ReadModels(read_session, settings.trace_url)
    execution_reader = ExecutionReader(read_models, long_polls)
    execution_service = LockWaitingExecutionService(call_service, workspace, eager_start_sender)
    followers = FollowerRegistry(database, execution_reader, long_polls)
    admission_controller = AdmissionController(
        database, settings.max_backlog, flow_count=len(workspace.flows) + len(workspace.specialists)
    )
    execution_starter = ProjectUserStarter(
        workspace=workspace,
        call_service=call_service,
        execution_service=execution_service,
        registry=registry,
        input_validator=FlowInputValidator(call_service.bus, registry, flow_cache),
        admission_controller=admission_controller,
        execution_reader=execution_reader,
        long_polls=long_polls,
        trace_url=settings.trace_url,
    )
    return ApiDependencies(
        workspace=workspace,
        workspace_name=workspace.name,
        run_webhook_urls=settings.run_webhook_urls,
        database=database,
        registry=registry,
        long_polls=long_polls,
        followers=followers,
        flow_cache=flow_cache,
        row_locks=call_service.row_locks,
        read_models=read_models,
        execution_reader=execution_reader,
        conversation_reader=ConversationReader(read_session, read_models, execution_reader),
        inbox_reader=InboxReader(database),
        summary_reader=SummaryReader(read_session, read_models),
        workspace_reader=WorkspaceReader(database, workspace, flow_cache),
        execution_streamer=ExecutionStreamer(call_service.bus, execution_starter, execution_reader, followers),
        admission_controller=admission_controller,
        execution_starter=execution_starter,
        execution_service=execution_service,
        call_service=call_service,
        decision_service=DecisionService(call_service, registry, settings.approver_aliases),
        signal_service=SignalService(database, registry, execution_service),
        schedule_service=ScheduleService(database, execution_service),
        store=LazyStore(settings, call_service),
    )
