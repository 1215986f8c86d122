"""The webhook endpoint of a chaos run. It logs every event that arrives, and rejects 2% of them."""

import base64
import hmac
import json
import random
import secrets
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WebhookReceiver(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, log, seed):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self._key = secrets.token_bytes()
        self.secret = f"whsec_{base64.b64encode(self._key).decode()}"
        self._log, self._rng = log, random.Random(f"{seed}/receiver")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def receive_event(self, headers, body):
        content = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        signature = base64.b64encode(hmac.digest(self._key, content, "sha256")).decode()
        event, acknowledged = json.loads(body), self._rng.random() > 0.02
        fields = {name: event[name] for name in ("execution_id", "number", "type", "labels")}
        self._log.write(
            "webhook_event",
            acknowledged=acknowledged,
            signed=headers["webhook-signature"] == f"v1,{signature}",
            **fields,
        )
        return acknowledged


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(length)) == length:  # The sender may have been killed during the request.
            self.send_response(204 if self.server.receive_event(self.headers, body) else 500)
            self.send_header("Content-Length", "0")
            self.end_headers()

    def log_message(self, *arguments):
        pass
