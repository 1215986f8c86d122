"""`make test-model`: run Agno and CrewAI on a real model through the gateway, to test integration, not quality."""

import shutil

import pytest

from tests.model.server import LocalModel
from tests.support.cluster import CORE_SERVICES
from tests.support.gateway.helpers import AGENTS_DIRECTORY, FRAMEWORKS, call_framework_agent
from tests.support.paths import REPOSITORY_ROOT

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def mesh(new_cluster, tmp_path_factory):
    workers = {name: ("specialists", {"handler": f"by_{name}:handler"}) for name in FRAMEWORKS}
    with (
        LocalModel(tmp_path_factory.mktemp("model")) as model,
        new_cluster(REPOSITORY_ROOT / "tests/e2e/gateway/flows.py", workers=workers, env={}) as cluster,
    ):
        shutil.copytree(AGENTS_DIRECTORY, cluster.workspace_directory, dirs_exist_ok=True)
        cluster.workspace["engines"] = {"local": model.engine_config | {"max_output_tokens": 128}}
        cluster.workspace["budget"] = {"tokens": 50_000}
        cluster.save_workspace()
        cluster.start("gateway", *CORE_SERVICES, *FRAMEWORKS)
        yield cluster


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_real_model_returns_typed_output(mesh, framework):
    call = call_framework_agent(mesh, framework, "local")
    for request in call.model_requests:
        print(f"{framework}: {request.input_tokens} + {request.output_tokens} tokens in {request.seconds} s")
    print(f"{framework}: {call.output} after {call.attempts} attempt(s)")
    assert call.error is None
    assert "Lima" in call.output["city"]
    assert isinstance(call.output["degrees"], int)
    assert call.model_requests
    assert all(
        request.engine == "local" and request.input_tokens and request.output_tokens for request in call.model_requests
    )
