"""Streams a graph in the modes that its run requested. An error in this module must not fail the execution."""

import contextlib
import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from typing import Any

from langgraph.errors import GraphDrained, ParentCommand
from pydantic_core import PydanticSerializationError, to_json

from recibo_contracts import limits
from recibo_contracts.messages import SCHEMA_VERSION
from recibo_contracts.run_config import StreamOptions
from recibo_contracts.run_streams import COMMAND_EVENT_NAME, RunStreamMessage
from recibo_contracts.serialization.state_encoding import to_json_form
from recibo_orchestrator.execution.run_streams.chunk_conversion import (
    ChunkConverter,
    NamedEvent,
    convert_parent_command,
    list_graph_modes,
)
from recibo_orchestrator.execution.run_streams.replay_buffer import ReplayBuffer
from recibo_orchestrator.execution.stream_publisher import STREAM_OPTIONS

MAX_EVENT_BYTES = 8 * limits.MIB
_PART_BYTES = 256 * 1024


def _encode_event(name: str, data: Any) -> bytes:
    if name == "messages":  # There is one for each token, and `to_json_form` costs several times as much.
        with contextlib.suppress(PydanticSerializationError):
            return to_json(data, by_alias=False, round_trip=True, inf_nan_mode="strings")
    return to_json(to_json_form(data, str))


class RunStreamPublisher:
    def __init__(
        self,
        replay_buffer: ReplayBuffer,
        execution_id: str,
        attempt: int,
        options: StreamOptions,
        run_id: str | None,
        is_closed: Callable[[], bool],
        step_may_have_effects: Callable[[], bool],
    ) -> None:
        self._replay_buffer = replay_buffer
        self._execution_id = execution_id
        self._attempt = attempt
        self._options = options
        self._is_closed = is_closed
        self._converter = ChunkConverter(options, run_id)
        self._step_may_have_effects = step_may_have_effects
        self._next_number = 0

    async def stream_graph(
        self, graph: Any, input: Any, config: Any, *, is_first_attempt: bool, has_frames: bool, **arguments: Any
    ) -> AsyncIterator[Any]:
        """Run `graph` with `arguments`, and publish its events.

        With `has_frames`, yield every chunk as `STREAM_OPTIONS` would. Otherwise yield only the root graph's values.
        """
        options = self._options
        modes = {"values", *list_graph_modes(options), *(STREAM_OPTIONS["stream_mode"] if has_frames else ())}
        has_namespaces = has_frames or options.subgraphs or "lifecycle" in options.modes
        arguments |= {"stream_mode": sorted(modes), "subgraphs": has_namespaces}
        chunks = (
            self._publish_callback_events(graph.astream_events(input, config, version="v2", **arguments))
            if "events" in options.modes
            else graph.astream(input, config, **arguments)
        )
        failure: Exception | None = None
        await self._send_message(is_first_attempt=is_first_attempt)
        try:
            async for chunk in chunks:
                namespace, mode, data = chunk if has_namespaces else ((), chunk[0], chunk[1])
                if not self._is_closed():
                    await self._publish_events(self._converter.convert_chunk(namespace, mode, data), mode)
                if has_frames:
                    yield namespace, mode, data
                elif mode == "values" and not namespace:
                    yield data
        except ParentCommand as error:
            # No checkpoint has this step's writes. Only a failed execution tells the next turn about its effects.
            if self._step_may_have_effects():
                failure = RuntimeError(
                    "A step that calls an effect, a specialist or a flow can't return a command for `Command.PARENT` "
                    "of a `RemoteGraph`. Return the command from a later node."
                )
                raise failure from error
            event = COMMAND_EVENT_NAME, (), convert_parent_command(error.args[0])
            await self._publish_events(iter([event]), COMMAND_EVENT_NAME)
        except Exception as error:
            failure = None if isinstance(error, GraphDrained) else error
            raise
        finally:
            await self._publish_events(self._converter.close_subgraphs(failure), "lifecycle")
            await self._send_message(is_last=True)

    async def _publish_callback_events(self, events: AsyncGenerator[Any]) -> AsyncIterator[Any]:
        """Publish the events of `astream_events`, and yield the graph's own chunks, which are among them."""
        async with contextlib.aclosing(events):
            async for event in events:
                if event["event"] == "on_chain_stream" and not event["parent_ids"]:
                    yield event["data"]["chunk"]
                elif not self._is_closed() and "langsmith:hidden" not in event.get("tags", ()):
                    await self._publish_events(iter([("events", (), event)]), "events")

    async def _publish_events(self, events: Iterator[NamedEvent], mode: str) -> None:
        try:
            encoded_events = [(name, namespace, _encode_event(name, data)) for name, namespace, data in events]
        except Exception:  # A user's value may raise anything.
            return await self._send_message(name=mode, part_count=0)
        for name, namespace, data in encoded_events:
            part_count = math.ceil(len(data) / _PART_BYTES) if len(data) <= MAX_EVENT_BYTES else 0
            for index in range(max(part_count, 1)):
                part = data[index * _PART_BYTES : (index + 1) * _PART_BYTES] if part_count else b""
                await self._send_message(part, name=name, namespace=namespace, part_index=index, part_count=part_count)
        return None

    async def _send_message(self, data: bytes = b"", **fields: Any) -> None:
        header = RunStreamMessage(v=SCHEMA_VERSION, attempt=self._attempt, number=self._next_number, **fields)
        self._next_number += 1
        await self._replay_buffer.publish_message(self._execution_id, header.position, header.encode(data))
