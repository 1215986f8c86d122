"""A webhook receiver that verifies signatures with the Standard Webhooks reference library."""

import threading
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

WEBHOOK_SECRET = "whsec_c2lnbmluZy1rZXktZm9yLXRoZS10ZXN0cw=="


class WebhookReceiver(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _WebhookHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook?key=private"
        self.events_by_tag = defaultdict(list)
        self.remaining_failures = Counter()
        """Maps a value of the label `hook` to the number of further requests that get `failure_status`."""
        self.failure_status = 500

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()


class _WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        event = Webhook(WEBHOOK_SECRET).verify(self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers))
        tag = event["labels"].get("hook")
        self.server.events_by_tag[tag].append(event)
        self.server.remaining_failures[tag] -= 1
        self.send_response(self.server.failure_status if self.server.remaining_failures[tag] >= 0 else 204)
        self.end_headers()

    def log_message(self, *arguments):
        pass
