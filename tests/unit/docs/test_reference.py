"""The reference pages list each setting, field, option and export under its own model or command."""

import json
import re

import pytest
import typer

import recibo
from recibo_cli.main import app
from recibo_contracts.config.workspace import Workspace
from recibo_platform.config.settings import Settings
from tests.support.docs import DOCUMENTATION_PAGES

SCHEMA = Workspace.model_json_schema()
MODELS = {"Workspace": SCHEMA, **SCHEMA["$defs"]}
# The heading of each model that has a table. Any other model is documented in the row of a field of its type.
MODEL_HEADINGS = {
    "Workspace": "The top level",
    "FlowEntry": "`flows`",
    "WorkerEntry": "`specialists` and `effects`",
    "AgentEntry": "`agent`",
    "Engine": "`engines`",
    "McpServerBinding": "`mcp`",
    "Schedule": "`schedules`",
    "Sink": "`sinks`",
    "OutboxEntry": "`outboxes`",
    "PolicyEntry": "Policies",
}
COMMANDS = typer.main.get_command(app).commands


def read_page(name):
    return DOCUMENTATION_PAGES[f"docs/reference/{name}.md"].read_text()


def split_sections(text):
    _, *parts = re.split(r"^#{2,} (.*)$", text, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def find_code_spans(text):
    return set(re.findall(r"`([^`]+)`", re.sub(r"^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL)))


def index_table_rows(text):
    """Map each code span in the first column of a table to the text of its row."""
    rows = re.finditer(r"^\| (.*?) \|.*", text.replace(r"\|", "/"), re.MULTILINE)
    return {span: row[0] for row in rows for span in find_code_spans(row[1])}


def test_the_settings_table_lists_exactly_the_settings():
    assert index_table_rows(read_page("settings")).keys() == {
        f"RECIBO_{name.upper()}" for name in Settings.model_fields
    }


def test_every_public_name_loads_and_is_documented():
    documented = find_code_spans(read_page("python"))
    assert [name for name in recibo.__all__ if name not in documented or not hasattr(recibo, name)] == []


def get_fields(model):
    return MODELS[model].get("properties", {})


def index_field_rows(model):
    return index_table_rows(split_sections(read_page("workspace"))[MODEL_HEADINGS[model]])


def list_parent_rows(model):
    """Return the table rows of the fields that have the type `model`, directly or through a model with no table."""
    return [
        row
        for parent in MODELS.keys() - {"PlanEntry"}
        for field, schema in get_fields(parent).items()
        if f'"#/$defs/{model}"' in json.dumps(schema)
        for row in ([index_field_rows(parent).get(field, "")] if parent in MODEL_HEADINGS else list_parent_rows(parent))
    ]


@pytest.mark.parametrize("model", MODEL_HEADINGS)
def test_a_workspace_table_lists_exactly_the_fields_of_its_model(model):
    assert index_field_rows(model).keys() == get_fields(model).keys()


@pytest.mark.parametrize("model", [model for model in MODELS if model not in MODEL_HEADINGS and get_fields(model)])
def test_the_fields_of_a_nested_model_are_in_the_row_of_its_parent_field(model):
    if model == "PlanEntry":  # A nested plan has the same keys as a flow's plan.
        documented = index_field_rows("FlowEntry").keys()
    else:
        documented = find_code_spans("\n".join(list_parent_rows(model)))
    if f'"#/$defs/{model}"' in json.dumps(MODELS["PlanEntry"]):
        documented |= find_code_spans(
            re.search(r"^Each \[plan\].* also takes .*", read_page("workspace"), re.MULTILINE)[0]
        )
    assert get_fields(model).keys() - documented == set()


def find_options(spans):
    return {option for span in spans for option in re.findall(r"(?<![\w-])--[a-z][a-z-]*", span)}


def list_options(command):
    """Return the option parameters of `command` and of its subcommands."""
    commands = [command, *getattr(command, "commands", {}).values()]
    return [parameter for member in commands for parameter in member.params if parameter.opts[0].startswith("-")]


def test_the_command_tables_list_exactly_the_commands():
    rows = index_table_rows(read_page("cli").partition("\n## ")[0])
    assert {synopsis.split()[0] for synopsis in rows} == COMMANDS.keys()
    for name, command in COMMANDS.items():
        spans = find_code_spans("\n".join(row for synopsis, row in rows.items() if synopsis.split()[0] == name))
        assert getattr(command, "commands", {}).keys() <= {span.split()[0] for span in spans}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_synopses_and_option_table_list_exactly_its_options(name):
    """A synopsis is a code span that starts with the command's name. An option table is under the command's heading."""
    text = read_page("cli")
    sections = split_sections(text)
    synopses = {span for span in find_code_spans(text) if span.removeprefix("recibo ").split()[0] == name}
    documented = find_options(synopses) | find_options(index_table_rows(sections.get(name, "")))
    if any("FILTERS" in synopsis for synopsis in synopses):
        documented |= find_options(find_code_spans(sections["Filters"].strip().partition("\n\n")[0]))
    if name not in find_code_spans(re.search(r"All commands but (.*?) take `--json`", text, re.DOTALL)[1]):
        documented.add("--json")
    options = list_options(COMMANDS[name])
    # Of a pair such as --reload/--no-reload, the docs list the option that changes the default.
    assert documented == {((option.default and option.secondary_opts) or option.opts)[0] for option in options}


def test_the_short_options_are_listed_exactly():
    options = [option for command in COMMANDS.values() for option in list_options(command)]
    expected = {(alias, option.opts[0]) for option in options for alias in option.opts[1:]}
    assert set(re.findall(r"`(-\w)` for `(--[\w-]+)`", read_page("cli"))) == expected
