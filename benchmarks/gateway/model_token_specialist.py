"""A specialist that writes its `ctx.model` to a file for the benchmark.

The handler never returns, so that the attempt keeps running while the benchmark uses its model token.
"""

import asyncio
import json
from dataclasses import asdict
from pathlib import Path
from typing import TypedDict

from langgraph.graph import START, StateGraph

from recibo import Capability, Context, delegate, specialist

export_model = Capability("export-model", str, str, timeout="1h", attempts=1)


class State(TypedDict):
    file: str


@specialist(export_model)
async def export_model_config(file: str, ctx: Context) -> str:
    temporary_path = Path(f"{file}.tmp")
    temporary_path.write_text(json.dumps(asdict(ctx.model)))
    temporary_path.rename(file)
    return await asyncio.Future[str]()


async def request_model_config(state: State) -> State:
    return {"file": await delegate(export_model, state["file"])}


graph = StateGraph(State).add_node(request_model_config).add_edge(START, "request_model_config")
