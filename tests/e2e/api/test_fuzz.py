"""Schemathesis against a running API: no server errors, and every response matches the OpenAPI schema."""

import subprocess
import sys

import pytest

from tests.support.fake_external_service import build_scripted_response

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Existing ids and valid inputs get requests past the 404 and 422 checks. Long polling is disabled, because some
# executions never end.
HOOKS_TEMPLATE = """
import itertools
import schemathesis

EXISTING_IDS = {{prefix: itertools.cycle([None, *values]) for prefix, values in {existing_ids!r}.items()}}
USE_VALID_INPUT = itertools.cycle([True, True, False])

@schemathesis.hook
def before_call(context, case, kwargs):
    for prefix, values in EXISTING_IDS.items():
        if case.operation.path.startswith(prefix) and (value := next(values)):
            case.path_parameters = {{**case.path_parameters, prefix.rpartition("{{")[2]: value}}
    if isinstance(case.body, dict) and "input" in case.body and next(USE_VALID_INPUT):
        case.body = {{**case.body, "input": {{"tag": "generated", "value": case.body["input"]}}}}
    if case.headers:
        case.headers.pop("Prefer", None)
    if case.operation.path.endswith("/events"):
        case.query = {{**(case.query or {{}}), "follow": "false"}}
"""


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_generated_requests_cause_no_server_error_or_schema_violation(mesh, tag, tmp_path):
    mesh.target.enqueue_responses(tag, *[build_scripted_response("fail")] * 10)
    mesh.target.enqueue_responses(f"{tag}/failed", build_scripted_response("give_up"))
    in_doubt_executions = [mesh.wait_for_status(mesh.start_flow("pays", tag=tag), "needs_attention") for _ in range(5)]
    questions = mesh.wait_for_questions(mesh.start_flow("survey", value=10), 10)
    executions = [mesh.start_flow("listens"), mesh.start_flow("echo"), mesh.start_flow("chat", tag=f"{tag}/failed")]
    existing_ids = {
        "/v1/flows/{flow": ["echo", "orders", "listens"],
        "/v1/capabilities/{name": ["work", "work", "pay"],
        "/v1/executions/{id": [*executions, in_doubt_executions[0].execution_id],
        "/v1/conversations/{id": executions,
        "/v1/questions/{id": [question.id for question in questions] + [in_doubt_executions[0].attention.calls[0]],
        "/v1/calls/{id": [execution.attention.calls[0] for execution in in_doubt_executions] + [questions[0].id],
    }
    (tmp_path / "hooks.py").write_text(HOOKS_TEMPLATE.format(existing_ids=existing_ids))
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{mesh.get_replica('api').url}/openapi.json"]
    command += ["--header", "Authorization: Bearer token-root", "--checks", CHECKS, "--no-color"]
    command += ["--seed", "1", "--max-examples", "25", "--phases", "coverage,fuzzing", "--generation-database", "none"]
    command += ["--suppress-health-check", "all", "--exclude-path-regex", "/stream$"]
    env = {"SCHEMATHESIS_HOOKS": "hooks", "NO_PROXY": "127.0.0.1"}
    process = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    assert mesh.target.list_handler_requests("generated"), "No generated request reached a worker."
    assert "Traceback" not in mesh.get_replica("api").log.path.read_text()
    mesh.wait_for_output(mesh.start_flow("echo"))
