"""Replays a provider's replies to a node or a specialist that runs again, by the rules in model_requests.sql."""

import contextlib
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from recibo_contracts.model_tokens import NODE_MODEL_CALL_NAME
from recibo_gateway.providers.model_request import ModelOperation, ModelRequest
from recibo_gateway.response_matching import (
    compute_match_keys,
    is_resent_request,
    list_interrupted_attempts,
    select_recorded_digest,
)
from recibo_platform.database.queries.model_requests import EarlierRequestRow
from recibo_testing.fake_provider.gateway_emulation import SPECIALIST_TOKEN_PREFIX
from recibo_testing.fake_provider.replies import Json, Reply, Request
from recibo_testing.fake_provider.response_store import ContinuationScope
from recibo_testing.in_memory.store import InMemoryDatabase


@dataclass
class JournalEntry:
    reply: Reply
    documents: list[Json]
    """The response body, or the chunks of a stream, with the ids that the first response had."""
    token: str
    """A node gets a new token each time that it runs."""
    retry_count: int
    """How often the execution had been retried at the time of the request."""
    replayed_to: str | None = None


@dataclass
class _SpecialistEntry:
    entry: JournalEntry
    row: EarlierRequestRow
    pin_counts: dict[str, int] = field(default_factory=dict)
    """By the token of each attempt that got the reply, the number of the delegation's pins at that time."""


class ReplyJournal:
    def __init__(self) -> None:
        self._databases: list[InMemoryDatabase] = []
        """The database of each open `Mesh` that uses the provider."""
        self._entries: dict[tuple[str, str], list[JournalEntry]] = defaultdict(list)
        """By the id of the `(model)` call and the digest of the request."""
        self._specialist_entries: dict[str, list[_SpecialistEntry]] = defaultdict(list)
        """By the id of the delegation."""
        self._latest_entries: dict[tuple[str, str], _SpecialistEntry] = {}
        """By an attempt's token and a request's digest, the entry that the attempt got last."""

    @contextlib.contextmanager
    def attach_database(self, database: InMemoryDatabase) -> Iterator[None]:
        """Record and replay replies for the calls in `database` until the context exits."""
        self._databases.append(database)
        try:
            yield
        finally:
            self._databases.remove(database)

    def add_reply(self, request: Request, reply: Reply, documents: list[Json], received_at: float) -> None:
        """`received_at` is the time of the request on the `time.monotonic` clock."""
        token, call_id, model_request = _identify_request(request)
        if not ((database := self._find_database(call_id)) and reply.status < 400 and reply.break_after is None):
            return
        entry = JournalEntry(reply, documents, token, database.count_retries(call_id))
        if attempt_token := _get_attempt_token(token):
            match_keys, pin_count = compute_match_keys(model_request), len(database.list_pinning_tokens(call_id))
            row = EarlierRequestRow(
                model_request.digest, match_keys, attempt_token, received_at, time.monotonic(), False, False
            )
            self._specialist_entries[call_id].append(item := _SpecialistEntry(entry, row, {attempt_token: pin_count}))
            self._latest_entries[attempt_token, model_request.digest] = item
        else:
            self._entries[call_id, model_request.digest].append(entry)

    def take_entry(self, request: Request) -> JournalEntry | None:
        """Return the oldest reply that an earlier run of the node got to an equal request, once for each run.

        A reply from before a retry may have caused the failure, so it is replayed only if a durable call followed it.
        """
        token, call_id, model_request = _identify_request(request)
        if (database := self._find_database(call_id)) is None:
            return None
        if attempt_token := _get_attempt_token(token):
            if is_resent_request(request.headers):
                self.record_lost_reply(request)
            return self._take_specialist_entry(database, call_id, attempt_token, model_request)
        for entry in self._entries[call_id, model_request.digest]:
            if token not in (entry.token, entry.replayed_to) and (
                entry.retry_count == database.count_retries(call_id) or database.has_later_durable_call(call_id)
            ):
                entry.replayed_to = token
                return entry
        return None

    def record_lost_reply(self, request: Request) -> None:
        """Record that a specialist did not receive its latest reply to `request`, so that its effects don't pin it."""
        token, _, model_request = _identify_request(request)
        attempt_token = _get_attempt_token(token) or ""
        if item := self._latest_entries.pop((attempt_token, model_request.digest), None):
            if item.row.attempt == attempt_token:
                item.pin_counts[attempt_token] = sys.maxsize
            else:
                del item.pin_counts[attempt_token]

    def get_continuation_scope(self, headers: Mapping[str, str]) -> ContinuationScope:
        """Return the conversation and the specialist or flow of a request, or `()` if no `Mesh` has its call."""
        call_id = _get_call_id(_get_token(headers))
        if (database := self._find_database(call_id)) is None:
            return ()
        name, flow = database.get_call_name_and_flow(call_id)
        caller = ("flow", flow) if name == NODE_MODEL_CALL_NAME else ("worker", name)
        return (database.get_receipt(call_id).conversation_id, *caller)

    def _take_specialist_entry(
        self, database: InMemoryDatabase, call_id: str, attempt_token: str, request: ModelRequest
    ) -> JournalEntry | None:
        """Return a pinned reply, or one that an interrupted attempt got, if the delegation has nested calls."""
        receipt, pinning_tokens = database.get_receipt(call_id), database.list_pinning_tokens(call_id)
        if not receipt.has_nested_calls:
            return None
        interrupted_tokens = {attempt.token for attempt in list_interrupted_attempts(receipt)}

        def is_pinned(item: _SpecialistEntry) -> bool:
            return any(token in pinning_tokens[pin_count:] for token, pin_count in item.pin_counts.items())

        items = [item for item in self._specialist_entries[call_id] if attempt_token not in item.pin_counts]
        items.sort(key=is_pinned, reverse=True)
        rows = [
            item.row._replace(
                is_replayable=is_pinned(item) or item.row.attempt in interrupted_tokens, is_pinned=is_pinned(item)
            )
            for item in items
        ]
        digest = select_recorded_digest(request.digest, compute_match_keys(request), rows)
        for item, row in zip(items, rows, strict=True):
            if row.is_replayable and row.digest == digest:
                item.pin_counts[attempt_token] = len(pinning_tokens)
                self._latest_entries[attempt_token, request.digest] = item
                return item.entry
        return None

    def _find_database(self, call_id: str) -> InMemoryDatabase | None:
        return next((database for database in list(self._databases) if database.has_call(call_id)), None)


def _identify_request(request: Request) -> tuple[str, str, ModelRequest]:
    """Return the token, the id of the call that the token names, and the request as the gateway parses it."""
    token = _get_token(request.headers)
    operation: ModelOperation = "responses" if request.is_responses_api else "chat"
    model_request = ModelRequest("embeddings" if request.path.endswith("/embeddings") else operation, request.body, 0)
    return token, _get_call_id(token), model_request


def _get_token(headers: Mapping[str, str]) -> str:
    return headers.get("authorization", "").removeprefix("Bearer ")


def _get_call_id(token: str) -> str:
    return token.removeprefix(SPECIALIST_TOKEN_PREFIX).partition(".")[0]


def _get_attempt_token(token: str) -> str | None:
    """Return the attempt's token if `token` is a handler's, and None if it is a node's."""
    return token.rpartition(".")[2] if token.startswith(SPECIALIST_TOKEN_PREFIX) else None
