"""Matches a specialist's model request with one of an earlier attempt, although the two differ in volatile text.

A response that led to an effect must reach every later attempt. Otherwise the model could choose another input.
"""

import itertools
import json
import re
import time
from collections.abc import Mapping, Sequence

from recibo_contracts.calls.models import Attempt, Receipt
from recibo_contracts.ids import hash_parts
from recibo_gateway.providers.model_request import ModelRequest
from recibo_gateway.translation.fields import omit_fields
from recibo_platform.database.queries.model_requests import EarlierRequestRow

# An attempt that ended in one of these categories did not fail because of a model's response.
_INTERRUPTION_CATEGORIES = ("worker_lost", "cancelled", "model_unavailable", "suspended", "restored")
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_TIME_PATTERN = re.compile(
    r"(?P<identifier>(?:(?<![A-Za-z\d\\])|(?<=\\[nt]))[A-Za-z]++[-_/#]?\d[\w/-]*)"
    rf"|(?=[\dA-Z])(?:\d{{4}}[-/]\d\d[-/]\d\d(?![-/]?\d)|\d\d?/\d\d?/\d{{4}}|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?"
    rf"|(?<![\d.])(?P<seconds>[12]\d{{9}})(?:\d{{3}}){{0,3}}(?:\.\d+)?(?!\d)|\d\d? {_MONTH}|{_MONTH} +\d\d?(?!\d)"
    r"|(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:[a-z]{0,3}day)?\b)"
)
"""Dates, times of day and Unix times. An identifier such as `INV-2027-01-08` is matched only to keep it whole."""
_MAX_UNIX_TIME_OFFSET_SECONDS = 86_400
"""A number that is further than this from the current time is data, such as an invoice number."""
_RUNTIME_ID_PATTERN = re.compile(
    r'"(?:id|call_id|tool_call_id)": "[^"]*"(?!, "type": "item_reference")'
    r"""|(?i:(?:trace|span|correlation)[ _-]?id|nonce)[\\"':= ]{1,8}[\w-]{8,}"""
    r"""|(?i:(?:run|session)[ _-]?id)[\\"':= ]{1,8}[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"""
)
"""The ids of messages and tool calls, and ids that are labelled as a run's. Any other id may name an invoice."""
_CLIENT_FIELDS = ("metadata", "prompt_cache_key", "safety_identifier", "user")
"""The model does not receive these fields, and a framework may generate them for each run."""
_ITEM_FIELDS = ("messages", "input")


def is_resent_request(headers: Mapping[str, str]) -> bool:
    """OpenAI's clients send the number of earlier tries of a request in a header."""
    return headers.get("x-stainless-retry-count", "0") != "0"


def list_interrupted_attempts(receipt: Receipt) -> list[Attempt]:
    """Return the attempts whose responses are replayed to the active attempt, latest first."""
    earlier_attempts = reversed(receipt.attempts[:-1])
    return list(itertools.takewhile(lambda attempt: attempt.category in _INTERRUPTION_CATEGORIES, earlier_attempts))


def compute_match_keys(request: ModelRequest) -> list[str]:
    """Return the request's digests without its times, also without its runtime ids, and also without tool results.

    A tool that reads returns other data once the effect is applied, which is why its results are volatile.
    """
    fields = omit_fields(request.body, _CLIENT_FIELDS + (_ITEM_FIELDS if request.items else ()))
    is_result = [item.get("role") == "tool" or str(item.get("type")).endswith("_output") for item in request.items]
    results = list(itertools.compress(request.items, is_result))
    prompt = [None if flag else item for item, flag in zip(request.items, is_result, strict=True)]
    without_times = [
        _TIME_PATTERN.sub(_mask_time, json.dumps(part, sort_keys=True))
        for part in ([request.operation, fields, prompt], results)
    ]
    without_ids = [_RUNTIME_ID_PATTERN.sub("#", text) for text in without_times]
    return [hash_parts("times", *without_times), hash_parts("ids", *without_ids), hash_parts("results", without_ids[0])]


def _mask_time(match: re.Match[str]) -> str:
    is_number = match["seconds"] and abs(int(match["seconds"]) - time.time()) > _MAX_UNIX_TIME_OFFSET_SECONDS
    return match[0] if match["identifier"] or is_number else "#"


def select_recorded_digest(digest: str, match_keys: Sequence[str], rows: Sequence[EarlierRequestRow]) -> str:
    """Return the digest of the earlier request that is closest to a new one, or else the new request's `digest`.

    `rows` are the earlier requests that the attempt has not repeated yet, in the order in which they are replayed.
    """
    if any(row.digest == digest for row in rows):
        return digest
    for key in match_keys:
        if similar_rows := [row for row in rows if key in row.match_keys]:
            # The last key ignores tool results. Only a response that preceded a nested call justifies that.
            candidates = (row for row in similar_rows if row.is_pinned or key != match_keys[-1])
            selected = next((row for row in candidates if row.is_replayable), None)
            # Only their order distinguishes similar requests, and concurrent requests have none.
            if selected is None or any(_are_concurrent(row, selected) for row in similar_rows):
                return digest
            return selected.digest
    return digest


def _are_concurrent(first: EarlierRequestRow, second: EarlierRequestRow) -> bool:
    return (
        first.attempt == second.attempt
        and first.digest != second.digest
        and max(first.started_at, second.started_at) < min(first.ended_at, second.ended_at)
    )
