"""A real Agno AgentOS as the remote agent."""

import json
import sys

import pytest

from recibo_testing.fake_provider.server import Provider, Reply
from tests.support.dev_server.helpers import build_isolated_environment
from tests.support.remote.helpers import (
    REMOTE_SUPPORT_DIRECTORY,
    build_job_input,
    build_remote_entry,
    run_server_process,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def agentos(tmp_path_factory):
    command = [sys.executable, "-P", REMOTE_SUPPORT_DIRECTORY / "agentos.py"]
    with Provider() as model:
        env = build_isolated_environment({"MODEL_URL": model.base_url})
        with run_server_process(command, tmp_path_factory.mktemp("agentos"), env) as (_, url):
            yield f"{url}/a2a/agents", model


@pytest.mark.parametrize("agent", ["plain", "typed"])
def test_an_agno_agent_is_a_specialist_and_an_engine(create_mesh, agentos, tag, agent):
    url, model = agentos
    model.script = lambda request: json.dumps({"tag": tag, "serial": 5})
    entry = {"a2a": f"{url}/{agent}"}
    clerk = {"clerk": {"agent": {"role": "Clerk", "output": "remote_contracts:Done"} | entry}}
    mesh = create_mesh(specialists=build_remote_entry("quote", entry) | clerk | {"open": entry})
    for name in ("quote", "clerk", "open"):
        output = mesh.start("call", build_job_input(name, tag)).output
        assert output.get("done") == {"tag": tag, "serial": 5}, output
    assert len(model.seen(tag)) == 3


def test_an_agno_agents_task_is_resumed_after_a_lost_attempt(create_mesh, agentos, tag):
    url, model = agentos
    model.script = lambda request: json.dumps({"tag": tag, "serial": len(model.seen(tag))})
    mesh = create_mesh(specialists={"open": {"a2a": f"{url}/plain"}})
    mesh.lose_reply("open")
    assert mesh.start("call", build_job_input("open", tag)).output["done"]["serial"] == 1
    assert len(model.seen(tag)) == 1


def test_model_failure_in_an_agno_agent_names_the_agent(create_mesh, agentos, tag):
    url, model = agentos
    model.script = lambda request: Reply("No such model.", status=400)
    output = (
        create_mesh(specialists={"open": {"a2a": f"{url}/plain"}}).start("call", build_job_input("open", tag)).output
    )
    assert output["category"] == "handler_error"
    assert "No such model." in output["message"]
    assert output["message"].startswith("The agent of 'open' at http://127.0.0.1:")
