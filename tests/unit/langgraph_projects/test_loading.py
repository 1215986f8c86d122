import pytest

from recibo import UsageError, chat_model
from recibo.langchain._project_config import read_project
from recibo_contracts.errors import SetupError
from recibo_platform.config.workspace_loader import load_workspace
from tests.support.langgraph_projects.helpers import write_files


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_project_files_are_read_with_windows_encodings_and_line_endings(tmp_path, encoding):
    (tmp_path / "langgraph.json").write_bytes('{"graphs": {"é": "a.py:g"},\r\n"env": ".\\\\.env"}'.encode(encoding))
    (tmp_path / ".env").write_bytes('A=é\r\nB="x y" # z\r\nC\r\n'.encode("utf-8-sig"))
    project = read_project(tmp_path)
    assert (project.graphs, project.load_env_variables(tmp_path)) == ({"é": "a.py:g"}, {"A": "é", "B": "x y"})


def test_env_variables_can_be_defined_inline(tmp_path):
    write_files(tmp_path, {"langgraph.json": '{"env": {"A": 1, "B": true, "C": "true"}, "dependencies": null}'})
    assert read_project(tmp_path).load_env_variables(tmp_path) == {"A": "1", "B": "true", "C": "true"}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('{\n"graphs": {},\n}', "line 2: this is not valid JSON: Illegal trailing comma"),
        ("", "It is empty"),
        ("[]", "must be an object"),
        ('{"graphs": ["a.py:g"]}', "`graphs` must be a mapping"),
        ('{"graphs": {"a": {"description": ""}}}', "`graphs` must be a mapping"),
        ('{"graphs": {"a": "a.py:g", "a": "b.py:g"}}', "'a' is set twice"),
        ('{"dependencies": "."}', "`dependencies` must be a list"),
        ('{"env": [".env"]}', "`env` must be the path"),
        ('{"env": {"A=B": "c"}}', "no process can be given"),
    ],
)
def test_an_invalid_langgraph_json_is_rejected_with_the_reason(tmp_path, text, expected_message):
    write_files(tmp_path, {"langgraph.json": text})
    with pytest.raises(SetupError, match=expected_message):
        read_project(tmp_path).load_env_variables(tmp_path)


def test_an_unknown_engine_is_rejected_with_its_line_number(tmp_path):
    write_files(tmp_path, {"recibo.yaml": "name: a\nflows:\n  a:\n    graph: a:b\n    engines: [mian]\n"})
    with pytest.raises(SetupError, match=r"line 5: .*no engine 'mian'"):
        load_workspace(tmp_path / "recibo.yaml")


async def test_a_chat_model_rejects_use_outside_a_node_and_an_api_key_setting():
    with pytest.raises(UsageError, match="only in a node"):
        await chat_model().ainvoke("Hi")
    with pytest.raises(UsageError, match="can't take 'api_key'"):
        chat_model(settings={"api_key": "k"})
