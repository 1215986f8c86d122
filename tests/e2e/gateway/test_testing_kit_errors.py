"""A differential test: for the same script and request, the test kit answers as a real gateway does."""

import json
import re
from typing import TypedDict

import pytest
import yaml
from langgraph.graph import START, StateGraph

from recibo import Capability, delegate
from recibo.testing import Mesh, Provider, Reply
from tests.support.gateway.helpers import HTTP_CLIENT, WORKERS, build_chat_request

named = Capability("named", str, str, attempts=1)
# The specialist may use `first` and `third`. `first` falls back to `second` and `third`.
SCENARIOS = {
    "rejected": ({}, [Reply("Too long.", status=400, code="context_length_exceeded")]),
    "fallback answers": ({}, [Reply(status=401)]),
    "fallback rejects": ({}, [Reply(status=402), Reply(status=400)]),
    "unknown model": ({}, [Reply(status=404, code="model_not_found")] * 2),
    "no credit": ({"model": "third"}, [Reply(status=429, code="insufficient_quota")]),
    "retry answers": ({"model": "third"}, [Reply(break_after=0)]),
    "retries run out": ({}, [Reply(status=429, retry_after=0.001)] * 8),
    "stream is rejected": ({"stream": True}, [Reply(status=400)]),
    "stream breaks": ({"stream": True}, [Reply("A long answer in several chunks.", break_after=4)]),
    "forbidden engine": ({"model": "second"}, []),
    "unknown engine": ({"model": "frist"}, []),
    "reserved parameter": ({"extra_body": {}}, []),
    "malformed request": ({"stream": "yes"}, []),
}


class State(TypedDict, total=False):
    summary: str


def build_script(replies):
    remaining_replies = iter(replies)
    return lambda request: next(remaining_replies, "Recovered.")


def summarize_response(response):
    """Return the status, and the error in the body or in the last frame, without the parts that name the transport."""
    last_document = response.text.strip().splitlines()[-1].removeprefix("data: ")
    error = None if last_document == "[DONE]" else json.loads(last_document).get("error")
    summary = f"{response.status_code} {response.headers.get('x-should-retry') if error else ''} {error}"
    return re.sub(
        r"(?<=connection was lost) \(\w+\)|(?<=rejected )(the key in \w+|a request with no key \(.*?\))", "", summary
    )


def request_in_testing_kit(workspace_file, path, body, replies):
    def send_request(text, ctx):
        headers = {"Authorization": f"Bearer {ctx.model.api_key}"}
        return summarize_response(HTTP_CLIENT.post(f"{ctx.model.base_url}/{path}", json=body, headers=headers))

    async def call_specialist(state):
        return {"summary": await delegate(named, "")}

    graph = StateGraph(State).add_node(call_specialist).add_edge(START, "call_specialist")
    with (
        Provider(build_script(replies)) as provider,
        Mesh(workspace_file, flows={"flow": graph}, handlers={named: send_request}, provider=provider) as mesh,
    ):
        return mesh.start("flow").output["summary"], [request.body["model"] for request in provider.requests]


@pytest.mark.parametrize("path", ["chat/completions", "responses"])
def test_the_testing_kit_reports_errors_as_the_gateway_does(mesh, start_attempt, providers, tmp_path, path):
    workspace = {
        "name": "kit",
        "engines": mesh.workspace["engines"],
        "specialists": {"named": {"handler": "unused:handler"} | WORKERS["named"]},
    }
    (workspace_file := tmp_path / "recibo.yaml").write_text(yaml.safe_dump(workspace))
    attempt, gateway_outcomes, kit_outcomes = start_attempt(name="named"), {}, {}
    for name, (fields, replies) in SCENARIOS.items():
        body = ({"input": name} if path == "responses" else build_chat_request(name)) | {"model": "first"} | fields
        providers.script = build_script(replies)
        providers.requests.clear()
        summary = summarize_response(attempt.post(body, path))
        gateway_outcomes[name] = summary, [request.body["model"] for request in providers.requests]
        kit_outcomes[name] = request_in_testing_kit(workspace_file, path, body, replies)
        # A success resets each circuit breaker, which the test kit does not have.
        providers.script = build_script([])
        for engine in WORKERS["named"]["engines"]:
            attempt.request_completion(engine)
    assert kit_outcomes == gateway_outcomes
    assert gateway_outcomes["fallback answers"] == ("200  None", ["first", "third"])
