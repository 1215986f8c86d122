"""Declared agents and MCP servers in `recibo.yaml`."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, StringConstraints, model_validator

from recibo_contracts import limits
from recibo_contracts.config.base import (
    ApprovalEntry,
    ConfigEntry,
    ConfigError,
    ConfigPath,
    ImportPath,
    PolicyFields,
    Url,
)
from recibo_contracts.config.remotes import A2aFields, ForwardedVariableName
from recibo_contracts.durations import PositiveSeconds
from recibo_contracts.ids import Label, Name, suggest_name

NonEmptyText = Annotated[str, StringConstraints(min_length=1)]
Command = Annotated[tuple[str, ...], Field(min_length=1)]


class McpServerBinding(ConfigEntry):
    """An MCP server. It has a `command`, for stdio, or a `url`."""

    command: Command | None = None
    env: tuple[ForwardedVariableName, ...] = ()
    """The environment variables that are passed to `command`."""
    url: Url | None = None
    transport: Literal["streamable-http", "sse"] | None = None
    token_env: ForwardedVariableName | None = None
    """The environment variable that contains a bearer token."""
    headers_env: dict[Name, ForwardedVariableName] = {}  # noqa: RUF012
    """Maps each header name to the environment variable that contains its value."""
    tools: Annotated[tuple[Label, ...], Field(min_length=1)]
    """The allowlist of tools. No other tool is offered to a model or run."""
    read_only: tuple[Label, ...] = ()
    """The subset of `tools` that has no side effects. The other tools are effects."""
    approval: ApprovalEntry | None = None
    timeout: PositiveSeconds = 60

    @model_validator(mode="after")
    def _validate_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("an MCP server has exactly one of `command` and `url`")
        if self.command and (self.transport or self.token_env or self.headers_env):
            raise ValueError("`transport`, `token_env` and `headers_env` are for a server with a `url`")
        if self.url and self.env:
            raise ValueError("`env` is for a server with a `command`; use `token_env` or `headers_env`")
        return self

    @property
    def effects(self) -> list[str]:
        return [tool for tool in self.tools if tool not in self.read_only]

    def check_tools_listed(self, tools: tuple[str, ...], config_path: ConfigPath) -> None:
        """Raise `ConfigError` at `config_path` if one of `tools` is not in the server's allowlist."""
        for tool in tools:
            if tool not in self.tools:
                raise ConfigError(
                    config_path, f"'{tool}' is not among the server's `tools`. {suggest_name(tool, self.tools)}"
                )


class ToolEntry(ConfigEntry):
    """A tool of an agent. It has exactly one of `function`, `capability`, `effect` and `mcp`."""

    function: ImportPath | None = None
    capability: Name | None = None
    effect: Name | None = None
    mcp: Name | None = None
    only: Annotated[tuple[Label, ...], Field(min_length=1)] | None = None
    """The subset of the MCP server's `tools` to offer. If unset, all of them are offered."""
    description: NonEmptyText | None = None

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if sum(map(bool, (self.function, self.capability, self.effect, self.mcp))) != 1:
            raise ValueError("a tool has exactly one of `function`, `capability`, `effect` and `mcp`")
        if self.description if self.mcp else self.only:
            raise ValueError("`only` is for an MCP server, and `description` for the other kinds of tool")
        return self


class AgentTool(NamedTuple):
    """One tool of one agent."""

    name: str
    """The tool's name in model requests."""
    kind: Literal["function", "capability", "effect", "mcp"]
    source: str
    """An import path, or the name of a worker or a server."""
    config_path: ConfigPath
    uses_ledger: bool
    description: str | None = None
    mcp_tool_name: str = ""
    """The tool's name on its MCP server."""


class CliEntry(ConfigEntry):
    """A program that reads its prompt on standard input, and writes its answer on standard output."""

    command: Command
    env: tuple[ForwardedVariableName, ...] = ()
    """The environment variables that are passed to `command`."""
    max_output: Annotated[int, Field(ge=1, le=limits.MAX_PAYLOAD_BYTES)] = limits.MIB


class MemoryEntry(ConfigEntry):
    turns: Annotated[int, Field(ge=1, le=limits.MAX_MEMORY_TURNS)] = 10
    """The number of the agent's latest turns in the conversation that the built-in memory adds to its prompt."""
    provider: ImportPath | None = None
    """The import path of a `MemoryProvider` that replaces the built-in one."""


class AgentEntry(A2aFields, PolicyFields):
    """A specialist that is declared without code. Its interceptors and policies apply to its tools' calls."""

    role: NonEmptyText
    goal: NonEmptyText | None = None
    instructions: NonEmptyText | None = None
    input: ImportPath | None = None
    output: ImportPath | None = None
    cli: CliEntry | None = None
    driver: ImportPath | None = None
    """The import path of an `AgentDriver` that replaces the specialist's `engines`."""
    tools: tuple[ToolEntry, ...] = ()
    hooks: tuple[ImportPath, ...] = ()
    memory: MemoryEntry | None = None
    max_turns: Annotated[int, Field(ge=1, le=200)] = 10
    """The maximum number of model requests for one task."""
    timeout: PositiveSeconds = 60
    attempts: Annotated[int, Field(ge=1, le=100)] = 3

    @model_validator(mode="after")
    def _validate_engine(self) -> Self:
        if self.cli and self.driver:
            raise ValueError("an agent has `cli` or `driver`, not both")
        if self.is_a2a and (self.cli or self.driver or self.tools):
            raise ValueError(
                "an `a2a` agent is its own engine, with its own tools: it takes no `cli`, `driver` or `tools`"
            )
        if self.cli and self.tools:
            raise ValueError("a `cli` agent brings its own tools, so it takes no `tools`")
        return self

    def iter_tools(self, specialist: str, servers: Mapping[str, McpServerBinding]) -> Iterator[AgentTool]:
        """Yield the agent's tools, with each `mcp` entry expanded. Raise `ConfigError` for an unknown server or
        tool."""
        for index, entry in enumerate(self.tools):
            config_path = ("specialists", specialist, "agent", "tools", str(index))
            if entry.function:
                tool_name = _sanitize_tool_name(re.split("[:.]", entry.function)[-1])
                yield AgentTool(tool_name, "function", entry.function, config_path, False, entry.description)
            elif worker := entry.capability or entry.effect:
                yield AgentTool(
                    worker, "effect" if entry.effect else "capability", worker, config_path, True, entry.description
                )
            elif entry.mcp:
                if (server := servers.get(entry.mcp)) is None:
                    raise ConfigError(
                        config_path, f"there is no MCP server '{entry.mcp}'. {suggest_name(entry.mcp, servers)}"
                    )
                server.check_tools_listed(entry.only or (), (*config_path, "only"))
                for tool in entry.only or server.tools:
                    tool_name = _sanitize_tool_name(f"{entry.mcp}_{tool}")
                    yield AgentTool(
                        tool_name, "mcp", entry.mcp, config_path, tool not in server.read_only, mcp_tool_name=tool
                    )


def _sanitize_tool_name(name: str) -> str:
    """Model providers accept only these characters in a tool name, and at most 64 of them."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
