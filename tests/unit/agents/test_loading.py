"""An invalid agent or MCP server entry fails at load time, with its line number."""

import pytest

from recibo_contracts.errors import SetupError
from recibo_platform.config.workspace_loader import load_workspace
from recibo_platform.messaging.nats_users import build_user_permissions
from recibo_worker.handler_loader import load_handler
from tests.support.agents.helpers import WORKSPACE

VALID_CONFIG = """name: desk
engines:
  main: {provider: openai, model: gpt-5-mini}
mcp:
  bank:
    url: http://127.0.0.1:1/mcp
    token_env: BANK_TOKEN
    tools: [balance, pay]
    read_only: [balance]
specialists:
  double: {handler: "agent_code:double"}
  clerk:
    agent:
      role: Clerk
      hooks: ["agent_code:RecordingHook"]
      tools:
        - mcp: bank
        - capability: double
        - function: agent_code:divide
"""


@pytest.fixture
def load_config(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(WORKSPACE)

    def load_config(text):
        (file := tmp_path / "recibo.yaml").write_text(text)
        load_handler(file, workspace := load_workspace(file), "clerk")
        return workspace

    return load_config


@pytest.mark.parametrize(
    ("original", "replacement", "line", "expected_message"),
    [
        ("role:", "rol:", 14, "Did you mean 'role'?"),
        ("read_only:", "readonly:", 9, "Did you mean 'read_only'?"),
        ("- function:", "- functoin:", 19, "Did you mean 'function'?"),
        ("mcp: bank", "mcp: bnak", 17, "no MCP server 'bnak'. Did you mean 'bank'?"),
        ("mcp: bank", "{mcp: bank, only: [pai]}", 17, "Did you mean 'pay'?"),
        ("only: [balance]", "only: [balanse]", 9, "Did you mean 'balance'?"),
        ("capability: double", "capability: doubel", 18, "Did you mean 'double'?"),
        ("capability: double", "effect: double", 18, "no effect 'double'"),
        ("capability: double", "effect: bank", 18, "no effect 'bank'"),
        ("capability: double", "capability: clerk", 18, "leads back to 'clerk'"),
        ("capability: double", "mcp: bank", 18, "already has a tool called 'bank_balance'"),
        ("agent_code:divide", "agent_code:refund", 19, "is a handler"),
        ("agent_code:divide", "agent_code:divid", 19, "Did you mean 'divide'?"),
        ("agent_code:RecordingHook", "agent_code:EchoDriver", 15, "must have before_turn or after_event or on_error"),
        (
            "agent_code:RecordingHook",
            "agent_code:MisspelledHook",
            15,
            "MisspelledHook.before_trun would be ignored. Did you mean 'before_turn'?",
        ),
        ("role: Clerk", "{role: Clerk?, goal: Help}", 14, "in quotes"),
        ("role: Clerk", "role: Clerk: the best", 14, "in quotes"),
        (
            "- function: agent_code:divide",
            "- {function: 'agent_code:divide', description: Halves, or so}",
            19,
            "in quotes",
        ),
        ('hooks: ["agent_code:RecordingHook"]', "memory: true", 15, "Its fields: provider, turns."),
        ('hooks: ["agent_code:RecordingHook"]', "output: int", 15, "Did you mean 'builtins:int'?"),
        ("agent_code:divide", "agent_code.divide", 19, "Did you mean 'agent_code:divide'?"),
        ("http://127.0.0.1:1/mcp", "null", 6, "must be a URL"),
        ("http://127.0.0.1:1/mcp", "http://me:sk-live@127.0.0.1:1/mcp", 6, "must be a URL"),
        ("BANK_TOKEN", "sk-live-123", 7, "never its value"),
        ("BANK_TOKEN", "RECIBO_NATS_URL", 7, "not passed on"),
        ("token_env: BANK_TOKEN", "command: [bank]", 5, "exactly one of `command` and `url`"),
        ("  double: {", "  bank: {", 5, "also a specialist"),
        ("    agent:", "    handler: a:b\n    agent:", 14, "no `handler`"),
        ("    agent:", "    engines: []\n    agent:", 14, "no engine"),
        ('hooks: ["agent_code:RecordingHook"]', "cli: {command: [sh]}", 13, "brings its own tools"),
    ],
)
def test_config_error_reports_its_line_number(load_config, original, replacement, line, expected_message):
    with pytest.raises(SetupError) as error:
        load_config(VALID_CONFIG.replace(original, replacement))
    assert f"recibo.yaml, line {line}: " in str(error.value)
    assert expected_message in str(error.value)
    assert "sk-live" not in str(error.value)


def test_only_mcp_server_with_effects_has_a_worker(load_config):
    assert "worker-bank" in build_user_permissions(load_config(VALID_CONFIG))
    assert load_config(VALID_CONFIG + "effects: {bank: {rate: 5/s}}").effects["bank"].rate == 5
    assert not load_config(VALID_CONFIG.replace("only: [balance]", "only: [balance, pay]")).effects


@pytest.mark.parametrize(
    "rules", ["policies: [{approval: {roles: [boss]}}]", "interceptors: ['agent_code:RecordingHook']"]
)
def test_rules_are_rejected_if_no_tool_uses_the_ledger(load_config, rules):
    with pytest.raises(SetupError, match=r"line 15: .* put them on the flow"):
        load_config(VALID_CONFIG.partition("hooks:")[0] + f"{rules}\n      tools: [function: 'agent_code:divide']")
