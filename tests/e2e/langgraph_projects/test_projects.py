"""`recibo init` and `recibo dev` in a project that has a langgraph.json."""

import json

import psutil

from recibo import Client
from recibo_cli.dev_server.mesh import DevMesh
from recibo_platform.config.workspace_loader import load_workspace
from recibo_testing.fake_provider.server import Provider
from tests.support.dev_server.helpers import run_recibo, run_recibo_json
from tests.support.langgraph_projects.helpers import write_files

BUILDER_SOURCE = """
from typing import TypedDict
from langgraph.graph import START, StateGraph

class State(TypedDict, total=False):
    text: str

def build(text):
    return StateGraph(State).add_node("emit", lambda state: {"text": text}).add_edge(START, "emit")
"""
AGENT_SOURCE = """
import os
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from . import loads

print("Imported.")
loads.append(__name__)
graph = create_agent(ChatOpenAI(model="scripted", base_url=os.environ["MODEL_URL"]))
"""
FACTORIES_SOURCE = """
import contextlib
from langchain_core.runnables import RunnableConfig
from agent import graph, loads
from shapes import build

def plain(): return build(" ".join(loads))
async def awaited(settings: RunnableConfig): return build(settings["configurable"].get("tone", "calm"))
def per_user(config): return build(config["configurable"]["langgraph_auth_user_id"])
def per_run(runtime): return build(runtime.access_context)
def broken(config): return build(config["configurable"]["tone"])
@contextlib.asynccontextmanager
async def opened(config): yield build("opened")
"""
AUTH_SOURCE = """
import os
from langgraph_sdk import Auth

auth = Auth()

@auth.authenticate
async def authenticate(authorization):
    assert authorization == f"Bearer {os.environ['USER_TOKEN']}"
    return "ana"
"""
FILES = {
    "src/agent/__init__.py": "loads = []",
    "src/agent/graph.py": AGENT_SOURCE,
    "src/agent/factories.py": FACTORIES_SOURCE,
    "libs/common/shapes.py": BUILDER_SOURCE,
    "my-graphs/v1.2/graph.py": "from shapes import build\ngraph = build('dotted')",
    "libs/common/json.v2.py": "from shapes import build\ngraph = build('versioned')",
    "auth.py": AUTH_SOURCE,
    "scripts/json.py": "from shapes import build\ngraph = build('shadowing')",
}
FACTORY_NAMES = ("awaited", "per_user", "per_run", "opened")
REJECTION_REASONS = {"broken": "KeyError"}
CONFIG = {
    "dependencies": [".", "./libs/common", "langchain-openai>=1"],
    "graphs": {
        "agent": {"path": "./src/agent/graph.py:graph", "description": "Chats."},
        "Deep Research": "./my-graphs/v1.2/graph.py:graph",
        "versioned": ".\\libs\\common\\json.v2.py:graph",
        "shadowing": "scripts/json.py:graph",
        "plain": "agent.factories:plain",
        **{name: f"./src/agent/factories.py:{name}" for name in (*FACTORY_NAMES, *REJECTION_REASONS)},
        "js": "./src/graph.ts:graph",
        "missing": "./src/missing.py:graph",
    },
    "env": ".env",
    "auth": {"path": "./auth.py:auth"},
    "http": {"app": "./app.py:app"},
    "python_version": "3.12",
}


def test_a_project_runs_unmodified_and_init_reports_what_it_omitted(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with Provider() as provider:
        env = f"# Keys\nexport OPENAI_API_KEY='own-key'\nMODEL_URL={provider.base_url}\nRECIBO_LEASE=never\n"
        env += "USER_TOKEN=t1\n"
        write_files(tmp_path, files := FILES | {"langgraph.json": json.dumps(CONFIG), ".env": env})
        report = run_recibo_json("init", cwd=tmp_path)

        expected_reasons = REJECTION_REASONS | {"js": "JavaScript", "missing": "no file"}
        assert {
            name: text for name, text in expected_reasons.items() if text in report["refused"][name]
        } == expected_reasons
        assert list(report["flows"]) == ["agent", "Deep-Research", "versioned", "shadowing", "plain", *FACTORY_NAMES]
        warnings = " ".join(report["warnings"])
        assert [
            text for text in ("`http.app`", "`python_version`", "RECIBO_LEASE", "no budget") if text not in warnings
        ] == []
        assert [text for text in ("own-key", "`auth`", "unchecked") if text in warnings] == []
        assert {name: (tmp_path / name).read_text() for name in files} == files
        assert "already has recibo.yaml" in run_recibo("init", cwd=tmp_path).stderr

        with DevMesh(tmp_path, tracing=False) as mesh, Client(mesh.status.api_url, mesh.status.token) as client:
            chat_output = client.run("agent", {"messages": [{"role": "user", "content": "Hi"}]})
            outputs = [client.run(name, {})["text"] for name in list(report["flows"])[1:]]
            assert "OPENAI_API_KEY" not in psutil.Process(mesh.status.get_pid("api")).environ()
            with Client(mesh.status.api_url, "t1") as user_client:
                assert user_client.run("per_user", {}) == {"text": "ana"}
            secrets = {"RECIBO_POSTGRES_URL", "RECIBO_NATS_URL", "RECIBO_API_TOKENS"}
            assert secrets.isdisjoint(psutil.Process(mesh.status.get_pid("auth")).environ())
            assert "RECIBO_GATEWAY_URL" in psutil.Process(mesh.status.get_pid("orchestrator")).environ()
    assert chat_output["messages"][-1]["content"] == "Hello."
    assert provider.requests[0].headers["authorization"] == "Bearer own-key"
    assert outputs == ["dotted", "versioned", "shadowing", "agent.graph", "calm", "dev", "threads.create_run", "opened"]


def test_init_accepts_a_package_project_and_warns_about_a_missing_dependency(tmp_path):
    config = {"dependencies": ["."], "graphs": {"a": "./graph.py:graph", "b": "./missing_import.py:graph"}}
    files = {"__init__.py": "", "shapes.py": BUILDER_SOURCE, "graph.py": "from .shapes import build\ngraph = build('')"}
    write_files(
        tmp_path / "bot", files | {"missing_import.py": "import not_installed", "langgraph.json": json.dumps(config)}
    )
    process = run_recibo("init", "bot", cwd=tmp_path)
    assert ("'b' is unchecked" in process.stdout, "'a' is unchecked" in process.stdout) == (True, False), process
    assert list(load_workspace(tmp_path / "bot/recibo.yaml").flows) == ["a", "b"]


def test_init_writes_no_file_for_a_project_without_a_usable_graph(tmp_path):
    write_files(tmp_path, {"langgraph.json": json.dumps({"graphs": {"a": "./a.ts:graph", "b": "no colon"}})})
    process = run_recibo("init", cwd=tmp_path)
    assert (process.returncode != 0, "JavaScript" in process.stderr, "'no colon' must be" in process.stderr) == (
        True,
    ) * 3
    assert [path.name for path in tmp_path.iterdir()] == ["langgraph.json"]
