"""Selects the driver of a declared agent, and implements the default driver."""

from pathlib import Path

from recibo.adapters._output_parser import build_response_format, is_rejection, request_chat_completion
from recibo.agents import AgentDriver, AgentTurn, Message
from recibo.agents._contracts import ObjectLoader
from recibo_contracts.config.agents import AgentEntry
from recibo_contracts.config.base import ConfigPath
from recibo_contracts.errors import Unavailable
from recibo_worker.handlers.cli_agent import CliDriver
from recibo_worker.handlers.config_loading import load_object

# The import is lazy, so that other agents do not load the A2A SDK.
lazy from recibo_worker.handlers.remote.a2a_agent import A2aAgent


class GatewayDriver:
    """Sends each turn to a model through the gateway, using the provider's native tool calling."""

    async def reply(self, turn: AgentTurn) -> Message:
        tool_fields = {"tools": list(turn.tools)} if turn.tools else {}
        request = {"messages": list(turn.messages), **tool_fields}
        # Some models skip tool calls if the request also has a `response_format`.
        if turn.schema and not tool_fields:
            try:
                return await request_chat_completion(turn.ctx.model, None, request | build_response_format(turn.schema))
            except Unavailable as error:
                # An engine may reject the schema. The request is then repeated without `response_format`.
                if not is_rejection(error):
                    raise
        return await request_chat_completion(turn.ctx.model, None, request)


def create_driver(
    agent: AgentEntry,
    config_path: ConfigPath,
    import_object: ObjectLoader,
    workspace_directory: Path,
    has_explicit_engines: bool,
) -> AgentDriver:
    """Return the driver that `agent` declares. With `has_explicit_engines`, a CLI agent gets gateway access."""
    if agent.cli:
        return CliDriver(agent.cli, workspace_directory, has_explicit_engines)
    if agent.is_a2a:
        return A2aAgent(config_path[1], agent)
    if agent.driver:
        driver: AgentDriver = load_object(import_object, agent.driver, (*config_path, "driver"), ["reply"])
        return driver
    return GatewayDriver()
