"""A budget excludes only the tools that the provider runs."""

import pytest

from recibo_gateway.providers.model_request import ModelRequest


@pytest.mark.parametrize(
    ("tool", "is_hosted"),
    [
        ({"type": "shell", "environment": {"type": "local"}}, False),
        ({"type": "shell", "environment": {"type": "container_auto"}}, True),
        ({"type": "tool_search", "execution": "client"}, False),
        ({"type": "tool_search"}, True),
        ({"type": "mcp"}, True),
    ],
)
def test_a_tool_is_hosted_unless_the_client_runs_it(tool, is_hosted):
    assert ModelRequest("responses", {"tools": [tool]}, 0).has_hosted_tools is is_hosted
