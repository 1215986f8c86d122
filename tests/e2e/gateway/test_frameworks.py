"""Real Agno and CrewAI agents that call each provider's wire format through the gateway."""

import pytest

from recibo_testing.fake_provider.server import Reply, ToolCall
from tests.support.gateway.helpers import FRAMEWORKS, call_framework_agent
from tests.support.gateway.providers import MODELS, PROVIDER_KINDS

parametrize_frameworks = pytest.mark.parametrize("framework", FRAMEWORKS)
VALID_OUTPUT = '{"city": "Lima", "degrees": 19}'


@pytest.fixture(scope="module", autouse=True)
def framework_workers(mesh):
    workers = mesh.start(*FRAMEWORKS)
    yield
    for worker in workers:
        worker.kill()
        mesh.services.pop(worker.name)[0].stop()


@parametrize_frameworks
@pytest.mark.parametrize("kind", PROVIDER_KINDS)
def test_agent_calls_its_tool_and_invalid_output_is_repaired(mesh, providers, framework, kind):
    def script(request):
        if "A mild day" in request.text:
            return VALID_OUTPUT
        return "A mild day." if request.tool_results else Reply(tool_calls=[ToolCall("weather", {"city": "Lima"})])

    providers.script = script
    call = call_framework_agent(mesh, framework, kind)
    assert (call.error, call.output, call.attempts) == (None, {"city": "Lima", "degrees": 19}, 1)
    initial_request, tool_result_request, _repair = providers.requests
    assert initial_request.tools == ["weather"]
    assert "It is 19 degrees in Lima." in tool_result_request.tool_results[0]
    usage = [(record.engine, record.model, record.input_tokens) for record in call.model_requests]
    assert usage == [(kind, MODELS[kind], 10)] * 3


@parametrize_frameworks
@pytest.mark.parametrize("kind", PROVIDER_KINDS)
def test_provider_error_is_recorded_in_the_receipt_with_its_category(mesh, providers, framework, kind):
    providers.script = lambda request: Reply("The prompt is too odd.", status=400)
    error = call_framework_agent(mesh, framework, kind).error
    assert (error.category, "The prompt is too odd" in error.message) == ("model_rejected", True)
    assert call_framework_agent(mesh, framework, f"{kind}-bad-key").error.category == "model_auth"
