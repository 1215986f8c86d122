import restate

from benchmarks.restate.endpoint import create_app, serve_app
from benchmarks.restate.messages import Request, Response
from benchmarks.restate.steps import charge, review
from benchmarks.standard import STEP_COUNT

flow = restate.Service("flow")


@flow.handler()
async def run(ctx: restate.Context, request: Request) -> Response:
    order = request.input["order"]
    for _ in range(STEP_COUNT):
        order = await ctx.service_call(review, order)
    return Response(output={"receipt": await ctx.service_call(charge, order)})


app = create_app(flow)

if __name__ == "__main__":
    serve_app("benchmarks.restate.flow:app")
