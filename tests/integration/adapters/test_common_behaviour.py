"""Behaviour common to all adapters: output parsing, lazy imports, and the code in docs/guides/frameworks.md."""

import json
import runpy
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal

import pytest
from agno.agent import Agent
from pydantic import BaseModel

from recibo import Capability, Context, InvalidOutput, Model, UsageError, agno_specialist, crewai_llm
from recibo._internal.extras import MODULES_BY_EXTRA, describe_missing_extra
from recibo.adapters import TELEMETRY_OPT_OUT_VARIABLES
from recibo.adapters.run import adapt
from recibo.testing import Finding, Reply, SpecialistConformance, ToolCall, probe
from recibo_contracts.model_tokens import find_gateway_error
from tests.support.adapters.helpers import (
    FINDING,
    FINDING_JSON,
    INQUIRY,
    build_gateway_error_reply,
    build_reply_sequence,
)
from tests.support.docs import DOCUMENTATION_PAGES, extract_code_files

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:crewai.*")


class OptionalFields(BaseModel):
    score: int = 0
    inner: OptionalFields | None = None


class EquivalentFinding(BaseModel):
    marker: str
    score: int


def create_constant_specialist(output_type, raw_output):
    async def return_output(run):
        return raw_output

    return adapt(Capability("answer", str, output_type), return_output)


@pytest.mark.parametrize(
    ("output_type", "raw_output", "expected"),
    [
        (Finding, f"<think>Perhaps {{}}.</think>{FINDING_JSON}", FINDING),
        (Finding, f"My answer is {FINDING_JSON}, I think.", FINDING),
        (Finding, EquivalentFinding(marker="m", score=7), FINDING),
        (list[int], "```\n[1, 2]\n```", [1, 2]),
        (Literal["yes", "no"], "yes\n", "yes"),
        (Decimal, '"1.10"', Decimal("1.10")),
        (datetime, '"2027-01-01T00:00:00Z"', datetime(2027, 1, 1, tzinfo=UTC)),
        (str, '{"any": "text"}', '{"any": "text"}'),
    ],
)
async def test_a_parsable_output_needs_no_repair_request(provider, start_call, output_type, raw_output, expected):
    assert await start_call(create_constant_specialist(output_type, raw_output), "task") == expected
    assert provider.requests == []


@pytest.mark.parametrize(
    "raw_output", ['{"inner": {"score": 1}, "sco', '[{"score": 1}, {"sc', '{"score": 1} or {"score": 2}']
)
async def test_a_json_fragment_is_never_accepted_as_the_output(provider, start_call, raw_output):
    provider.script = lambda request: raw_output
    with pytest.raises(InvalidOutput, match="2 times"):
        await start_call(create_constant_specialist(OptionalFields, raw_output), "task")
    assert [request.tools for request in provider.requests] == [[], []]


@pytest.mark.parametrize("raw_output", [None, "", {"marker": "m"}])
async def test_only_text_is_repaired(provider, start_call, raw_output):
    with pytest.raises(InvalidOutput):
        await start_call(create_constant_specialist(Finding, raw_output), "task")
    assert provider.requests == []


async def test_a_repair_is_retried_without_a_rejected_schema(provider, start_call):
    provider.script = build_reply_sequence(build_gateway_error_reply("model_rejected", 400), FINDING_JSON)
    assert await start_call(create_constant_specialist(Finding, "Seven."), "task") == FINDING
    assert ["response_format" in request.body for request in provider.requests] == [True, False]


async def test_a_budget_error_during_a_repair_retains_its_category(provider, start_call):
    provider.script = build_reply_sequence(build_gateway_error_reply("budget_exceeded", 402))
    with pytest.raises(Exception) as raised:
        await start_call(create_constant_specialist(Finding, "Seven."), "task")
    assert find_gateway_error(raised.value)[0] == "budget_exceeded"


async def test_missing_engine_and_unreachable_gateway_errors_retain_their_types(provider):
    specialist, ids = agno_specialist(probe, lambda ctx: Agent()), ("conversation", "execution", "call", 1, "key")
    with pytest.raises(UsageError, match="no model"):
        await specialist.handle(INQUIRY, Context(*ids, datetime.now(UTC)))
    provider.script = lambda request: Reply(break_after=0)
    model = Model(provider.base_url, "key", "main")
    with pytest.raises(Exception) as raised:
        await specialist.handle(INQUIRY, Context(*ids, datetime.now(UTC), find_model=lambda: model))
    assert find_gateway_error(raised.value)[0] == "model_unavailable"


def test_an_agent_passed_as_the_factory_is_rejected():
    with pytest.raises(UsageError, match=r"returns the Agent, as in `lambda ctx"):
        agno_specialist(probe, Agent())


@pytest.mark.parametrize(
    ("extra", "missing_module"),
    [
        ("agno", "agno"),
        ("agno", "openai"),
        ("crewai", "crewai"),
        ("openai-agents", "agents"),
        ("pydantic-ai", "tiktoken"),
    ],
)
def test_frameworks_are_imported_lazily_and_a_missing_extra_is_reported(extra, missing_module):
    program = f"""
import sys, recibo
from recibo.testing import probe
assert not {{"agno", "agents", "crewai", "openai", "pydantic_ai", "langgraph", "pytest"}} & set(sys.modules)
sys.modules["{missing_module}"] = None
recibo.{extra.replace("-", "_")}_specialist(probe, print)
"""
    stderr = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert stderr.splitlines()[-1].endswith(describe_missing_extra(extra))


@pytest.mark.parametrize("extra", TELEMETRY_OPT_OUT_VARIABLES)
def test_defining_a_specialist_disables_telemetry_and_then_imports_the_framework(extra):
    framework = extra.replace("-", "_")
    program = f"""
import json, os, sys, recibo

class ImportProbe:
    def find_spec(self, name, *_):
        if name == "recibo.adapters._{framework}":
            print(json.dumps(["{MODULES_BY_EXTRA[extra][0]}" in sys.modules, dict(os.environ)]))
            sys.exit()

sys.meta_path.insert(0, ImportProbe())
recibo.{framework}_specialist(recibo.Capability("probe", str, str), print)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env={}, check=True)
    is_framework_imported, environment = json.loads(result.stdout)
    assert not is_framework_imported
    assert environment.items() >= TELEMETRY_OPT_OUT_VARIABLES[extra].items()


@pytest.fixture
def run_documented_module(tmp_path, monkeypatch):
    for file, text in extract_code_files(DOCUMENTATION_PAGES["docs/guides/frameworks.md"]).items():
        (tmp_path / file).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "contracts", raising=False)
    yield lambda name: runpy.run_path(str(tmp_path / f"{name}.py"))
    sys.modules.pop("contracts", None)


@pytest.mark.parametrize("name", ["by_agno", "by_crewai", "by_langgraph", "by_openai_agents", "by_pydantic_ai"])
async def test_the_documented_specialists_return_valid_output(provider, start_call, run_documented_module, name):
    if name == "by_crewai":
        crewai_llm()  # So that CrewAI installs no signal handlers in this process.
    provider.script = build_reply_sequence('{"urgent": true}')
    handler = run_documented_module(name)["handler"]
    assert (await start_call(handler, handler.capability.input.validate({"text": "It burns."}))).urgent
    assert "It burns." in provider.requests[0].text


async def test_the_documented_custom_adapter_runs_and_has_a_conformance_suite(
    provider, start_call, run_documented_module
):
    provider.script = build_reply_sequence(
        Reply(tool_calls=[ToolCall("look_up", {"key": "k"})]), "Seven.", FINDING_JSON
    )
    suite = run_documented_module("test_by_hand")["TestByHand"]
    assert issubclass(suite, SpecialistConformance)
    assert await start_call(runpy.run_path(str(suite.file))[suite.attribute], INQUIRY) == FINDING
