"""The execution that a row of the access table refers to, and the request that the row describes."""

import json
import uuid
from typing import NamedTuple

from tests.support.api.helpers import build_auth_headers

UNKNOWN_EXECUTION_ID = "0" * 28
UNKNOWN_CALL_ID = f"{UNKNOWN_EXECUTION_ID}-{'0' * 20}"
PAYLOAD = "payload-canary"
PROTOCOL_HEADERS = {"A2A-Version": "1.0", "Accept": "application/json, text/event-stream"}


class Target(NamedTuple):
    execution: str
    conversation: str
    question: str
    approval: str


MISSING_TARGET = Target(UNKNOWN_EXECUTION_ID, "missing-conversation", UNKNOWN_CALL_ID, UNKNOWN_CALL_ID)


def start_target(mesh, principal="sam", **options):
    conversation = uuid.uuid4().hex
    options |= {"conversation_id": conversation, "labels": {"order": conversation}}
    execution = mesh.get_client_for(principal).start("waits", {"tag": PAYLOAD}, **options).execution_id
    ids = {question.kind: question.id for question in mesh.wait_for_questions(execution, 2)}
    return Target(execution, conversation, ids["question"], ids["approval"])


def build_request(row, target):
    """Return the method, the path below the API's URL, and the body of `row`, with the ids of `target`."""
    text = json.dumps([*row.request.split(), row.body])
    for name, value in (target._asdict() | {"label": target.conversation, "nonce": uuid.uuid4().hex}).items():
        text = text.replace(f"{{{name}}}", value)
    return json.loads(text)


def send_request(api, principal, row, target):
    """Return the status and the body, with placeholders for the target's ids. Read only a stream's first event."""
    method, path, body = build_request(row, target)
    headers = PROTOCOL_HEADERS | (build_auth_headers(principal) if principal else {})
    with api.stream(method, api.base_url.join(path), json=body, headers=headers) as response:
        if response.headers.get("content-type", "").startswith("text/event-stream"):
            content = next((line for line in response.iter_lines() if line.startswith("data:")), "")
        else:
            content = response.read().decode()
    for name in ("question", "approval", "execution", "conversation"):
        placeholder = "{call}" if name in ("question", "approval") else f"{{{name}}}"
        content = content.replace(getattr(target, name), placeholder)
    return response.status_code, content
