"""Obtains an execution's call results: from a worker's reply, from a notification, or from the database."""

from typing import NamedTuple, Protocol

from recibo_contracts import messages
from recibo_contracts.errors import InvalidPayload, Unavailable
from recibo_orchestrator.dispatch.dispatcher import DirectAttempt
from recibo_orchestrator.execution.tracing import ExecutionTracer
from recibo_orchestrator.replay.protocols import ReplayedExecution
from recibo_orchestrator.state.call_history import CallEntry
from recibo_orchestrator.state.memory_account import MemoryAccount
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.encryption.keyring import ENCRYPTED_SEGMENT_BYTES
from recibo_platform.engine.calls.batch_commit import DirectResult
from recibo_platform.engine.calls.call_service import build_result, parse_receipt
from recibo_platform.engine.calls.receipts import UnparsableReceipt
from recibo_platform.runtime.periodic_task import spawn_task


class ResultConsumer(ReplayedExecution, Protocol):
    @property
    def memory(self) -> MemoryAccount: ...

    def restore_call(self, entry: CallEntry) -> None:
        """Accept a call that an earlier run made in the current step."""

    def handle_result(self, result: messages.CallResult) -> None:
        """Accept `result`, which may have been passed before."""


class ExpectedResult(NamedTuple):
    """A direct grant whose worker replies to this orchestrator."""

    direct_attempt: DirectAttempt
    previous_position: int
    """The position of the execution's latest result at the grant."""
    position: int


class ResultReader:
    def __init__(
        self,
        execution: ResultConsumer,
        tracer: ExecutionTracer,
        database: Database,
        last_position: int,
        is_first_run: bool,
    ) -> None:
        self.last_position = last_position
        """The position of the latest known result."""
        self._execution = execution
        self._tracer = tracer
        self._database = database
        self._is_reading = not is_first_run
        self._is_read_requested = False
        self._expected_result: ExpectedResult | None = None
        self._direct_call_id: str | None = None

    async def load_call_history(self, checkpoint_id: str | None) -> None:
        """Load the calls that earlier runs made in the step that starts at `checkpoint_id`."""
        await self._read_calls(checkpoint_id)
        history = self._execution.call_history
        history.expect_replay(history.entries.values())
        self._execution.replay_progress.index_entries(history.entries.values())
        self._start_requested_read()

    def handle_notification(self, notification: messages.ResultNotification) -> None:
        results, after = notification.results, notification.after
        is_next = results and after == self.last_position and not self._is_reading
        if is_next and messages.is_equal_mac(
            notification.mac, messages.compute_results_mac(self._execution.token, after, results)
        ):
            for result in results:
                self._apply_result(result)
        elif not results or results[-1].position > self.last_position:
            self.schedule_read()

    def expect_result(self, expected_result: ExpectedResult) -> None:
        self._expected_result = expected_result

    def take_expected_result(self, capability: str, report: messages.AttemptReport) -> ExpectedResult | None:
        """Return the grant that `report` belongs to, if its reserved position directly follows the known results."""
        expected = self._expected_result
        if expected is None:
            return None
        receipt, token = expected.direct_attempt.new_call.call.receipt, expected.direct_attempt.attempt.token
        if (capability, report.call, report.token) != (receipt.name, receipt.id, token):
            return None
        self._expected_result = None
        return expected if expected.previous_position == self.last_position else None

    def deliver_direct_result(self, result: DirectResult) -> None:
        call = result.call
        period = call.receipt.attempts[0].started, call.now
        self._apply_result(build_result(call.receipt, result.position, period, call.output))
        self._direct_call_id = call.receipt.id

    def schedule_read(self) -> None:
        self._is_read_requested = True
        if not self._is_reading:
            self._start_requested_read()

    def _start_requested_read(self) -> None:
        self._is_reading = self._is_read_requested and not self._execution.is_closed
        self._is_read_requested = False
        if self._is_reading:
            spawn_task(self._read_new_results())

    async def _read_new_results(self) -> None:
        try:
            await self._read_calls(None)
        except Unavailable:
            self._is_read_requested = False  # The manager's poll requests another read.
        except (InvalidPayload, UnparsableReceipt) as error:
            self._execution.fail(error)
        finally:
            self._start_requested_read()

    async def _read_calls(self, checkpoint_id: str | None) -> None:
        execution = self._execution
        rows = await execution.memory.read_payloads(
            lambda: queries.orchestrator.read_journal(
                self._database,
                id=execution.id,
                step=checkpoint_id,
                after_position=self.last_position,
                encrypted_prefix_size=ENCRYPTED_SEGMENT_BYTES,
            ),
            is_result=True,
        )
        await execution.memory.reserve_parsed_size(row.output for row in rows)
        if not rows or rows[0].token != execution.token:
            execution.abandon()
            return
        for row in rows if rows[0].id else ():
            assert row.id is not None and row.receipt is not None and row.opened_at is not None
            receipt = parse_receipt(row.receipt, row.id)
            if checkpoint_id:
                self._tracer.restore_call_span(receipt, row.position, row.settled_at)
            if row.in_step and not receipt.parent_call_id:  # No graph task requests a nested call.
                assert row.task is not None and row.input is not None
                entry = CallEntry(
                    row.id,
                    receipt.kind,
                    receipt.name,
                    receipt.policy,
                    task_path=row.task,
                    owner_path=row.task,
                    input_preview=row.input,
                    serialized_value=row.serialized_value,
                    is_from_earlier_run=True,
                    identity=receipt.input_identity,
                    is_format_1=receipt.format is None,
                    withdrawal=receipt.withdrawal,
                    opened_at=row.opened_at,
                )
                execution.restore_call(entry)
            if row.position and row.settled_at is not None:
                self._apply_result(
                    build_result(receipt, row.position, (row.opened_at, row.settled_at), row.output, row.edited_input)
                )
        self.last_position = max(self.last_position, rows[0].last_result_position)

    def _apply_result(self, result: messages.CallResult) -> None:
        if result.position > self.last_position:
            self.last_position = result.position
            if result.call != self._direct_call_id:  # The ledger may also have recorded a direct result.
                self._tracer.emit_call_span(result)
        self._execution.handle_result(result)
