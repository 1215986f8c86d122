import sys

import pytest

from recibo_contracts.errors import SetupError
from recibo_platform.config.user_imports import import_object
from recibo_platform.config.workspace_loader import load_workspace

WORKSPACE_YAML = """\
name: review
flows:
  review: {graph: "flow:graph", version: 1.10}
specialists:
  risk:
    handler: reviewer:review
    concurrency: 4
effects:
  hold: {handler: "payments:hold"}
"""


@pytest.fixture
def load_content(tmp_path):
    def load_content(content):
        path = tmp_path / "recibo.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_workspace(path)

    return load_content


def test_scalars_are_parsed_by_field_type(load_content):
    workspace = load_content(WORKSPACE_YAML.replace("name: review", "name: no"))
    assert (workspace.name, workspace.flows["review"].version) == ("no", "1.10")
    assert {name: entry.concurrency for name, entry in workspace.workers.items()} == {"risk": 4, "hold": 16}
    assert load_content("name: empty\nflows:\nspecialists: ~\neffects: {}").workers == {}


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(WORKSPACE_YAML.encode("utf-8-sig"), id="bom"),
        pytest.param(WORKSPACE_YAML.encode("utf-16"), id="utf-16"),
        pytest.param(WORKSPACE_YAML.replace("\n", "\r\n"), id="crlf"),
        pytest.param(f"\n\n{WORKSPACE_YAML}".replace("\n", "  \n\n"), id="blank lines"),
        pytest.param(WORKSPACE_YAML.rstrip(), id="no last newline"),
        pytest.param(f"# Révision\n---\n{WORKSPACE_YAML}...\n", id="comment and markers"),
        pytest.param(WORKSPACE_YAML.replace("concurrency: 4", "concurrency: '4'"), id="quoted number"),
    ],
)
def test_encoding_and_whitespace_do_not_change_the_workspace(load_content, content):
    assert load_content(content) == load_content(WORKSPACE_YAML)


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("name:", "nmae:", "line 1: nmae: unknown field. Did you mean 'name'?"),
        ("specialists:", "specialist:", "line 4: specialist: unknown field. Did you mean 'specialists'?"),
        ("graph:", "grpah:", "line 3: flows.review.grpah: unknown field. Did you mean 'graph'?"),
        (
            "concurrency:",
            "concurency:",
            "line 7: specialists.risk.concurency: unknown field. Did you mean 'concurrency'?",
        ),
        ("    handler: reviewer:review\n", "", "line 5: specialists.risk.handler: Field required"),
        ("reviewer:review", "reviewer.review", "line 6: specialists.risk.handler: 'reviewer.review' must be 'module:"),
        (
            "concurrency: 4",
            "concurrency: many",
            "line 7: specialists.risk.concurrency: Input should be a valid integer",
        ),
        ("  risk:", "  risk.>:", "line 5: specialists.risk.>: 'risk.>' must be 1 to 63 letters"),
        ('{handler: "payments:hold"}', "payments:hold", "line 9: effects.hold: must be a mapping"),
        ("  hold:", "  - hold:", "line 8: effects: must be a mapping"),
        ("  hold:", "  risk:", "line 8: effects: 'risk' is both a specialist and an effect"),
        ("effects:", "flows:", "line 8: 'flows' is already set on line 2"),
        ("    concurrency", "\tconcurrency", "line 7: this is not valid YAML"),
        ('"flow:graph"', "“flow:graph”", "line 3: flows.review.graph: '“flow:graph”' must be"),
    ],
)
def test_a_config_error_names_its_file_and_line(load_content, original, replacement, message):
    with pytest.raises(SetupError) as error:
        load_content(WORKSPACE_YAML.replace(original, replacement))
    assert f"recibo.yaml, {message}" in str(error.value)


@pytest.mark.parametrize(
    "content", ["", "- name", "- " * 2000, "name: &a {a: *a}", b"# caf\xe9", b"\0\1"], ids=range(6)
)
def test_a_malformed_file_raises_a_single_line_error(load_content, content):
    with pytest.raises(SetupError, match=r"recibo\.yaml") as error:
        load_content(content)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("character", ["\xa0", "\u202f"])
def test_a_no_break_space_is_reported_with_its_line_and_column(load_content, character, encoding):
    for index in (index for index, candidate in enumerate(WORKSPACE_YAML) if candidate == " "):
        line, column = WORKSPACE_YAML.count("\n", 0, index) + 1, index - WORKSPACE_YAML.rfind("\n", 0, index)
        with pytest.raises(SetupError, match=rf"line {line}, column {column}: .*U\+{ord(character):04X}.*no-break"):
            load_content(f"{WORKSPACE_YAML[:index]}{character}{WORKSPACE_YAML[index + 1 :]}".encode(encoding))


def test_an_invisible_character_is_reported_only_if_it_causes_the_error(load_content):
    text = f"# Note\xa0: ours\n{WORKSPACE_YAML}"
    assert load_content(text) == load_content(WORKSPACE_YAML)
    with pytest.raises(SetupError, match="Did you mean 'graph'"):
        load_content(text.replace("graph:", "grpah:"))
    with pytest.raises(SetupError, match=r"line 2, column 13: .*zero width space.* Delete it"):
        load_content(text.replace("name: review", "name: review\u200b"))
    with pytest.raises(SetupError, match=r"line 4, column 1: .*no-break"):
        load_content(text.replace("  ", "\xa0\xa0"))


def test_a_missing_file_error_suggests_recibo_init(tmp_path):
    with pytest.raises(SetupError, match="recibo init"):
        load_workspace(tmp_path / "recibo.yaml")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "No module named"),
        ("def reviw(): ...", "has no 'review' for the test. Did you mean 'reviw'?"),
        ("\nimport os\nos.environ['NO_SUCH_KEY']", r"KeyError: 'NO_SUCH_KEY' \(m\w+.py, line 3\)"),
        ("\ndef review(:", r"SyntaxError: .* \(m\w+.py, line 2\)"),
        ("raise SystemExit(0)", "SystemExit"),
    ],
)
def test_an_import_error_names_its_cause(tmp_path, monkeypatch, tag, source, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    if source:
        (tmp_path / f"m{tag}.py").write_text(source)
    with pytest.raises(SetupError, match=message):
        import_object(tmp_path / "recibo.yaml", f"m{tag}:review", "the test")


def test_a_module_that_shadows_the_standard_library_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "email.py").write_text("def send(): ...")
    with pytest.raises(SetupError, match="Python has its own 'email'"):
        import_object(tmp_path / "recibo.yaml", "email:send", "the test")
