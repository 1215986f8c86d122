"""Reads a conversation's state and its turns."""

from typing import Any

from pydantic_core import from_json

from recibo_api.readers.checkpoint_decoder import decode_checkpoint_value
from recibo_api.readers.execution_reader import ExecutionReader
from recibo_contracts import http, limits
from recibo_contracts.errors import NotFound
from recibo_contracts.graph_compatibility import is_trigger
from recibo_contracts.tenants import split_conversation_id
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.engine.read_models import ReadModels

_MAX_TURN_NUMBER = 2**31 - 1


class ConversationReader:
    def __init__(self, database: Session, read_models: ReadModels, execution_reader: ExecutionReader) -> None:
        self._database = database
        self._read_models = read_models
        self._execution_reader = execution_reader

    async def get_conversation(
        self, conversation_id: str, at_execution_id: str | None, before_turn: int | None, limit: int
    ) -> http.Conversation:
        """Return the state as of `at_execution_id` (default: the latest), and `limit` turns before `before_turn`."""
        _, caller_id = split_conversation_id(conversation_id)
        rows = await queries.views.get_conversation(self._database, conversation_id=conversation_id, at=at_execution_id)
        if not rows:
            raise NotFound(f"There is no conversation {caller_id!r}.")
        row = rows[0]
        if at_execution_id and not row.state_of:
            raise NotFound(f"There is no execution {at_execution_id} in the conversation {caller_id!r}.")
        return http.Conversation(
            conversation_id=caller_id,
            flow=row.flow,
            busy=row.is_busy,
            state=await self._read_state(conversation_id, row.head, row.last_completed_id),
            state_of=row.state_of,
            history=await self._list_turns(
                conversation_id, _MAX_TURN_NUMBER if before_turn is None else before_turn, limit
            ),
        )

    async def _read_state(
        self, conversation_id: str, head: str | None, last_completed_id: str | None
    ) -> dict[str, Any]:
        channels = await queries.views.list_channel_values(self._database, conversation_id=conversation_id, head=head)
        state, missing_names = {}, []
        for channel in sorted(channels, key=lambda channel: channel.name):
            if is_trigger(channel.name) or channel.name.startswith("__"):
                continue
            if channel.type == "msgpack" and channel.blob is not None:
                state[channel.name] = decode_checkpoint_value(channel.blob)
            elif channel.inline is not None:
                state[channel.name] = from_json(channel.inline)
            else:
                missing_names.append(channel.name)
        # A DeltaChannel is stored as writes that only its reducer can combine. The last output has the combined value.
        if missing_names and last_completed_id:
            output = (await self._execution_reader.get_execution(last_completed_id)).output
            if isinstance(output, dict):
                state |= {name: output[name] for name in missing_names if name in output}
        return state

    async def _list_turns(self, conversation_id: str, before_turn: int, limit: int) -> http.Page[http.Turn]:
        turns = await queries.views.list_turns(
            self._database,
            conversation_id=conversation_id,
            before=before_turn,
            limit=limit + 1,
            max_input_bytes=limits.MAX_INLINE_BYTES,
        )
        executions = await self._read_models.get_executions([turn.id for turn in turns[:limit]], with_output=False)
        items = [
            http.Turn(**dict(executions[turn.id]), input=turn.input and from_json(turn.input))
            for turn in turns
            if turn.id in executions
        ]
        return http.Page(items=items, next=str(turns[limit - 1].turn) if len(turns) > limit else None)
