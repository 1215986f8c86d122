"""The payments' target. It has no idempotency key, counts every payment, and holds each order at its crash point."""

import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.crashes.steps import CRASH_POINTS
from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST

PAYMENT_ACTION = "in_request"


class Bank(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, orders_per_point: int) -> None:
        super().__init__((LOOPBACK_HOST, 0), _RequestHandler)
        self.url = f"http://{LOOPBACK_HOST}:{self.server_port}"
        self.crash_points_by_order = {
            f"{point}-{index}": point for point in CRASH_POINTS for index in range(orders_per_point)
        }
        self.crashed = threading.Event()
        self._request_counts = Counter[tuple[str, str]]()
        self._lock = threading.Lock()

    def count_requests(self, action: str, order: str) -> int:
        return self._request_counts[action, order]

    def are_all_orders_held(self) -> bool:
        return all(self.count_requests(point, order) for order, point in self.crash_points_by_order.items())

    def handle_action(self, action: str, order: str) -> str:
        with self._lock:
            self._request_counts[action, order] += 1
        if action == "take_orders":
            return "" if self.crashed.is_set() else " ".join(self.crash_points_by_order)
        if self.crash_points_by_order[order] == action:
            self.crashed.wait()
        return order


class _RequestHandler(BaseHTTPRequestHandler):
    server: Bank

    def do_POST(self) -> None:
        _, action, order = self.path.split("/")
        body = self.server.handle_action(action, order).encode()
        with suppress(ConnectionError):  # The client of a held request has been killed.
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(body)
