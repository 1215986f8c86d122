"""The graph flow inside a Restate handler.

The graph has no checkpointer: Restate journals each node's call, and replays the handler after a failure.
"""

from contextvars import ContextVar

import restate

from benchmarks.graph import build_graph
from benchmarks.restate.endpoint import create_app, serve_app
from benchmarks.restate.messages import Request, Response
from benchmarks.restate.steps import charge, review

handler_context: ContextVar[restate.Context] = ContextVar("handler_context")
graph = build_graph(
    lambda order: handler_context.get().service_call(review, order),
    lambda order: handler_context.get().service_call(charge, order),
).compile()
flow = restate.Service("flow")


@flow.handler()
async def run(ctx: restate.Context, request: Request) -> Response:
    with handler_context.set(ctx):
        return Response(output=await graph.ainvoke({"order": request.input["order"]}))


app = create_app(flow)

if __name__ == "__main__":
    serve_app("benchmarks.restate.graph:app")
