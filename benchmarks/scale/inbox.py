"""Measures the inbox's routes and pages, in seconds. One in ten executions has an open approval."""

import time
from collections.abc import Callable, Iterator
from statistics import median

import uvloop
from playwright.sync_api import sync_playwright

from benchmarks.encryption import build_encryption_env
from benchmarks.load import measure_load
from benchmarks.scale.console import REPETITIONS, time_navigation
from benchmarks.scale.deployment import Deployment, start_deployment
from tests.support.programs import provision_chromium


def _time_request(send_request: Callable[[], object]) -> float:
    started_at = time.perf_counter()
    send_request()
    return time.perf_counter() - started_at


def _insert_executions(deployment: Deployment, count: int) -> str:
    """Return the id of an open approval."""
    client, approval_count = deployment.client, count // 10
    uvloop.run(measure_load(deployment.system, 1, 0.1))
    deployment.copy_execution(
        client.executions(status="completed", limit=1).items[0].execution_id, range(approval_count, count)
    )
    execution_id = client.start("refunding", {"order": {"id": "A-17", "note": "x" * 200}}).execution_id
    deployment.wait_until(f"select owner is null and not runnable from recibo.executions where id = '{execution_id}'")
    # The copies must not repeat the key of the unique index on requests.
    deployment.database.execute("update recibo.executions set request_key = null where id = %s", [execution_id])
    deployment.copy_execution(execution_id, range(approval_count))
    deployment.database.execute(
        "insert into recibo.decisions (principal, tenant, call_id, approved) "
        "select requested_by, '', c.id, true from recibo.calls c, recibo.executions e "
        "where c.wait_reason = 'approval' and e.id = %s",
        [execution_id],
    )
    deployment.vacuum_and_checkpoint()
    return client.questions(execution_id=execution_id).items[0].id


def measure_inbox(max_size: int, is_encrypted: bool = False) -> Iterator[tuple[int, dict[str, float]]]:
    with start_deployment(env=build_encryption_env(is_encrypted)) as deployment:
        client, question_id = deployment.client, _insert_executions(deployment, max_size)
        yield max_size, {"a replica's first list, s": _time_request(client.get_inbox)}
        requests: dict[str, Callable[[], object]] = {
            "list": client.get_inbox,
            "filter and sort": lambda: client.get_inbox(flow="refunding", sort="expiry"),
            "waiting for others": lambda: client.get_inbox(waiting_for="others"),
            "search that matches all": lambda: client.get_inbox(search="A-17"),
            "search that matches none": lambda: client.get_inbox(search="B-18"),
            "attention": client.list_attention_items,
            "decisions": client.list_decisions,
            "outcome": lambda: client.get_outcome(question_id),
        }
        for name, send_request in requests.items():
            yield max_size, {f"{name}, s": median(_time_request(send_request) for _ in range(REPETITIONS))}
        pages = {"inbox page": ("/inbox", ".entry"), "approval page": (f"/inbox/{question_id}", "article .value")}
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=provision_chromium()).new_page()
            page.goto(f"{client.url}/#token={deployment.token}")
            for name, (path, selector) in pages.items():
                yield (
                    max_size,
                    {f"{name}, s": median(time_navigation(page, path, selector) for _ in range(REPETITIONS))},
                )
