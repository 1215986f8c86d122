"""Tries every route of every protocol with every kind of principal. The table is in `access_table`."""

import json
import re
from urllib.parse import urlsplit

import pytest
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from starlette.routing import Match

from recibo_api.auth.middleware import PUBLIC_PATHS
from tests.support.api.access_table import OFFICERS, READERS, ROWS, TOKENS, Row
from tests.support.api.targets import MISSING_TARGET, PAYLOAD, build_request, send_request, start_target

ROLE_ERROR_PATTERN = re.compile(r"needs the role")
NOT_FOUND_PATTERN = re.compile(r"There is no (?!extended agent card|hold)|No flow or specialist named")
TARGET_PATTERN = re.compile(r"\{(execution|conversation|question|approval|label)\}")


class TargetProvider:
    """Provides a target whose questions are open, and replaces it after a request has changed that."""

    def __init__(self, mesh, requester):
        self._mesh, self._requester = mesh, requester
        self._start_target()

    def _start_target(self):
        self.target = start_target(self._mesh, self._requester)

    def count_changes(self):
        """Count the events that a request causes. Those of the graph's own progress name no principal."""
        query = "select count(*) from recibo.expanded_events where execution_id = %s and detail ->> 'by' is not null"
        return self._mesh.execute_sql(query, self.target.execution)[0][0]

    def replace_if_used(self):
        query = "select count(*) from recibo.calls where id = any(%s) and wait_reason in ('answer', 'approval')"
        if self._mesh.execute_sql(query, [self.target.question, self.target.approval]) != [(2,)]:
            self._start_target()


@pytest.fixture(scope="module")
def tenant_targets(mesh):
    return TargetProvider(mesh, "tenant-requester")


@pytest.fixture(scope="module")
def targets_without_tenant(mesh):
    return TargetProvider(mesh, "sam")


def get_operation(row):
    """Return the A2A method or the MCP tool of `row`, or None."""
    if not (isinstance(row.body, dict) and "jsonrpc" in row.body):
        return None
    return row.body["params"]["name"] if row.body["method"] == "tools/call" else row.body["method"]


def format_row_id(row):
    return "-".join(filter(None, (*row.request.split(), get_operation(row))))


def has_target(row):
    return bool(TARGET_PATTERN.search(json.dumps([row.request, row.body])))


def check_denied(api, kinds, row, targets, readers):
    """Assert that the requests change nothing, and tell a principal outside `readers` nothing about the target."""
    change_count = targets.count_changes()
    for kind in kinds:
        response = send_request(api, kind, row, targets.target)
        if not (kind in readers and (ROLE_ERROR_PATTERN.search(response[1]) or is_hidden_question_error(response))):
            assert response == send_request(api, kind, row, MISSING_TARGET), kind
    assert targets.count_changes() == change_count


def is_hidden_question_error(response):
    """An officer can see the task, and gets this error for a question that names another role."""
    return "That question isn't open" in response[1]


def test_the_table_lists_every_route_method_and_tool(api, application):
    routes = [route for route in application.routes if route.path not in PUBLIC_PATHS]
    listed_routes = set()
    for row in ROWS:
        method, path, _ = build_request(row, MISSING_TARGET)
        scope = {"type": "http", "method": method, "path": urlsplit(path).path, "headers": []}
        listed_routes.add((method, next(route.path for route in routes if route.matches(scope)[0] == Match.FULL)))
    assert listed_routes == {(method, route.path) for route in routes for method in route.methods}
    tools_row = Row("POST /v1/mcp", set(), {"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    tools = json.loads(send_request(api, "root", tools_row, MISSING_TARGET)[1])["result"]["tools"]
    operations = {*JsonRpcDispatcher.METHOD_TO_MODEL, "tools/list", *(tool["name"] for tool in tools)}
    assert {get_operation(row) for row in ROWS} - {None} == operations


@pytest.mark.parametrize("row", ROWS, ids=format_row_id)
def test_only_the_permitted_principals_are_served(api, tenant_targets, row):
    assert send_request(api, None, row, tenant_targets.target)[0] == 401
    readers = READERS | OFFICERS
    if has_target(row):
        check_denied(api, sorted(TOKENS.keys() - row.permitted), row, tenant_targets, readers)
    for kind in sorted(row.permitted if has_target(row) else TOKENS):
        status, content = send_request(api, kind, row, tenant_targets.target)
        assert status < 500, (kind, content)
        is_denied = status == 403 or ROLE_ERROR_PATTERN.search(content)
        if has_target(row):
            is_hidden = (status, content) == send_request(api, kind, row, MISSING_TARGET)
            assert not is_denied and not is_hidden, (kind, content)
            if not row.request.startswith("GET"):
                tenant_targets.replace_if_used()
        else:
            assert bool(is_denied or NOT_FOUND_PATTERN.search(content)) == (kind not in row.permitted), (kind, content)
            assert kind in readers or not re.search(rf"{PAYLOAD}|\{{(execution|conversation|call)\}}", content), kind


@pytest.mark.parametrize("row", list(filter(has_target, ROWS)), ids=format_row_id)
def test_a_tenant_cannot_access_an_execution_without_a_tenant(api, targets_without_tenant, row):
    check_denied(api, ("tenant-requester", "root-of-other-tenant"), row, targets_without_tenant, readers=())
