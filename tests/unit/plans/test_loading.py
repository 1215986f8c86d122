"""Plans in recibo.yaml: loading, validation errors, fingerprints and diagrams."""

import json
import sys
from typing import Any, TypedDict

import jsonschema_rs
import pytest
import yaml
from langgraph.graph import START, StateGraph
from typer.testing import CliRunner

from recibo import (
    Capability,
    CompositePlan,
    DeliberationPlan,
    InvalidPayload,
    Participant,
    SubRun,
    UsageError,
    VotePlan,
    WorkflowPlan,
)
from recibo.plans.fitting import PlanError, check_type_compatibility
from recibo.testing import Mesh
from recibo_cli.main import app
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import NotFound, SetupError
from recibo_orchestrator.loading.flow_loader import load_flows
from recibo_platform.config.workspace_loader import load_workspace

COMPONENTS_SOURCE = """
from typing import TypedDict
from langgraph.graph import START, StateGraph
from pydantic import BaseModel
from recibo import Capability, Effect, Participant, WorkflowPlan

class Order(BaseModel):
    amount: int

class Bill(BaseModel):
    amounts: int

ana, bo = Participant("ana"), Participant("bo")
shout, count = Capability("shout", str, str), Capability("count", str, int)
order, bill, pay = Capability("order", str, Order), Capability("bill", Bill, str), Effect("pay", str, str)
shout_twice = WorkflowPlan(steps=[shout, shout])
misspelled_plan = WorkflowPlan(steps=[shout_twice, WorkflowPlan(steps=[Capability("shuot", str, str)])])

class NoShouting:
    def should_execute(self, step):
        return step.capability != "shout"

class State(TypedDict):
    input: str

print("Loading.")
hand_written = StateGraph(State).add_node('say "end"', lambda state: {}).add_node("inner", shout_twice.graph())
hand_written.add_edge(START, 'say "end"').add_conditional_edges('say "end"', lambda state: "inner")
misspelled_graph = StateGraph(State).add_node("inner", misspelled_plan.graph()).add_edge(START, "inner")
"""
SPECIALISTS_YAML = "specialists:\n" + "".join(
    f"  {name}: {{handler: 'absent:{name}', contract: 'components:{name}'}}\n"
    for name in ("ana", "bo", "shout", "count", "order", "bill")
)
ALL_PLANS_YAML = """composite:
      runs:
        - {plan: {workflow: {steps: [shout, "components:shout_twice"]}}, output_key: brief}
        - plan:
            deliberation: {topic: T, participants: [ana, bo], leader: bo, max_rounds: 2}
          output_key: report
        - plan:
            agentic_loop: {goal: G, router: ana, participants: [bo], timeout: 5m}
          input_key: report.document.body
        - {plan: {critique: {topic: T, drafter: ana, critic: bo}}}
        - {plan: {vote: {topic: T, voters: [ana, bo], options: [yes, no]}}}
        - {plan: {map_reduce: {mapper: count, concurrency: 2}}, input_key: report.document.recommendations}"""


@pytest.fixture
def write_workspace(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "components.py").write_text(COMPONENTS_SOURCE)

    def write_workspace(flow):
        effects = "effects:\n  pay: {handler: 'components:pay'}\n"
        (file := tmp_path / "recibo.yaml").write_text(f"name: t\nflows:\n  f:\n    {flow}\n{SPECIALISTS_YAML}{effects}")
        return file

    yield write_workspace
    sys.modules.pop("components", None)


@pytest.fixture
def load_flow(write_workspace):
    return lambda flow: load_flows(file := write_workspace(flow), load_workspace(file))


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("composite:", "composit:", "line 4: flows.f.composit: unknown field. Did you mean 'composite'?"),
        (
            "max_rounds",
            "max_round",
            "line 8: flows.f.composite.runs.1.plan.deliberation.max_round: unknown field. Did you mean 'max_rounds'?",
        ),
        ("agentic_loop", "agent_loop", "line 11: flows.f.composite.runs.2.plan.agent_loop: unknown field. Did you me"),
        (
            "[ana, bo], leader",
            "[anna, bo], leader",
            "line 8: flows.f.composite.runs.1.plan.deliberation.participants.0: "
            "there is no specialist or effect 'anna'. Did you mean 'ana'?",
        ),
        ("[ana, bo], leader", "[bo, bo], leader", "participants.1: 'bo' is listed twice."),
        ("[ana, bo], leader", "[], leader", "participants: must not be empty."),
        ("leader: bo", "leader: shout", "leader: the input of 'shout' must be str, and would be Turn"),
        ("max_rounds: 2", "max_rounds: 0", "max_rounds: Input should be greater than or equal to 1"),
        (
            "[shout, ",
            "[count, ",
            "line 6: flows.f.composite.runs.0.plan.workflow.steps.1: the input of 'shout' must be str, and would",
        ),
        ("[shout, ", "[order, bill, ", "must be Bill, and would be Order: it has no 'amounts'. Did you mean 'amount'?"),
        ("[shout, ", "[pay, ", "steps.0: a step must be a Capability or a plan, not Effect('pay')."),
        ("[shout, ", "[a b, ", "steps.0: 'a b' must be a specialist's name, or 'module:attribute'."),
        (
            "report.document.body",
            "reprot",
            "line 12: flows.f.composite.runs.2.input_key: no earlier run writes 'reprot'. Did you mean 'report'?",
        ),
        ("document.body", "document.bodi", "FinalDocument has no 'bodi'. Did you mean 'body'?"),
        ("document.recommendations", "rounds", "runs.5.input_key: the input of 'MapReducePlan' must be list[str]"),
        ("output_key: report", "output_key: brief", "runs.1.output_key: 'brief' must be a new name"),
        ("timeout: 5m", "policies: [{calls: [boo]}]", "agentic_loop.policies.0.calls: there is no specialist, effect"),
        (
            "composite:",
            "graph: components:shout_twice\n    composite:",
            "line 3: flows.f: must have exactly one of `graph`, `work",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_a_validation_error_reports_its_file_line_and_path(load_flow, original, replacement, message):
    with pytest.raises(SetupError, match=r"recibo\.yaml, line") as error:
        load_flow(ALL_PLANS_YAML.replace(original, replacement, 1))
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("flow", "message"),
    [
        ("graph: components:misspelled_plan", "calls 'shuot', which is not under `specialists`. Did you mean 'shout'?"),
        ("graph: components:misspelled_graph", "the node 'inner/2-WorkflowPlan/1-shuot' calls 'shuot'"),
        ("workflow: {steps: ['components:misspelled_plan']}", "Did you mean 'shout'?"),
        ("{workflow: {steps: [shout, count]}, policies: [{allow: [shout]}]}", "'count', which a policy's `allow`"),
        (
            "workflow: {steps: ['components:shout_twice'], policies: [{allow: [count]}]}",
            "'shout', which a policy's `allow`",
        ),
    ],
)
def test_a_plan_with_an_unknown_or_disallowed_capability_fails_to_load(load_flow, flow, message):
    with pytest.raises(SetupError, match=r"recibo\.yaml, line 3: flows\.f: ") as error:
        load_flow(flow)
    assert message in str(error.value)


def test_a_missing_required_input_is_rejected():
    echo, voter = Capability("echo", Any, Any), Participant("voter")
    vote, steps = VotePlan(topic="T", voters=[voter]), WorkflowPlan(steps=[echo])
    outer = StateGraph(TypedDict("State", {"input": str})).add_node("inner", steps.graph()).add_edge(START, "inner")
    flows = {"steps": steps, "runs": CompositePlan(runs=[SubRun(steps)]), "vote": WorkflowPlan(steps=[vote])}
    handlers = {echo: lambda value, ctx: value, voter: lambda turn, ctx: {"choice": "a"}}
    with Mesh(flows=flows | {"outer": outer}, handlers=handlers) as mesh:
        for flow in ("steps", "runs"):
            with pytest.raises(InvalidPayload, match='"input" is a required'):
                mesh.start(flow, {})
        with pytest.raises(InvalidPayload, match="takes only 'input'"):
            mesh.start("vote", {"text": "a"})
        assert mesh.start("vote", {}).output["output"]["winner"] == "a"
        assert mesh.start("steps", {"input": None}).output == {"output": None}
        assert "the state has no 'input'" in mesh.start("outer", {}).error.message


def test_a_constructor_error_names_the_argument():
    with pytest.raises(UsageError, match=r"steps\.1: the input of 'b' must be str, and would be int"):
        WorkflowPlan(steps=[Capability("a", str, int), Capability("b", str, str)])
    with pytest.raises(UsageError, match="max_rounds: must be an integer"):
        DeliberationPlan(topic="T", participants=[Participant("a")], max_rounds=0)


@pytest.mark.parametrize(
    ("source_type", "target_type", "is_compatible"),
    [
        (int, float, True),
        (float, int, False),
        (str | None, str, True),
        (str | None, int | None, False),
        (tuple[int, int], list[int], True),
        (tuple[int, str], list[int], False),
        (dict[str, int], Workspace, True),
        (Workspace, Workspace, True),
        (Workspace, str, False),
    ],
)
def test_only_types_that_are_never_compatible_are_rejected(source_type, target_type, is_compatible):
    try:
        check_type_compatibility(source_type, target_type, (), "the value")
    except PlanError:
        assert not is_compatible
    else:
        assert is_compatible


def test_a_yaml_plan_is_equivalent_to_the_python_plan(load_flow):
    yaml_flow, python_flow = load_flow("workflow: {steps: [shout, shout]}") + load_flow("graph: components:shout_twice")
    assert (yaml_flow.fingerprint, yaml_flow.input_codec.validation_schema) == (
        python_flow.fingerprint,
        python_flow.input_codec.validation_schema,
    )
    (flow,) = load_flow("workflow: {steps: [shout, count], fan_out: true, interceptors: ['components:NoShouting']}")
    components = sys.modules["components"]
    handlers = {components.count: lambda text, ctx: len(text), components.shout: lambda text, ctx: text.upper()}
    with Mesh(flows={"f": flow.graph}, handlers=handlers) as mesh:
        assert mesh.start("f", {"input": "abc"}).output == {"output": ["abc", 3]}


def test_the_fingerprint_depends_on_participants_but_not_on_topic_or_limits(load_flow):
    def get_fingerprint(original="", replacement=""):
        return load_flow(ALL_PLANS_YAML.replace(original, replacement, 1))[0].fingerprint

    changes = [("[ana, bo]", "[ana]"), ("leader: bo", "leader: ana"), ("[shout, ", "["), ("critic: bo", "critic: ana")]
    assert len({get_fingerprint(), *(get_fingerprint(*change) for change in changes)}) == len(changes) + 1
    assert (
        get_fingerprint("topic: T", "topic: U")
        == get_fingerprint("max_rounds: 2", "max_rounds: 5")
        == get_fingerprint()
    )


def test_a_draining_plan_version_retains_its_fingerprint(load_flow):
    (old,) = load_flow("workflow: {steps: [shout]}")
    new, draining = load_flow(
        "workflow: {steps: [count]}\n    version: 2\n    draining: {1: {workflow: {steps: [shout]}}}"
    )
    assert (draining.fingerprint, draining.is_current, new.is_current) == (old.fingerprint, False, True)


def test_the_workspace_json_schema_validates_plans(write_workspace):
    validator = jsonschema_rs.validator_for(Workspace.model_json_schema())
    text = write_workspace(ALL_PLANS_YAML.replace("[yes, no]", "[a, b]")).read_text()
    assert validator.is_valid(yaml.safe_load(text))
    assert not validator.is_valid(yaml.safe_load(text.replace("max_rounds", "max_round")))


def run_graph_command(*arguments):
    return CliRunner().invoke(app, ["graph", *arguments], catch_exceptions=False).stdout


def test_a_plan_diagram_shows_the_participants_of_each_node(write_workspace):
    write_workspace("critique: {topic: T, drafter: ana, critic: bo}")
    assert run_graph_command("f").split("\n  ") == [
        *("flowchart TD", 'n_start(["start"])', 'n_end(["end"])', 'n_0["begin"]', 'n_1["finish"]'),
        *('n_2["draft<br>ana"]', 'n_3["critique<br>bo"]', "n_start --> n_0", "n_0 --> n_2", "n_3 -.-> n_2"),
        *("n_3 -.-> n_1", "n_2 -.-> n_3", "n_2 -.-> n_1", "n_1 --> n_end\n"),
    ]
    with pytest.raises(NotFound, match="Did you mean 'f'"):
        run_graph_command("ff")


def test_a_graph_diagram_includes_subgraphs(write_workspace, tmp_path, monkeypatch):
    write_workspace("graph: components:hand_written")
    (tmp_path / "subdirectory").mkdir()
    monkeypatch.chdir(tmp_path / "subdirectory")
    topology = json.loads(run_graph_command("f", "--json"))
    assert {"from": 'say "end"', "to": "inner", "conditional": True} in topology["edges"]
    assert [node["calls"] for node in topology["nodes"][1]["subgraph"]["nodes"]] == [[], [], ["shout"], ["shout"]]
    assert 'n_0["say #34;end#34;"]' in topology["mermaid"]
    assert 'subgraph n_1 ["inner"]' in topology["mermaid"]
