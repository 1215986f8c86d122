"""A load generator that runs in a pod, to go through the API's Service: `python -c "$(cat load.py)" CLIENTS`.

Each client starts the review of a high-risk merchant, approves the hold and waits for the execution to finish. The
clients repeat this until standard input closes, and print one JSON line for each execution.
"""

import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from recibo import ApiError, Client

MAX_REVIEWS = 2000
MAX_DURATION_SECONDS = 900
HIGH_RISK_INPUT = json.loads(Path("risky.json").read_text())
DEADLINE = time.monotonic() + MAX_DURATION_SECONDS
stop_requested = threading.Event()


def run_review(client: Client) -> None:
    execution = client.start("merchant-review", HIGH_RISK_INPUT)
    while execution.status not in ("completed", "failed", "cancelled", "needs_attention"):
        if time.monotonic() > DEADLINE:
            break
        for question in client.questions(execution_id=execution.execution_id).items:
            # The client doesn't retry an approval that the API may have received. If the approval was lost, the
            # question is still open in the next iteration.
            with suppress(ApiError):
                client.approve(question.id, on_behalf_of="ana")
        execution = client.execution(execution.execution_id, wait=1)
    # A single write keeps the lines of concurrent clients from interleaving.
    os.write(1, json.dumps({"status": execution.status, "output": execution.output}).encode() + b"\n")


def run_reviews(review_count: int) -> None:
    with Client(retry_for=MAX_DURATION_SECONDS) as client:
        for _ in range(review_count):
            if stop_requested.is_set() or time.monotonic() > DEADLINE:
                return
            run_review(client)


if __name__ == "__main__":
    client_count = int(sys.argv[1])
    with ThreadPoolExecutor(client_count) as pool:
        results = pool.map(run_reviews, [MAX_REVIEWS // client_count] * client_count)
        sys.stdin.read()
        stop_requested.set()
        list(results)
