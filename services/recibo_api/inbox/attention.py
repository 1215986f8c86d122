"""Lists the executions that need attention, each with its unresolved calls."""

from recibo_api.inbox.summaries import load_previews
from recibo_api.inbox.text_search import TextSearch
from recibo_contracts.http import Attention
from recibo_contracts.http.inbox import AttentionItem, AttentionList
from recibo_platform.database import queries
from recibo_platform.database.access_scope import AccessScope
from recibo_platform.database.queries.inbox import AttentionCandidateRow
from recibo_platform.database.query import Session
from recibo_platform.engine.read_models import ReadModels


async def list_attention_items(
    database: Session,
    read_models: ReadModels,
    scope: AccessScope,
    *,
    search: str | None,
    execution_id: str | None,
    cursor: str | None,
    limit: int,
) -> AttentionList:
    """Return a page, oldest first."""
    rows = await queries.inbox.list_attention_candidates(database, scope=scope.to_json(), with_search_text=bool(search))
    rows = [row for row in rows if execution_id in (None, row.id)]
    effect_names, unsearched_count = await _load_blocked_effect_names(database, rows), 0
    if search:
        rows, unsearched_count = await _search_rows(database, rows, effect_names, search)
    remaining_rows = [row for row in rows if row.id > (cursor or "")]
    page = remaining_rows[:limit]
    executions = await read_models.get_executions([row.id for row in page], with_output=False)
    previews = await load_previews(database, {row.call_ids[0] for row in page if row.call_ids})
    items = [
        AttentionItem(
            execution=execution,
            call_ids=tuple(row.call_ids),
            first_call=previews.get(row.call_ids[0]) if row.call_ids else None,
            effect_name=effect_names.get(row.id),
        )
        for row in page
        if (execution := executions.get(row.id)) and execution.attention
    ]
    return AttentionList(
        items=items,
        next=page[-1].id if len(remaining_rows) > limit else None,
        total=len(rows),
        unsearched_count=unsearched_count,
    )


async def _load_blocked_effect_names(database: Session, rows: list[AttentionCandidateRow]) -> dict[str, str]:
    """Return, by execution id, the name of the effect or child flow at which each fork or branch has stopped."""
    attentions = {row.id: Attention.model_validate_json(row.fork_attention) for row in rows if row.fork_attention}
    call_ids = {id: attention.calls[0] for id, attention in attentions.items() if attention.reason == "forked"}
    if not call_ids:
        return {}
    calls = await queries.inbox.list_small_inputs(database, ids=list(call_ids.values()), max_bytes=0)
    names = {call.id: call.name for call in calls}
    return {id: names[call_id] for id, call_id in call_ids.items() if call_id in names}


async def _search_rows(
    database: Session, rows: list[AttentionCandidateRow], effect_names: dict[str, str], search: str
) -> tuple[list[AttentionCandidateRow], int]:
    """Return the matching rows, and the number of other rows that have a payload that can't be decrypted."""
    text_search = TextSearch(database, search)
    await text_search.search_by_id(
        {
            id: f"{id}\n{row.search_text}\n{effect_names.get(row.id, '')}"
            for row in rows
            for id in row.call_ids or (row.id,)
        }
    )
    matching_rows = [row for row in rows if not text_search.matching_ids.isdisjoint((row.id, *row.call_ids))]
    other_rows = (row for row in rows if text_search.matching_ids.isdisjoint(row.call_ids))
    return matching_rows, sum(not text_search.unsearched_ids.isdisjoint(row.call_ids) for row in other_rows)
