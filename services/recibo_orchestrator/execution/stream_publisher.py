"""Publishes the stream of an execution's graph as frames. An error in this module must not fail the execution."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from langchain_core.messages import BaseMessage, BaseMessageChunk

from recibo_contracts import limits, messages
from recibo_contracts.http import Frame
from recibo_contracts.serialization.state_encoding import to_json_form
from recibo_platform.messaging.encoding import encode_message
from recibo_platform.messaging.message_bus import MessageBus

STREAM_OPTIONS: dict[str, Any] = {"stream_mode": ["values", "messages", "updates", "custom"], "subgraphs": True}
"""Options for `astream`. They add callbacks to every node, so they apply only to executions that request a stream."""


class StreamPublisher:
    def __init__(
        self, bus: MessageBus, execution_id: str, run_number: int, is_resumed: bool, is_closed: Callable[[], bool]
    ) -> None:
        self._bus = bus
        self._subject = bus.subjects.get_stream_subject(execution_id)
        self._run_number = run_number
        self._is_resumed = is_resumed
        self._is_closed = is_closed
        self._sequence_number = 0

    async def publish_stream(self, chunks: AsyncIterator[Any]) -> Any:
        """Consume `chunks`, publish their frames, and return the graph's output."""
        output, needs_state_frame = None, self._is_resumed
        await self._send_message()
        try:
            async for namespace, mode, data in chunks:
                if mode == "values" and not namespace:
                    output, mode, needs_state_frame = data, "state" if needs_state_frame else mode, False
                if not self._is_closed():
                    await self._publish_frames(_build_frames(namespace, mode, data))
        finally:
            await self._send_message(last=True)
        return output

    async def _publish_frames(self, frames: Iterator[Frame]) -> None:
        try:
            texts = [frame.model_dump_json(exclude_defaults=True) for frame in frames]
        except Exception:  # A user's value may raise anything. Readers detect the skipped number as a gap.
            self._sequence_number += 1
            return
        for text in texts:
            if len(text.encode()) <= limits.MAX_INLINE_BYTES:
                await self._send_message(text)
            else:
                self._sequence_number += 1

    async def _send_message(self, frame: str | None = None, last: bool = False) -> None:
        message = messages.StreamMessage(
            v=messages.SCHEMA_VERSION,
            run=self._run_number,
            number=self._sequence_number,
            resumed=self._is_resumed,
            last=last,
            frame=frame,
        )
        self._sequence_number += 1
        await self._bus.publish(self._subject, encode_message(message))


def _build_frames(namespace: tuple[str, ...], mode: str, data: Any) -> Iterator[Frame]:
    if mode == "messages":
        message, metadata = data
        if _has_content(message):
            yield Frame(
                type="token" if isinstance(message, BaseMessageChunk) else "message",
                text=str(message.text),
                message_id=message.id,
                node=metadata.get("langgraph_node"),
                namespace=namespace,
                data=_to_json(message),
            )
    elif mode == "updates":
        for node, update in data.items():
            if not node.startswith("__"):
                yield Frame(type="update", node=node, namespace=namespace, data=_to_json(update))
    elif mode == "custom":
        yield Frame(type="custom", namespace=namespace, data=_to_json(data))
    elif mode == "state":
        yield Frame(type="state", data=_to_json(data))


def _has_content(message: BaseMessage) -> bool:
    """Return False for the empty chunks with which a provider opens and closes its stream."""
    content = message.content or message.additional_kwargs or getattr(message, "tool_call_chunks", None)
    return bool(content) or not isinstance(message, BaseMessageChunk)


def _to_json(value: Any) -> Any:
    return to_json_form(value, str)
