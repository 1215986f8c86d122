"""Assistants, through the real SDK."""

import uuid
from pathlib import Path

import pytest
from langgraph.pregel.remote import RemoteGraph
from langgraph_sdk.errors import ConflictError, NotFoundError, PermissionDeniedError, UnprocessableEntityError

from tests.integration.agent_server import catalog_flows

FLOWS = Path(catalog_flows.__file__)


def test_each_flow_has_a_constant_default_assistant(sdk):
    (assistant,) = sdk.assistants.search(graph_id="greet", metadata={"created_by": "system"})
    assert assistant["assistant_id"] == str(uuid.uuid5(uuid.UUID("6ba7b821-9dad-11d1-80b4-00c04fd430c8"), "greet"))
    assert sdk.assistants.get("greet") == sdk.assistants.get(assistant["assistant_id"]) == assistant
    assert sdk.assistants.get_versions("greet") == [assistant]
    assert sdk.assistants.create("greet", assistant_id=assistant["assistant_id"], if_exists="do_nothing") == assistant
    with pytest.raises(ConflictError, match="can't be changed"):
        sdk.assistants.delete("greet")


def test_an_update_adds_a_version_and_an_earlier_one_can_be_restored(sdk):
    first = sdk.assistants.create("greet", {"tags": ["a"]}, context={"tone": "warm"}, metadata={"team": "x"})
    id = first["assistant_id"]
    second = sdk.assistants.update(id, context={"tone": "dry"}, metadata={"stage": 2}, name="Dry")
    assert (first["name"], first["version"], second["version"]) == ("Untitled", 1, 2)
    assert (second["config"], second["context"]) == ({"tags": ["a"]}, {"tone": "dry"})
    assert second["metadata"] == {"team": "x", "stage": 2}
    assert sdk.assistants.set_latest(id, 1)["context"] == {"tone": "warm"}
    third = sdk.assistants.update(id, graph_id="nested")
    assert (third["version"], third["graph_id"], third["context"]) == (3, "nested", {"tone": "warm"})
    assert [version["version"] for version in sdk.assistants.get_versions(id)] == [3, 2, 1]
    assert [version["name"] for version in sdk.assistants.get_versions(id, {"stage": 2})] == ["Dry"]
    with pytest.raises(NotFoundError, match="no version 9"):
        sdk.assistants.set_latest(id, 9)
    with pytest.raises(ConflictError):
        sdk.assistants.create("greet", assistant_id=id)
    assert sdk.assistants.create("greet", assistant_id=id, if_exists="do_nothing") == third
    sdk.assistants.delete(id)
    with pytest.raises(NotFoundError):
        sdk.assistants.get(id)


def test_a_search_filters_sorts_selects_and_pages(sdk, tag):
    for name in ("Beta", "Alpha", "Gamma"):
        sdk.assistants.create("greet", name=name, metadata={"tag": tag})

    def search_names(**options):
        return [assistant["name"] for assistant in sdk.assistants.search(metadata={"tag": tag}, **options)]

    assert search_names() == ["Gamma", "Alpha", "Beta"]
    assert search_names(sort_by="name", sort_order="asc", offset=1) == ["Beta", "Gamma"]
    assert search_names(name="ALP") == ["Alpha"]
    page = sdk.assistants.search(metadata={"tag": tag}, limit=2, select=["name"], response_format="object")
    assert page == {"assistants": [{"name": "Gamma"}, {"name": "Alpha"}], "next": "2"}
    assert sdk.assistants.count(metadata={"tag": tag}) == 3
    assert sdk.assistants.count(metadata={"tag": tag}, graph_id="nested") == 0


def test_a_starter_sees_its_own_assistants_and_those_of_operators(mesh, connect, tag):
    own, shared, private = (
        connect(name).assistants.create("greet", metadata={"tag": tag})["assistant_id"]
        for name in ("sam", "olga", "sam")
    )
    mesh.execute_sql("update recibo.assistants set created_by = 'another' where assistant_id = %s", private)
    starter = connect("sam").assistants
    assert {found["assistant_id"] for found in starter.search(metadata={"tag": tag})} == {own, shared}
    assert connect("vic").assistants.count(metadata={"tag": tag}) == 3
    assert starter.update(own, name="Mine")["version"] == 2
    for request in (
        lambda: starter.get(private),
        lambda: starter.get_schemas(private),
        lambda: starter.delete(private),
    ):
        with pytest.raises(NotFoundError):
            request()
    with pytest.raises(PermissionDeniedError, match="creator or an operator"):
        starter.update(shared, name="Mine")
    with pytest.raises(PermissionDeniedError, match="integration"):
        starter.update(own, context={"tone": "forged"})


def test_invalid_assistants_are_rejected(sdk):
    with pytest.raises(NotFoundError, match="no graph 'missing'"):
        sdk.assistants.create("missing")
    with pytest.raises(UnprocessableEntityError, match="U\\+0000"):
        sdk.assistants.create("greet", metadata={"a": "\0"})
    with pytest.raises(UnprocessableEntityError, match=r"config\.tags"):
        sdk.assistants.create("greet", {"tags": 1})


@pytest.mark.parametrize("xray", [False, 1, True])
def test_the_graph_is_the_one_that_langgraph_draws(sdk, xray):
    assert sdk.assistants.get_graph("nested", xray=xray) == catalog_flows.nested.get_graph(xray=xray).to_json()
    remote_graph = RemoteGraph("nested", sync_client=sdk).get_graph(xray=xray)
    assert remote_graph.nodes.keys() == catalog_flows.nested.get_graph(xray=xray).nodes.keys()


def test_schemas_and_subgraphs_describe_the_graph(sdk):
    schemas = sdk.assistants.get_schemas("greet")
    assert schemas["graph_id"] == "greet"
    for name in ("input_schema", "output_schema", "state_schema"):
        assert schemas[name]["properties"].keys() == {"operations", "results"}
    assert schemas["context_schema"]["properties"]["tone"]["default"] == "plain"
    assert list(sdk.assistants.get_subgraphs("nested")) == ["middle"]
    assert list(sdk.assistants.get_subgraphs("nested", recurse=True)) == ["middle", "middle|inner"]
    (inner,) = sdk.assistants.get_subgraphs("nested", "middle|inner", recurse=True).values()
    assert inner["context_schema"] == schemas["context_schema"]
