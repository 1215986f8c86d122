"""In-memory implementations of the statements in child_executions.sql."""

from pydantic_core import from_json

from recibo_platform.database import queries
from recibo_platform.database.queries.child_executions import ChildOutcomeRow, ChildRequestRow
from recibo_platform.database.queries.common_rows import CallIdRow
from recibo_testing.in_memory.implementations import implements
from recibo_testing.in_memory.tables import Tables


@implements(queries.child_executions.get_child_request)
def get_child_request(db: Tables, *, id: str) -> list[ChildRequestRow]:
    parent = db.get_execution(id)
    return [
        ChildRequestRow(
            input=db.calls[id].input,
            labels=parent.labels,
            priority=parent.priority,
            depth=parent.depth,
            requested_via=None,
            requester_display_name=None,
            tenant=parent.tenant,
            ancestor_flows=[*(parent.ancestor_flows or ()), parent.flow],
        )
    ]


@implements(queries.child_executions.link_children_to_parents)
def link_children_to_parents(db: Tables, *, children: str) -> None:
    for child in from_json(children):
        depth = db.get_execution(child["call"]).depth + 1
        db.put(db.executions[child["id"]]._replace(parent=child["call"], depth=depth))


@implements(queries.child_executions.get_child_outcome)
def get_child_outcome(db: Tables, *, id: str) -> list[ChildOutcomeRow]:
    child = db.executions[id]
    unsettled = child.needs_finalization or any(call.is_open or call.alert for call in db.list_calls(child.id))
    return [
        ChildOutcomeRow(
            status=child.status,
            output=child.output,
            error=child.error,
            is_finished=child.ended_at is not None and not unsettled,
        )
    ]


@implements(queries.child_executions.mark_parent_call_due)
def mark_parent_call_due(db: Tables, *, call_id: str) -> None:
    if (call := db.calls[call_id]).wait_reason == "child":
        db.mark_due(call)


@implements(queries.child_executions.orphan_children)
def orphan_children(db: Tables, *, id: str) -> None:
    for child in list(db.executions.values()):
        if (child.parent or "").startswith(id) and not child.orphaned and db.calls[child.parent or ""].is_open:
            db.put(child._replace(orphaned=True, due_at=db.now, needs_finalization=child.ended_at is not None))


@implements(queries.child_executions.find_open_call)
def find_open_call(db: Tables, *, call_id: str) -> list[CallIdRow]:
    return [CallIdRow(id=call_id)] if db.calls[call_id].is_open else []
