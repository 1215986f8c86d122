"""Converts the `interrupt()`s of one graph task to questions in the ledger."""

import asyncio
import json
from collections.abc import Callable, Sequence
from typing import Any

from langgraph.types import Interrupt

from recibo._internal.durable_calls import (
    DEFAULT_ANSWER_ROLES,
    build_retry_question,
    encode_question,
    get_output_or_raise,
)
from recibo._internal.runtime_protocol import CallRequest
from recibo_contracts.calls.models import CallPolicy
from recibo_contracts.errors import UsageError, describe_error
from recibo_contracts.serialization.codec import SchemaDocument
from recibo_orchestrator.langgraph_integration.hitl_schema import build_decisions_schema
from recibo_orchestrator.replay.subgraph_tracker import SUBGRAPH_CHECKPOINT_ADVICE
from recibo_orchestrator.state.call_history import INTERRUPT_CALL_NAME, CallEntry
from recibo_orchestrator.tasks.task_context import TaskContext

_SYNC_BREAKPOINT_MESSAGE = (
    "interrupt_before and interrupt_after can't be answered in a graph that runs with `invoke` or `stream`. "
    "Write recibo.blocking(graph.ainvoke(...)) in its place."
)
INTERRUPT_POLICY = CallPolicy(roles=DEFAULT_ANSWER_ROLES)


class InterruptHandler:
    def __init__(
        self,
        task_context: TaskContext,
        answers: list[Any],
        get_interrupt_id: Callable[[int], str],
        transfer_call_ownership: Callable[[CallEntry, str], None],
    ) -> None:
        """`answers` is the list that the task's `interrupt()` reads. `get_interrupt_id` maps its indexes to ids."""
        self.subgraph_answers: dict[str, Any] = {}
        """The latest answers for a subgraph that was invoked with `invoke`, whose tasks have no `TaskContext`."""
        self._task_context = task_context
        self._answers = answers
        self._get_interrupt_id = get_interrupt_id
        self._transfer_call_ownership = transfer_call_ownership
        self._rejection_counts: dict[str, int] = {}
        self._rejection_reason: str | None = None

    def replay_recorded_answers(self) -> None:
        """Supply the recorded answers in advance, so that the task does not run again for each answer."""
        while True:
            interrupt_id = self._get_interrupt_id(len(self._answers))
            questions: list[CallEntry] = []
            while entry := self._task_context.request_recorded_question(f"{interrupt_id}/{len(questions)}"):
                questions.append(entry)
                self._rejection_counts[interrupt_id] = len(questions) - 1
            if not (questions and questions[-1].result and questions[-1].result.output) or questions[-1].is_withdrawn:
                return
            self._answers.append(json.loads(questions[-1].result.output))

    async def wait_for_answers(self, interrupts: Sequence[Interrupt], resumable: bool) -> None:
        """Open a question for each of `interrupts`, and store the answers for the task's next attempt."""
        task_context = self._task_context
        if not interrupts:
            raise UsageError(_SYNC_BREAKPOINT_MESSAGE)
        if not resumable or all(interrupt.id in self.subgraph_answers for interrupt in interrupts):
            raise UsageError(
                f"An interrupt inside the node '{task_context.node}' can't take an answer. {SUBGRAPH_CHECKPOINT_ADVICE}"
            )
        results = await asyncio.gather(
            *(task_context.submit_call(self._build_question_request(interrupt)) for interrupt in interrupts)
        )
        self.subgraph_answers, self._rejection_reason = {}, None
        for interrupt, result in zip(interrupts, results, strict=True):
            if interrupt.id == self._get_interrupt_id(len(self._answers)):
                self._answers.append(json.loads(get_output_or_raise(result)))
            else:
                self.subgraph_answers[interrupt.id] = json.loads(get_output_or_raise(result))
                self._transfer_call_ownership(
                    task_context.execution.call_history.entries[result.call],
                    task_context.subgraphs.last_invocation_path or task_context.path,
                )

    def reject_latest_answer(self, error: Exception) -> bool:
        """Discard the latest answer, which matched the JSON Schema but not its type. Return False if there is none."""
        rejected_ids = list(self.subgraph_answers)
        if not rejected_ids and self._answers:
            self._answers.pop()
            rejected_ids = [self._get_interrupt_id(len(self._answers))]
        for interrupt_id in rejected_ids:
            self._rejection_counts[interrupt_id] = self._rejection_counts.get(interrupt_id, 0) + 1
        self.subgraph_answers, self._rejection_reason = {}, describe_error(error)
        return bool(rejected_ids)

    def _build_question_request(self, interrupt: Interrupt) -> CallRequest:
        response_schema = interrupt.response_schema or build_decisions_schema(interrupt.value)
        schema = SchemaDocument.from_dict(response_schema) if isinstance(response_schema, dict) else None
        rejection_count = self._rejection_counts.get(interrupt.id, 0)
        question = (
            build_retry_question(interrupt.value, self._rejection_reason)
            if rejection_count and self._rejection_reason
            else interrupt.value
        )
        return CallRequest(
            "question",
            INTERRUPT_CALL_NAME,
            encode_question(question),
            f"{interrupt.id}/{rejection_count}",
            INTERRUPT_POLICY,
            schema,
        )
