"""Reads what a thread already contains, against which an AG-UI request is compared."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from recibo_api.ag_ui.messages import StoredMessage, list_stored_messages
from recibo_api.agent_server.checkpoints.values import get_thread_values
from recibo_api.agent_server.runs.models import Run
from recibo_api.agent_server.runs.reader import RunReader
from recibo_api.agent_server.threads.resolver import Thread
from recibo_api.dependencies import ApiDependencies

RUN_ID_KEY = "ag_ui_run_id"
MESSAGE_ID_KEY = "ag_ui_message_id"
"""The keys of a run's metadata for the client's `runId`, and for the last message of the run's input."""
_MAX_RUNS = 2**31 - 1


@dataclass(frozen=True)
class ThreadView:
    runs: list[Run] = field(default_factory=list)
    """Newest first."""
    values: Any = None

    @property
    def latest_run(self) -> Run | None:
        return self.runs[0] if self.runs else None

    @cached_property
    def messages(self) -> list[StoredMessage]:
        return list_stored_messages(self.values)

    @cached_property
    def message_ids(self) -> set[str]:
        """Includes the input of a run that is still queued, and one that the graph has removed or never stored."""
        input_ids = {str(id) for run in self.runs if (id := run.details.metadata.get(MESSAGE_ID_KEY)) is not None}
        return input_ids | {str(message["id"]) for message in self.messages}

    def has_run(self, client_run_id: str) -> bool:
        return any(run.details.metadata.get(RUN_ID_KEY) == client_run_id for run in self.runs)


async def read_thread_view(dependencies: ApiDependencies, thread: Thread | None) -> ThreadView:
    if thread is None:
        return ThreadView()
    # The values are read first, so that the list has every run that wrote them.
    values = await get_thread_values(dependencies, thread.conversation_id)
    runs = await RunReader(dependencies, thread.thread_id, thread.conversation_id).list_runs(limit=_MAX_RUNS)
    return ThreadView(runs, values)
