"""The deliberation example, with its real frameworks and the real gateway."""

import json
import re
import shutil
from collections import Counter

import yaml

from recibo import Client
from recibo_cli.dev_server.mesh import DevMesh
from recibo_testing.fake_provider.server import Provider
from tests.support.paths import REPOSITORY_ROOT

EXAMPLE_DIRECTORY = REPOSITORY_ROOT / "examples/deliberation"


def parse_turn(request):
    task, participant, round_number = re.search(
        r'"task":"(\w+)".*?"participant":"(\w+)".*?"round":(\d)', request.text
    ).groups()
    return task, participant, int(round_number)


def generate_reply(request):
    task, participant, round_number = parse_turn(request)
    participant_fields = {"finance": {"yearly_cost_eur": 90_000}, "researcher": {"facts": ["Rents rose."]}}.get(
        participant, {}
    )
    answers = {
        "contribute": {"title": participant, "content": f"Round {round_number}."} | participant_fields,
        "review": {"concerns": [f"A concern of {participant}."]},
        "consolidate": {"is_sufficient": round_number == 2},
        "write": {"summary": "Go.", "body": "# Go ahead"},
    }
    return json.dumps(answers[task])


def test_agno_crewai_and_a_declared_agent_deliberate(tmp_path):
    workspace_directory = shutil.copytree(
        EXAMPLE_DIRECTORY, tmp_path / "workspace", ignore=shutil.ignore_patterns(".*", "__pycache__")
    )
    with Provider(generate_reply) as provider:
        workspace = yaml.safe_load((workspace_directory / "recibo.yaml").read_text()) | {
            "engines": {"main": provider.engine}
        }
        (workspace_directory / "recibo.yaml").write_text(yaml.safe_dump(workspace))
        with (
            DevMesh(workspace_directory, tracing=False) as mesh,
            Client(mesh.status.api_url, mesh.status.token) as client,
        ):
            result = client.run("decide", {"input": "An office in Lisbon."})["output"]
            calls = client.calls(client.executions().items[0].execution_id, limit=100).items

    assert (result["reason"], result["rounds"], result["document"]["body"]) == ("sufficient", 2, "# Go ahead")
    research, estimate, _ = result["contributions"]
    assert (research["facts"], estimate["yearly_cost_eur"]) == (["Rents rose."], 90_000)
    assert Counter(call.name for call in calls) == {"researcher": 6, "finance": 6, "counsel": 9}
    assert len(provider.requests) == len(provider.seen("An office in Lisbon.")) == 21
    prompts_by_turn = {parse_turn(request): request.text for request in provider.requests}
    for participant in (participants := {"researcher", "finance", "counsel"}):
        assert set(re.findall(r"A concern of (\w+)", prompts_by_turn["contribute", participant, 2])) == participants - {
            participant
        }
