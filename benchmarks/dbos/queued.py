"""The DBOS workflow whose steps run on the queue worker."""

from collections.abc import Callable

from dbos import DBOS

from benchmarks.dbos.runtime import launch_dbos, serve_on_threads
from benchmarks.dbos.worker import POLL_SECONDS, QUEUE, charge, review
from benchmarks.standard import STEP_COUNT, Order, Receipt

THREAD_COUNT = 256
"""Each flow blocks one thread while it waits for the worker."""


def run_on_worker[Result](step: Callable[[Order], Result], order: Order) -> Result:
    handle = DBOS.enqueue_workflow(QUEUE, step, order)
    result: Result = handle.get_result(polling_interval_sec=POLL_SECONDS)
    return result


@DBOS.workflow()
def flow(order: Order) -> Receipt:
    for _ in range(STEP_COUNT):
        order = run_on_worker(review, order)
    receipt: Receipt = run_on_worker(charge, order)
    return receipt


if __name__ == "__main__":
    launch_dbos("queued", [])
    serve_on_threads(flow, THREAD_COUNT)
