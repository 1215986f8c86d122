"""Completes a request from earlier responses, and determines what to store for later requests."""

from dataclasses import dataclass, field, replace

from pydantic_core import to_json

from recibo_contracts import limits
from recibo_contracts.ids import hash_parts
from recibo_gateway.continuation_store import (
    Continuation,
    ContinuationKey,
    ContinuationStore,
    EncodedContinuation,
    reserve_history_memory,
)
from recibo_gateway.errors import GatewayError, build_missing_item_error, build_missing_response_error
from recibo_gateway.providers.model_request import ModelRequest
from recibo_gateway.providers.model_response import ModelOutput
from recibo_gateway.translation.fields import Json, omit_fields
from recibo_gateway.translation.items import is_model_output, list_referenced_ids, resolve_references


@dataclass
class RequestHistory:
    _store: ContinuationStore
    _request: ModelRequest
    """The request with its whole history, and with no reference to a stored response or item."""
    _continuations: dict[ContinuationKey, Continuation] = field(default_factory=dict)
    _parent: Continuation | None = None
    """A stored response whose input is a prefix of this request's."""
    _prefix_length: int = 0

    @classmethod
    async def load(cls, store: ContinuationStore, request: ModelRequest) -> RequestHistory:
        """Raise `GatewayError` for an unknown id. A request without a history needs no query."""
        history = cls(store, request)
        if request.operation == "responses":
            await history._resolve_stored_items()
        keys = [ContinuationKey("tool_call", call_id) for call_id in history._request.tool_call_ids]
        prefix = _get_previous_input(history._request.items) if history._is_stored and not history._parent else []
        prefix_keys = [_build_input_key(prefix)] if prefix else []
        history._continuations = await store.fetch_continuations(keys + prefix_keys)
        if prefix_keys and (parent := history._continuations.pop(prefix_keys[0], None)):
            history._parent, history._prefix_length = parent, len(prefix)
        return history

    def build_request(self, model_identity: str) -> ModelRequest:
        """Return the request with the reasoning that the model `model_identity` produced for its tool calls."""
        reasoning_by_call_id = {
            key.value: continuation.output.reasoning
            for key, continuation in self._continuations.items()
            if continuation.model_identity == model_identity
        }
        if not reasoning_by_call_id:
            return self._request
        states = {id(state): state for state in reasoning_by_call_id.values()}
        size_bytes = self._request.size_bytes + len(to_json(list(states.values())))
        return replace(self._request, reasoning_by_call_id=reasoning_by_call_id, size_bytes=size_bytes)

    def encode_continuation(self, model_identity: str, output: ModelOutput) -> EncodedContinuation:
        """Return what later requests may need from the response, which is nothing for most chat completions."""
        call_ids = output.reasoning.tool_call_ids if output.reasoning.is_required else []
        keys = [ContinuationKey("tool_call", call_id) for call_id in call_ids]
        if self._is_stored and output.response_id:
            items, parent = self._request.items, self._parent
            continuation = Continuation(
                model_identity=model_identity,
                output=output,
                ancestor_ids=[*parent.ancestor_ids, parent.id] if parent else [],
                input_items=items[self._prefix_length :],
            )
            keys += [ContinuationKey("continuation", continuation.id), ContinuationKey("response", output.response_id)]
            keys += [_build_input_key(items), *(ContinuationKey("item", str(item.get("id"))) for item in output.items)]
        elif keys:
            continuation = Continuation(model_identity=model_identity, output=ModelOutput(reasoning=output.reasoning))
        else:
            return EncodedContinuation()
        return self._store.encode_continuation(continuation, keys)

    @property
    def _is_stored(self) -> bool:
        return self._request.operation == "responses" and self._request.body.get("store") is not False

    async def _resolve_stored_items(self) -> None:
        request = self._request
        previous_id = request.body.get("previous_response_id")
        keys = [ContinuationKey("item", item_id) for item_id in list_referenced_ids(request.items)]
        keys += [ContinuationKey("response", previous_id)] if previous_id else []
        if not keys:
            return
        found = await self._store.fetch_continuations(keys)
        items_by_id = {str(item.get("id")): item for entry in found.values() for item in entry.output.items}
        try:
            items = resolve_references(request.items, items_by_id)
        except KeyError as error:
            raise build_missing_item_error(error.args[0]) from None
        if previous_id:
            parent = self._parent = found.get(keys[-1])
            if parent is None or (previous_input := await self._fetch_input(parent)) is None:
                raise build_missing_response_error(previous_id)
            items, self._prefix_length = previous_input + parent.output.items + items, len(previous_input)
        body = omit_fields(request.body, ("previous_response_id",)) | {"input": items}
        # Each item is measured alone, because many references to one large item could exhaust the memory.
        size_bytes = len(to_json(body | {"input": []}))
        for item in items:
            if (size_bytes := size_bytes + len(to_json(item))) > limits.MAX_PAYLOAD_BYTES:
                message = f"The request exceeds {limits.MAX_PAYLOAD_BYTES // limits.MIB} MiB with its stored items."
                raise GatewayError("model_rejected", message, 413)
        await reserve_history_memory(size_bytes - request.size_bytes)
        self._request = ModelRequest("responses", body, size_bytes)

    async def _fetch_input(self, continuation: Continuation) -> list[Json] | None:
        """Return the whole input of a stored response, or None if one of its ancestors was deleted."""
        keys = [ContinuationKey("continuation", ancestor_id) for ancestor_id in continuation.ancestor_ids]
        ancestors = await self._store.fetch_continuations(keys)
        if len(ancestors) < len(keys):
            return None
        return [item for key in keys for item in ancestors[key].input_items] + continuation.input_items


def _get_previous_input(items: list[Json]) -> list[Json]:
    """Return the items before the model's last turn, which were the previous input of a client that resends them."""
    for index in reversed(range(1, len(items))):
        if is_model_output(items[index]) and not is_model_output(items[index - 1]):
            return items[:index]
    return []


def _build_input_key(items: list[Json]) -> ContinuationKey:
    return ContinuationKey("input", hash_parts(to_json(items)))
