"""A fake bank and webhook receiver. It doesn't depend on Recibo and needs only Python.

It prints each bank operation and each event, and keeps them in memory. GET / returns all of them.
"""

import base64
import hmac
import json
import os
import sys
import threading
import time
from contextlib import suppress
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

PORT = 8472
SECRET = base64.b64decode(os.environ.get("WEBHOOK_SECRET", "").removeprefix("whsec_"))
MAX_SIGNATURE_AGE_SECONDS = 300

Json = dict[str, Any]

lock = threading.Lock()
movements: dict[str, Json] = {}  # By idempotency key.
reservations: dict[int, Json] = {}
events: dict[str, Json] = {}  # By event id, because an event can be delivered more than once.


def move_money(action: str, order: Json, key: str) -> Json:
    if key not in movements:
        if action == "reserve":
            order["reservation"] = len(movements) + 1
            reservations[order["reservation"]] = order
        elif not (reserved := reservations.get(order["reservation"])):
            raise ValueError("There is no such reservation.")
        elif action == "refund" and Decimal(order["amount"]) > Decimal(reserved["amount"]):
            raise ValueError("The refund is more than was reserved.")
        else:  # A refund also releases the rest of the reservation.
            order = reservations.pop(order["reservation"]) | order
        movements[key] = {"action": action, **order}
        print(f"bank: {action} {order['amount']} for {order['order']}", flush=True)
    return {"reservation": movements[key]["reservation"]}


def receive_event(id: str, timestamp: str, signatures: str, body: bytes) -> Json:
    expected = b"v1," + base64.b64encode(hmac.digest(SECRET, f"{id}.{timestamp}.".encode() + body, "sha256"))
    if (
        not any(hmac.compare_digest(signature.encode(), expected) for signature in signatures.split())
        or abs(time.time() - int(timestamp)) > MAX_SIGNATURE_AGE_SECONDS
    ):
        print("webhook: refused a wrong or old signature", flush=True)
        raise ValueError("The signature is wrong or too old.")
    if id not in events:
        event = events[id] = json.loads(body)
        print(f"webhook: {event['type']} of {event['execution_id']}", flush=True)
    return {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            with lock:
                if self.path == "/webhook":
                    id, timestamp, signature = (
                        self.headers.get(f"webhook-{name}", "") for name in ("id", "timestamp", "signature")
                    )
                    self.send_json(200, receive_event(id, timestamp, signature, body))
                else:
                    self.send_json(200, move_money(self.path[1:], json.loads(body), self.headers["Idempotency-Key"]))
        except (ValueError, KeyError) as error:
            self.send_json(400, {"error": str(error)})

    def do_GET(self) -> None:
        with lock:
            self.send_json(200, {"movements": list(movements.values()), "events": list(events.values())})

    def send_json(self, status: int, body: Json) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


if __name__ == "__main__":
    if not SECRET:
        sys.exit("Set WEBHOOK_SECRET, to the same value as for `recibo dev`.")
    try:
        server = ThreadingHTTPServer(("127.0.0.1", PORT), Handler)
    except OSError as error:
        sys.exit(f"Can't listen on port {PORT}: {error.strerror}. Change it here, in bank.py and in recibo.yaml.")
    print(f"The stand-in listens on http://127.0.0.1:{PORT}", flush=True)
    with server, suppress(KeyboardInterrupt):
        server.serve_forever()
