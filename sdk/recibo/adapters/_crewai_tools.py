"""A contract's tool as a CrewAI tool."""

import copy
from typing import Any

from crewai.tools import BaseTool
from crewai.tools.base_tool import _never_cache_function
from crewai.tools.tool_failure import ToolFailure
from pydantic import BaseModel

from recibo._internal.sync_bridge import blocking
from recibo.agents._contract_tools import ContractTool


def create_crewai_tool(tool: ContractTool) -> BaseTool:
    """Wrap `tool` in a CrewAI tool whose results are never cached, because a repeatable effect must run each time."""

    # CrewAI takes a model class, and passes the arguments through unchanged if that class has no fields.
    class Arguments(BaseModel, extra="allow"):
        @classmethod
        def model_json_schema(cls, *_: Any, **__: Any) -> dict[str, Any]:
            return copy.deepcopy(tool.schema)

    class CrewTool(BaseTool):
        def _run(self, /, **arguments: Any) -> Any:
            return blocking(self._arun(**arguments))

        async def _arun(self, /, **arguments: Any) -> Any:
            result = await tool.invoke(arguments)
            return ToolFailure(message=result.text) if result.is_error else result.text

    return CrewTool(
        name=tool.name, description=tool.description, args_schema=Arguments, cache_function=_never_cache_function
    )
