"""A fake external service on loopback, which counts handler requests and applied effects independently of Recibo."""

import itertools
import json
import threading
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass
class RecordedRequest:
    target: FakeExternalService
    serial: int
    name: str
    action: str
    tag: str
    value: Any
    pid: int
    key: str | None = None
    attempt: int | None = None
    call: str | None = None
    execution: str | None = None
    conversation: str | None = None

    def execute_action(self):
        """Execute `action` and return its result. Only `apply_once` deduplicates by the idempotency key."""
        target, result = self.target, {"tag": self.tag, "value": self.value, "serial": self.serial}
        with target.lock:
            if self.action == "lookup":
                return target.results.get(self.key)
            if self.action == "apply_once" and self.key in target.results:
                return target.results[self.key]
            if self.action in ("apply", "apply_once"):
                target.results[self.key] = result
                target.applied[self.tag].append(self)
        return result


# A step maps one `RecordedRequest` to a response. `kit.call_external_service` acts on its "do" field.


def respond_with_success(request):
    return {"do": "return", "result": request.execute_action()}


def build_scripted_response(do, *, execute_first=False, **details):
    """Return a step that tells the handler to perform the action `do`, such as "die", "fail" or "return".

    With `execute_first`, the request is executed before the response. `details` are further fields of the response,
    such as `message="500"` or `result=7`.
    """
    defaults = {"message": "scripted", "retry": True}
    return lambda request: {
        "do": do,
        "result": request.execute_action() if execute_first else None,
        **defaults,
        **details,
    }


class Gate:
    """A step that blocks its request until the test calls `open`, and then responds with the step `then`."""

    def __init__(self, then=respond_with_success, *, execute_first=False):
        self.blocked_request = None
        self._then, self._execute_first = then, execute_first
        self._reached_event, self._opened_event = threading.Event(), threading.Event()

    def __call__(self, request):
        early_response = respond_with_success(request) if self._execute_first else None
        self.blocked_request = request
        self._reached_event.set()
        self._opened_event.wait(170)
        return early_response or self._then(request)

    def wait_until_reached(self):
        assert self._reached_event.wait(60), "No request reached the gate within 60 s."
        return self.blocked_request

    def open(self):
        self._opened_event.set()


class FakeExternalService(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.RLock()
        self.results = {}
        self.applied = defaultdict(list)
        """The requests that applied an effect, by tag."""
        self._requests_by_tag = defaultdict(list)
        self._scripts = defaultdict(deque)
        self._serials = itertools.count(1)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def enqueue_responses(self, tag, *steps, lookup=False):
        """Handle each of the next requests for `tag` with one of `steps`. Later requests succeed."""
        self._scripts[tag, lookup].extend(steps)

    def list_handler_requests(self, tag):
        return [request for request in self._requests_by_tag[tag] if request.action != "lookup"]

    def list_lookup_requests(self, tag):
        return [request for request in self._requests_by_tag[tag] if request.action == "lookup"]

    def respond_to_request(self, fields):
        with self.lock:
            request = RecordedRequest(self, next(self._serials), **fields)
            self._requests_by_tag[request.tag].append(request)
            script = self._scripts[request.tag, request.action == "lookup"]
            step = script.popleft() if script else respond_with_success
        return step(request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        body = json.dumps(
            self.server.respond_to_request(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        )
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass
