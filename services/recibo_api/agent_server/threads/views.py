"""Builds the API's representation of threads."""

import re
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, Literal, Protocol, get_args

from recibo_api.agent_server.checkpoints.values import list_thread_values
from recibo_api.agent_server.interrupts import format_interrupts, list_open_questions
from recibo_api.dependencies import ApiDependencies
from recibo_platform.database import queries

ThreadField = Literal[
    "thread_id", "created_at", "updated_at", "metadata", "config", "context", "status", "values", "interrupts"
]
ALL_THREAD_FIELDS: tuple[str, ...] = get_args(ThreadField)
_PATH_SEGMENT_PATTERN = re.compile(r"\[(-?[0-9]{1,9})\]|([^.\[\]]+)")


class ThreadSummary(Protocol):
    @property
    def thread_id(self) -> str: ...
    @property
    def conversation_id(self) -> str: ...
    @property
    def metadata(self) -> dict[str, Any]: ...
    @property
    def created_at(self) -> datetime: ...
    @property
    def updated_at(self) -> datetime: ...


def format_empty_thread(thread: ThreadSummary) -> dict[str, Any]:
    return {
        "thread_id": thread.thread_id,
        "created_at": thread.created_at,
        "updated_at": thread.updated_at,
        "metadata": thread.metadata,
        "config": {},
        "context": {},
        "status": "idle",
        "values": None,
        "interrupts": {},
    }


async def load_thread_views(
    dependencies: ApiDependencies, threads: Sequence[ThreadSummary], fields: Collection[str] = ALL_THREAD_FIELDS
) -> list[dict[str, Any]]:
    """Return each thread with every field. `status`, `values` and `interrupts` are read only if `fields` has them."""
    views = {thread.conversation_id: format_empty_thread(thread) for thread in threads}
    if views and not {"status", "values", "interrupts"}.isdisjoint(fields):
        turns = await queries.threads.list_current_turns(dependencies.database, conversation_ids=list(views))
        for turn in turns:
            view = views[turn.conversation_id]
            view["status"] = turn.thread_status
            if turn.thread_status == "interrupted" and "interrupts" in fields:
                interrupts = format_interrupts(await list_open_questions(dependencies, turn.execution_id))
                view["interrupts"] = {interrupt["id"]: [interrupt] for interrupt in interrupts}
        if turns and "values" in fields:
            conversation_ids = [turn.conversation_id for turn in turns]
            for conversation_id, values in (await list_thread_values(dependencies, conversation_ids)).items():
                views[conversation_id]["values"] = values
    return list(views.values())


def get_path_root(path: str) -> str:
    return re.split(r"[.\[]", path, maxsplit=1)[0]


def extract_value(view: Any, path: str) -> Any:
    """Return the member of `view` at a path such as `values.messages[-1].content`, or None if there is none."""
    for index, key in _PATH_SEGMENT_PATTERN.findall(path):
        if key and isinstance(view, dict):
            view = view.get(key)
        elif index and isinstance(view, list) and -len(view) <= int(index) < len(view):
            view = view[int(index)]
        else:
            return None
    return view
