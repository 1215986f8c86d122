"""The DBOS queue worker.

The steps are declared as workflows, because DBOS would wrap a queued step in a workflow and write its result twice.
"""

import threading

from dbos import DBOS

from benchmarks import standard
from benchmarks.dbos.runtime import launch_dbos
from benchmarks.garbage_collection import tune_garbage_collector
from benchmarks.standard import Order, Receipt

QUEUE = "steps"
POLL_SECONDS = 0.01


@DBOS.workflow()
def review(order: Order) -> Order:
    return standard.review(order)


@DBOS.workflow()
def charge(order: Order) -> Receipt:
    return standard.charge(order, DBOS.workflow_id)


if __name__ == "__main__":
    launch_dbos("worker", [QUEUE])
    DBOS.register_queue(QUEUE, polling_interval_sec=POLL_SECONDS)
    tune_garbage_collector()
    threading.Event().wait()
