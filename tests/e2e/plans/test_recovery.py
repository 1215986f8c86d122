"""Each plan recovers from one SIGKILL of the orchestrator. The fake external service counts the turns."""

from collections import Counter
from pathlib import Path

import pytest

from tests.support.crash_scenarios import crash_scenario, install_gate

ROUND_TURNS = [
    *(f"/{participant}/{task}" for participant in ("ana", "bo") for task in ("contribute", "review")),
    "/ana/consolidate",
]
DELIBERATION_TURNS = [*(f"{turn}/{round_number}" for turn in ROUND_TURNS for round_number in (1, 2)), "/ana/write/2"]
LOOP_TURNS = ["/ana/route/1", "/bo/reply/1", "/ana/route/2", "/bo/reply/2", "/ana/route/3"]
CRITIQUE_TURNS = ["/ana/draft/1", "/bo/critique/1", "/ana/draft/2", "/bo/critique/2"]


@pytest.fixture(scope="module")
def mesh(new_cluster):
    workers = {name: ("specialists", {"handler": f"flows:{name}_handler"}) for name in ("ana", "bo", "extend")}
    with new_cluster(Path(__file__).with_name("team.py"), workers=workers) as cluster:
        cluster.workspace["flows"]["declared"] = {"deliberation": {"topic": "T", "participants": ["ana", "bo"]}}
        cluster.save_workspace()
        cluster.start()
        cluster.get_client_for("root")
        yield cluster


def count_turns(mesh, tag):
    with mesh.target.lock:
        return Counter(
            {
                key.removeprefix(tag): len(requests)
                for key, requests in mesh.target._requests_by_tag.items()
                if tag in key
            }
        )


CASES = {
    "workflow": ("+", ["", "+", "++"], lambda output, tag: output == f"{tag}+++"),
    "fan-out": ("+", ["", "", "+"], lambda output, tag: output == [f"{tag}+", f"{tag}++"]),
    "deliberation": ("/bo/review/2", DELIBERATION_TURNS, lambda output, _: output["contributions"][0]["euros"] == 2),
    "declared": (
        "/bo/contribute/2",
        DELIBERATION_TURNS,
        lambda output, _: output["contributions"][1]["content"] == "ana doubts",
    ),
    "subgraph": ("/bo/review/1", DELIBERATION_TURNS, lambda output, _: output["reason"] == "sufficient"),
    "loop": ("/bo/reply/2", LOOP_TURNS, lambda output, _: len(output["conversation"]["messages"]) == 2),
    "critique": ("/ana/draft/2", CRITIQUE_TURNS, lambda output, _: output["draft"] == "text 2"),
    "vote": (
        "/bo/vote/1",
        ["/ana/vote/1", "/ana/vote/1", "/bo/vote/1"],
        lambda output, _: output["tally"] == {"yes": 3},
    ),
    "composite": (
        "+/bo/reply/2",
        ["", *(f"+{turn}" for turn in DELIBERATION_TURNS + LOOP_TURNS)],
        lambda output, _: (output["report"]["reason"], output["result"]["reason"]) == ("sufficient", "terminated"),
    ),
}


@pytest.mark.parametrize("flow", CASES)
@crash_scenario
def test_no_turn_runs_again_after_a_kill(mesh, tag, flow):
    gated_turn, expected_turns, is_expected_output = CASES[flow]
    gate, execution = install_gate(mesh, tag + gated_turn), mesh.start_flow(flow, input=tag)
    gate.wait_until_reached()
    yield
    gate.open()
    assert is_expected_output(mesh.wait_for_output(execution)["output"], tag)
    assert count_turns(mesh, tag) == Counter(expected_turns)
    assert sum(call.kind == "timer" for call in mesh.fetch_calls(execution)) == (flow in ("loop", "composite"))


@crash_scenario
def test_a_map_resumes_without_repeating_items(mesh, tag):
    gates = [install_gate(mesh, f"{tag}{item}") for item in "bd"]
    execution = mesh.start_flow("map-reduce", input=[f"{tag}{item}" for item in "abcdef"])
    for gate in gates:
        gate.wait_until_reached()
    yield
    assert count_turns(mesh, tag) == Counter("abcd")
    for gate in gates:
        gate.open()
    assert mesh.wait_for_output(execution)["output"] == [f"{tag}{item}+" for item in "abcdef"]
    assert count_turns(mesh, tag) == Counter("abcdef")


@crash_scenario
def test_the_turns_of_a_phase_run_concurrently(mesh, tag):
    phases = [
        [install_gate(mesh, f"{tag}/{participant}/{task}/1") for participant in ("ana", "bo")]
        for task in ("contribute", "review")
    ]
    execution = mesh.start_flow("deliberation", input=tag)
    for gates in phases:
        for gate in gates:
            gate.wait_until_reached()
        for gate in gates:
            gate.open()
    assert mesh.wait_for_output(execution)["output"]["rounds"] == 2
