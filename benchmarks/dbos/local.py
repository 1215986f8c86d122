"""The DBOS workflow whose steps run in the workflow's process."""

from dbos import DBOS

from benchmarks import standard
from benchmarks.dbos.runtime import launch_dbos, serve_on_threads
from benchmarks.standard import STEP_COUNT, Order, Receipt

THREAD_COUNT = 8


@DBOS.step()
def review(order: Order) -> Order:
    return standard.review(order)


@DBOS.step()
def charge(order: Order) -> Receipt:
    return standard.charge(order, f"{DBOS.workflow_id}-{DBOS.step_id}")


@DBOS.workflow()
def flow(order: Order) -> Receipt:
    for _ in range(STEP_COUNT):
        order = review(order)
    receipt: Receipt = charge(order)
    return receipt


if __name__ == "__main__":
    launch_dbos("local", [])
    serve_on_threads(flow, THREAD_COUNT)
