"""Reads the state around a step, and compares it."""

from collections.abc import Iterator
from typing import Any

from recibo_api.agent_server.checkpoints.loader import Checkpoint, load_checkpoints, select_state
from recibo_api.debugging.steps import RecordedStep
from recibo_api.readers.checkpoint_decoder import CheckpointDecoder
from recibo_contracts.errors import NotFound
from recibo_contracts.graph_compatibility import is_state_channel
from recibo_contracts.http.debugging import StateChange, StepState
from recibo_platform.database import queries
from recibo_platform.database.query import Session


class StepStateReader:
    """Reads the steps of one conversation for one request. Consecutive steps share a checkpoint."""

    def __init__(self, session: Session, conversation_id: str) -> None:
        self._session = session
        self._conversation_id = conversation_id
        self._checkpoints: dict[str, Checkpoint] = {}

    async def read_step(self, step: RecordedStep) -> StepState:
        before = await self._load_checkpoint(step.checkpoint_id)
        after = await self._load_checkpoint(step.result_checkpoint_id or step.checkpoint_id)
        previous_state, state = select_state(before.channel_values), select_state(after.channel_values)
        # A `DeltaChannel` has a version but usually no value, because only its reducer can combine its writes.
        unstored_fields = _find_unstored_fields(before) | _find_unstored_fields(after)
        is_finished = step.result_checkpoint_id is not None
        written = [
            change
            for change in (await self._list_writes(step) if unstored_fields or not is_finished else ())
            if change.field in unstored_fields or not is_finished
        ]
        written_fields = {change.field for change in written}
        compared = [change for change in compare_states(previous_state, state) if change.field not in written_fields]
        return StepState(
            number=step.number,
            checkpoint_id=step.checkpoint_id,
            nodes=step.nodes,
            changes=(*compared, *written),
            state=state,
            is_finished=is_finished,
        )

    async def _load_checkpoint(self, checkpoint_id: str) -> Checkpoint:
        if checkpoint_id not in self._checkpoints:
            checkpoints = await load_checkpoints(self._session, self._conversation_id, checkpoint_id=checkpoint_id)
            if not checkpoints:
                raise NotFound(f"The checkpoint {checkpoint_id} was rolled back, or is no longer stored.")
            self._checkpoints[checkpoint_id] = checkpoints[0]
        return self._checkpoints[checkpoint_id]

    async def _list_writes(self, step: RecordedStep) -> list[StateChange]:
        decoder = CheckpointDecoder()
        rows = await queries.branches.list_task_writes(
            self._session, conversation_id=self._conversation_id, namespace="", checkpoint_ids=[step.checkpoint_id]
        )
        return [
            StateChange(field=row.channel, kind="written", value=row.blob and decoder.decode_value(row.blob))
            for row in rows
            if is_state_channel(row.channel)
        ]


def _find_unstored_fields(checkpoint: Checkpoint) -> set[str]:
    return set(filter(is_state_channel, checkpoint.content["channel_versions"])) - checkpoint.channel_values.keys()


def compare_states(previous_state: Any, state: Any) -> Iterator[StateChange]:
    previous_fields = _convert_to_fields(previous_state)
    for name, value in _convert_to_fields(state).items():
        if name not in previous_fields:
            yield StateChange(field=name, kind="added", value=value)
        elif (previous := previous_fields[name]) == value and type(previous) is type(value):
            continue
        elif isinstance(previous, list) and isinstance(value, list) and value[: len(previous)] == previous:
            yield StateChange(field=name, kind="appended", value=value[len(previous) :])
        else:
            yield StateChange(field=name, kind="replaced", value=value, previous_value=previous)


def _convert_to_fields(state: Any) -> dict[str | None, Any]:
    return state if isinstance(state, dict) else {None: state}
