"""An OTLP/HTTP collector that counts spans and discards them."""

import os

from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST


def main() -> None:
    span_count = 0

    async def receive_spans(request: web.Request) -> web.Response:
        nonlocal span_count
        batch = ExportTraceServiceRequest.FromString(await request.read())
        span_count += sum(len(scope.spans) for resource in batch.resource_spans for scope in resource.scope_spans)
        return web.Response(content_type="application/x-protobuf")

    async def get_span_count(request: web.Request) -> web.Response:
        return web.json_response(span_count)

    app = web.Application(client_max_size=2**26)
    app.add_routes(
        [web.post("/v1/traces", receive_spans), web.get("/spans", get_span_count), web.get("/readyz", get_span_count)]
    )
    web.run_app(app, host=LOOPBACK_HOST, port=int(os.environ["PORT"]), access_log=None)


if __name__ == "__main__":
    main()
