"""A fake payments provider with its own database. It doesn't depend on Recibo and needs only Python.

    python3 payments_service.py

POST /holds places a hold, once for each Idempotency-Key. GET /count returns the numbers of holds and requests.
"""

import json
import os
import sqlite3
import sys
from contextlib import closing, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOST = os.environ.get("PAYMENTS_HOST", "127.0.0.1")
PORT = int(os.environ.get("PAYMENTS_PORT", "8471"))
DATABASE_PATH = os.environ.get("PAYMENTS_STORE") or Path(__file__).with_name("payments.sqlite3")

SCHEMA = """
create table if not exists holds (
    number integer primary key,
    idempotency_key text not null unique,
    request text not null,
    requests integer not null default 1
)"""
UPSERT_HOLD = """
insert into holds (idempotency_key, request) values (?, ?)
on conflict (idempotency_key) do update set requests = requests + 1
returning number, request"""
COUNT_HOLDS = "select count(*), coalesce(sum(requests), 0) from holds"


def run_query(sql: str, *values: str) -> list[tuple[object, ...]]:
    with closing(sqlite3.connect(DATABASE_PATH, timeout=10)) as connection, connection:
        return connection.execute(sql, values).fetchall()


class Payments(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        key = self.headers["Idempotency-Key"]
        try:
            order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            hold_fields = {"amount": order["amount"], "currency": order["currency"]}
        except ValueError, KeyError, TypeError:
            return self.send_json(HTTPStatus.BAD_REQUEST, {"error": "Send JSON with an amount and a currency."})
        if self.path != "/holds" or not key:
            return self.send_json(HTTPStatus.BAD_REQUEST, {"error": "POST to /holds, with an Idempotency-Key."})
        request = json.dumps(order, sort_keys=True)
        [(number, first_request)] = run_query(UPSERT_HOLD, key, request)
        if request != first_request:
            return self.send_json(HTTPStatus.CONFLICT, {"error": "This Idempotency-Key was used for another hold."})
        return self.send_json(HTTPStatus.OK, {"hold_id": f"hold-{number}", **hold_fields})

    def do_GET(self) -> None:
        if self.path != "/count":
            return self.send_json(HTTPStatus.NOT_FOUND, {"error": "Try GET /count."})
        [(holds, requests)] = run_query(COUNT_HOLDS)
        return self.send_json(HTTPStatus.OK, {"holds": holds, "requests": requests})

    def send_json(self, status: HTTPStatus, body: dict[str, object]) -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


def main() -> None:
    run_query(SCHEMA)
    try:
        server = ThreadingHTTPServer((HOST, PORT), Payments)
    except OSError as error:
        sys.exit(f"Can't listen on port {PORT}: {error.strerror}. Set PAYMENTS_PORT, here and for `recibo dev`.")
    print(f"The payments service listens on http://{HOST}:{server.server_port}", flush=True)
    with server, suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    main()
