"""A collector on loopback that stores the spans that it receives in Zipkin's format."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self


@dataclass(frozen=True)
class ZipkinSpan:
    trace_id: str
    id: str
    parent_id: str | None
    name: str
    service: str
    tags: dict[str, str]
    raw: dict[str, Any]

    @classmethod
    def from_json(cls, raw: dict[str, Any]) -> Self:
        service = raw["localEndpoint"]["serviceName"]
        return cls(raw["traceId"], raw["id"], raw.get("parentId"), raw["name"], service, raw.get("tags", {}), raw)


class SpanCollector:
    def __init__(self) -> None:
        self.spans: list[ZipkinSpan] = []
        spans = self.spans

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                spans.extend(
                    list(map(ZipkinSpan.from_json, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
                )
                self.send_response(202)
                self.end_headers()

            def log_message(self, format: str, *args: Any) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/api/v2/spans"
        """The value for OTEL_EXPORTER_ZIPKIN_ENDPOINT."""

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.05,), name="collector", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def list_trace_spans(self, trace_id: str) -> list[ZipkinSpan]:
        return [span for span in list(self.spans) if span.trace_id == trace_id]

    def list_ancestors(self, span: ZipkinSpan) -> list[ZipkinSpan]:
        """Return the ancestors of `span` that have been received so far, starting with its parent."""
        parent = next((other for other in self.list_trace_spans(span.trace_id) if other.id == span.parent_id), None)
        return [parent, *self.list_ancestors(parent)] if parent else []
