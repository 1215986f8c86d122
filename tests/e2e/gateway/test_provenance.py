"""How model requests appear in receipts, `recibo show`, traces and metrics."""

from collections import Counter
from decimal import Decimal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from recibo_testing.fake_provider.server import Reply
from tests.support.cli.in_process_cli import InProcessCli
from tests.support.cli.subprocess_cli import SubprocessCli
from tests.support.gateway.helpers import (
    HTTP_CLIENT,
    build_chat_request,
    build_delegation,
    capture_gateway_error,
    list_model_requests,
    run_delegation,
)
from tests.support.gateway.providers import PROVIDER_API_KEY
from tests.support.waiting import wait_until


def reply_with_usage(request):
    should_fail = request.body["model"] in ("unpriced", "counted") and request.text == "down"
    return Reply("Down.", status=500) if should_fail else Reply("Yes.", input_tokens=1000, output_tokens=100)


def test_receipts_record_usage_and_show_prints_the_totals(mesh, providers):
    providers.script = reply_with_usage
    calls = [
        build_delegation(build_chat_request("down", model="unpriced"), build_chat_request(model="main")),
        build_delegation(build_chat_request(model="spare")),
    ]
    execution_id = mesh.start_flow("free", calls=calls)
    mesh.wait_for_output(execution_id)
    records = list_model_requests(mesh, execution_id)
    cost = Decimal("0.003")
    assert Counter((record.engine, record.model, record.usd, len(record.fallbacks)) for record in records) == {
        ("main", "main", cost, 1): 1,
        ("main", "main", cost, 0): 1,
        ("spare", "spare", None, 0): 1,
    }
    assert all(record.seconds > 0 for record in records)
    recibo = SubprocessCli(
        mesh.workspace_directory, {"RECIBO_API_URL": mesh.get_replica("api").url, "RECIBO_TOKEN": "token-root"}
    )
    stdout = " ".join(recibo("show", execution_id).stdout.split())
    assert "after unpriced failed: the provider returned HTTP 500: Down" in stdout
    assert "3 requests, 3,000 + 300 tokens, $0.006 and 1 request of unknown cost" in stdout


def test_a_request_is_a_span_in_the_executions_trace(mesh, attempt, collector):
    attempt.request_completion("main")
    trace_id = mesh.client.execution(attempt.execution_id).trace_id
    (span,) = wait_until(lambda: [span for span in collector.list_trace_spans(trace_id) if span.name == "chat main"])
    expected = {"execution_id": attempt.execution_id, "agent_id": "anyone", "gen_ai.usage.output_tokens": "5"}
    expected |= {"gen_ai.provider.name": "openai", "gen_ai.request.model": "main", "server.address": "127.0.0.1"}
    assert expected.items() <= span.tags.items()
    assert "stop" in span.tags["gen_ai.response.finish_reasons"]
    assert "gen_ai.input.messages" not in span.tags


def test_a_response_is_readable_and_a_prompt_only_with_content_capture(mesh, attempt):
    """Only the second replica captures content."""
    attempt.request_completion("main", "First question")
    answer = attempt.request_completion("main", f"Second question {PROVIDER_API_KEY}", replica=1, stream=True)
    (call,) = mesh.fetch_calls(attempt.execution_id)
    wait_until(lambda: sum(bool(item.response) for item in mesh.client.list_model_exchanges(call.id).items) == 2)
    uncaptured, captured = mesh.client.list_model_exchanges(call.id).items
    assert uncaptured.prompt is None
    assert captured.prompt == [{"role": "user", "parts": [{"type": "text", "content": "Second question ***"}]}]
    assert captured.response[0]["parts"] == [{"type": "text", "content": answer}]
    assert "user: Second question ***" in InProcessCli.for_cluster(mesh)("show", call.id).stdout


def scrape_metrics(mesh):
    families = text_string_to_metric_families(HTTP_CLIENT.get(f"{mesh.get_replica('gateway').url}/metrics").text)
    return {
        f"{sample.name} {' '.join(f'{label}={value}' for label, value in sorted(sample.labels.items()))}": sample.value
        for family in families
        for sample in family.samples
        if sample.name.startswith("recibo_model_") and sample.name.endswith("_total")
    }


def test_metrics_count_tokens_dollars_and_outcomes(mesh, start_attempt, providers):
    attempt, restricted, initial_metrics = start_attempt(), start_attempt(name="named"), scrape_metrics(mesh)
    assert initial_metrics["recibo_model_requests_total engine=counted outcome=failed"] == 0
    providers.script = reply_with_usage
    for text in ("again", "again", "down"):
        attempt.request_completion("counted", text)
    capture_gateway_error(restricted.request_completion, "counted")
    capture_gateway_error(attempt.request_completion, "made-up")
    replies = iter([reply_with_usage(providers.requests[0]), Reply(status=405), Reply("Yes.", usage=False)])
    providers.script = lambda request: next(replies)
    run_delegation(mesh, build_delegation(build_chat_request("1", model="main"), build_chat_request("2", model="main")))
    increments = {
        name: value - initial_metrics.get(name, 0)
        for name, value in scrape_metrics(mesh).items()
        if value != initial_metrics.get(name)
    }
    outcomes = {"counted": ("ok", "cached", "failed", "refused"), "spare": ("ok",), "": ("refused",)}
    outcomes["main"] = ("failed", "replayed")
    expected = {
        f"requests_total engine={name} outcome={outcome}": 1
        for name, engine_outcomes in outcomes.items()
        for outcome in engine_outcomes
    }
    expected["requests_total engine=main outcome=ok"] = 2
    for engine in ("counted", "spare", "main"):
        expected[f"tokens_total capability=anyone direction=input engine={engine}"] = 1000
        expected[f"tokens_total capability=anyone direction=output engine={engine}"] = 100
    expected |= {f"cost_dollars_total capability=anyone engine={engine}": 0.003 for engine in ("counted", "main")}
    assert increments == pytest.approx({f"recibo_model_{name}": increment for name, increment in expected.items()})
