from pathlib import Path

from tests.support.fake_external_service import Gate

RUN_FLOWS = Path(__file__).with_name("run_flows.py")


def build_input(text):
    return {"messages": [{"role": "user", "content": text}]}


def list_texts(values):
    return [message["content"] for message in values["messages"]]


def join_tokens(parts):
    return "".join(part.data[0]["content"] for part in parts if part.event == "messages")


def block_model(mesh, tag):
    """Return a gate at which the flow `chat` blocks after its third token."""
    mesh.target.enqueue_responses(tag, gate := Gate())
    return gate


def read_until_token(stream, token):
    parts = []
    while token not in join_tokens(parts):
        parts.append(next(stream))
    return parts
