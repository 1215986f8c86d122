"""Users' modules that have `lazy` imports."""

import sys

import pytest
from structlog.testing import capture_logs

from recibo.testing import Mesh
from recibo_contracts.errors import SetupError

FLOW = {"flows": {"main": {"graph": "app:graph"}}}
MONEY = """
from dataclasses import dataclass

@dataclass
class Money:
    cents: int
"""
APP = """
from typing import Any, TypedDict
from langgraph.graph import START, StateGraph
from recibo import sleep
{imports}

class State(TypedDict):
    value: Any

async def read(state):
    await sleep(1)
    return {{"value": type(state["value"]).__name__}}

graph = StateGraph(State).add_node("write", lambda state: {{"value": {value}}})
graph.add_node(read).add_edge(START, "write").add_edge("write", "read")
"""


def run_flow(file):
    with Mesh(file) as mesh:
        run = mesh.start("main")
        mesh.advance(1)
        return run.output["value"]


@pytest.mark.parametrize(
    ("imports", "value"),
    [
        ("lazy from app_money import Money", "Money(1)"),
        ("lazy import app_money", "app_money.Money(1)"),
        ("lazy import app_package.nested.money", "app_package.nested.money.Money(1)"),
        ("lazy import app_package.nested.money as money", "money.Money(1)"),
        ("lazy from app_package.nested import money", "money.Money(1)"),
        ("lazy from app_factory import create_money", "create_money()"),
        ("lazy from installed_money import Money", "Money(1)"),
        ("__lazy_modules__ = ['app_money']\nfrom app_money import Money", "Money(1)"),
    ],
)
def test_a_checkpoint_holds_a_lazily_imported_class(write_workspace, tmp_path, imports, value):
    modules = {"app_money": MONEY, "app_package__nested__money": MONEY, "site-packages__installed_money": MONEY}
    modules["app_factory"] = "lazy from app_money import Money\ncreate_money = lambda: Money(1)"
    sys.path.append(str(tmp_path / "site-packages"))
    assert run_flow(write_workspace(FLOW, app=APP.format(imports=imports, value=value), **modules)) == "Money"


@pytest.mark.parametrize("imports", ["lazy import heavy", "lazy import heavy as alias", "lazy import heavy.submodule"])
def test_a_lazy_import_of_an_installed_package_stays_lazy(write_workspace, tmp_path, imports):
    sys.path.append(str(tmp_path / "site-packages"))
    modules = {"site-packages__heavy__submodule": ""}
    assert run_flow(write_workspace(FLOW, app=APP.format(imports=imports, value="1"), **modules)) == "int"
    assert "heavy" not in sys.modules


def test_an_unused_lazy_import_that_fails_is_logged_and_the_flow_runs(write_workspace):
    imports = "lazy from app_worker_only import Crew\ntype Crews = list[Crew]"
    file = write_workspace(FLOW, app=APP.format(imports=imports, value="1"), app_worker_only="\nimport not_installed")
    with capture_logs() as logs:
        assert run_flow(file) == "int"
    errors = {entry.get("lazy_import"): entry.get("error") for entry in logs}
    expected = "ModuleNotFoundError: No module named 'not_installed' (app_worker_only.py, line 2)"
    assert errors["app_worker_only.Crew in app"] == expected


def test_a_node_that_uses_a_failing_lazy_import_fails_with_the_module_name(write_workspace):
    with Mesh(write_workspace(FLOW, app=APP.format(imports="lazy from not_installed import A", value="A()"))) as mesh:
        assert "No module named 'not_installed'" in mesh.start("main").error.message


def test_a_workspace_entry_is_a_lazy_import(write_workspace):
    file = write_workspace(FLOW, app="lazy from app_flow import graph", app_flow=APP.format(imports="", value="1"))
    assert run_flow(file) == "int"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import not_installed", r"No module named 'not_installed' \(app_flow.py, line 1\)"),
        ("import os\nos.missing", r"module 'os' has no attribute 'missing' \(app_flow.py, line 2\)"),
        ("", "cannot import name 'graph' from 'app_flow'"),
    ],
)
def test_a_workspace_entry_whose_lazy_import_fails_is_a_setup_error(write_workspace, source, expected):
    with pytest.raises(SetupError, match=f"Can't import 'app:graph' for the flow 'main': .*{expected}"):
        Mesh(write_workspace(FLOW, app="lazy from app_flow import graph", app_flow=source))
