"""A flow that sends a document through one call, whose output has the same size."""

from typing import Any, TypedDict, cast

from langgraph.graph import START, StateGraph

from recibo import Capability, Context, delegate, specialist

Document = str | list[dict[str, Any]]
convert: Capability[Document, Document] = Capability("convert", cast(Any, Document), cast(Any, Document))


class State(TypedDict, total=False):
    document: Document


@specialist(convert)
async def convert_document(document: Document, ctx: Context) -> Document:
    return document.upper() if isinstance(document, str) else [dict(item) for item in document]


async def request_conversion(state: State) -> State:
    return {"document": await delegate(convert, state["document"])}


graph = StateGraph(State).add_node(request_conversion).add_edge(START, "request_conversion")
