"""Setup functions. Each takes a new case to the state that an operation requires."""

import os
import time
import uuid
from dataclasses import dataclass, field
from typing import Any

import psycopg
from langgraph_sdk.client import SyncLangGraphClient

from benchmarks.scale.deployment import Deployment
from recibo_api.agent_server.interrupts import compute_interrupt_id
from recibo_api.agent_server.run_ids import format_run_id

MAX_CONTEXT_CHARACTERS = 60_000
"""An assistant's context and a cron's payload are limited to 64 KiB."""
WAIT_TIMEOUT_SECONDS = 15
YEARLY_SCHEDULE = "0 0 1 1 *"


@dataclass
class Case:
    """The payload of one request, and the ids that its setup function stores."""

    deployment: Deployment
    langgraph_client: SyncLangGraphClient
    application_database: psycopg.Connection[Any]
    size: int
    key: str = field(default_factory=lambda: str(uuid.uuid4()))
    """The order's id, the conversation's id, and the value of the label `case`."""
    id: str = ""
    call_id: str = ""
    checkpoint_id: str = ""
    interrupt_id: str = ""
    run_id: str = ""
    file_content: str = ""

    def __post_init__(self) -> None:
        self.note = os.urandom(self.size // 2).hex()
        self.order = {"id": self.key, "note": self.note}
        self.input: dict[str, Any] = {"order": self.order}
        self.context = {"id": self.key, "note": self.note[:MAX_CONTEXT_CHARACTERS]}
        self.labels = {"case": self.key}

    def format_template(self, template: str) -> str:
        return template.format_map(vars(self))

    def wait_until(self, query_template: str) -> None:
        query, deadline = self.format_template(query_template), time.monotonic() + WAIT_TIMEOUT_SECONDS
        while not self.deployment.fetch_value(query):
            if time.monotonic() > deadline:
                raise TimeoutError(f"The query {query!r} is still false after {WAIT_TIMEOUT_SECONDS} s.")
            time.sleep(0.01)


def build_execution_query(condition: str) -> str:
    return f"select {condition} from recibo.executions where id = '{{id}}'"


def build_call_query(condition: str) -> str:
    return f"select {condition} from recibo.calls where id = '{{call_id}}'"


def _start_execution(case: Case, flow: str) -> None:
    """Return once the execution has parked or ended."""
    client = case.deployment.client
    case.id = client.start(flow, case.input, conversation_id=case.key, labels=case.labels).execution_id
    case.wait_until(build_execution_query("owner is null and not runnable and not needs_finalization"))
    case.run_id, case.checkpoint_id = format_run_id(case.id, 0), client.checkpoints(case.id).items[-1].id
    for question in client.questions(execution_id=case.id).items:
        case.call_id, case.interrupt_id = question.id, compute_interrupt_id(question)


def prepare_payload(case: Case) -> None:
    """A new case already has its payload."""


def prepare_records(case: Case) -> None:
    """Replace the payload's one long string with many small objects, which cost more to convert and to print."""
    lines = [{"sku": f"{index:016x}", "quantity": index, "price": index + 0.5} for index in range(case.size // 60)]
    case.input = {"order": {"lines": lines, "id": case.key}}


def prepare_question_with_records(case: Case) -> None:
    prepare_records(case)
    prepare_open_question(case)


def prepare_open_question(case: Case) -> None:
    _start_execution(case, "asking")


def prepare_outdated_version(case: Case) -> None:
    prepare_open_question(case)
    case.deployment.database.execute(
        "update recibo.executions set fingerprint = (select fingerprint from recibo.graphs where version = '0') "
        "where id = %s",
        [case.id],
    )


def prepare_pending_approval(case: Case) -> None:
    _start_execution(case, "refunding")


def prepare_in_doubt_call(case: Case) -> None:
    prepare_pending_approval(case)
    case.deployment.client.approve(case.call_id)
    case.wait_until(build_call_query("state = 'in_doubt'"))


def prepare_rejected_approval(case: Case) -> None:
    prepare_pending_approval(case)
    case.deployment.client.reject(case.call_id)
    case.wait_until(build_execution_query("status = 'failed' and not needs_finalization"))


def prepare_failed_execution(case: Case) -> None:
    _start_execution(case, "failing")


def prepare_cancelled_execution(case: Case) -> None:
    prepare_open_question(case)
    case.deployment.client.cancel(case.id)
    case.wait_until(build_execution_query("status = 'cancelled' and not needs_finalization"))


def prepare_completed_execution(case: Case) -> None:
    _start_execution(case, "standard")
    case.wait_until(build_execution_query("status = 'completed'"))


def prepare_audit_evidence(case: Case) -> None:
    prepare_completed_execution(case)
    case.wait_until("select exists (select from recibo.audit_entries where starts_with(subject, '{id}'))")
    case.file_content = case.deployment.client.export_evidence(case.id).items[0].model_dump_json()


def prepare_model_request(case: Case) -> None:
    call = case.deployment.client.delegate("draft", case.order, labels=case.labels, wait=60)
    case.id, case.call_id = call.execution_id, call.id
    case.wait_until(build_execution_query("status = 'completed' and not needs_finalization"))


def prepare_assistant(case: Case) -> None:
    case.langgraph_client.assistants.create("standard", context=case.context, assistant_id=case.key, name=case.key)


def prepare_cron(case: Case) -> None:
    case.langgraph_client.crons.create("standard", schedule=YEARLY_SCHEDULE, input={"order": case.context})


def prepare_store_item(case: Case) -> None:
    case.langgraph_client.store.put_item([case.key], "order", case.order)
