"""Measures the console's time from navigation to rendered page, in seconds, in Chromium."""

import time
from collections.abc import Iterator
from statistics import median

import uvloop
from playwright.sync_api import Page, sync_playwright

from benchmarks.load import measure_load
from benchmarks.scale.deployment import Deployment, start_deployment
from tests.support.programs import provision_chromium

REPETITIONS = 5
QUESTION_COUNT = 25
STEP_COUNT = 500


def time_navigation(page: Page, path: str, selector: str) -> float:
    page.evaluate("location.hash = '#/nowhere'")
    page.locator(selector).first.wait_for(state="detached")
    started_at = time.perf_counter()
    page.evaluate("path => location.hash = path", path)
    page.wait_for_function("selector => document.querySelector(selector)", arg=selector)
    return time.perf_counter() - started_at


def _create_backlog(deployment: Deployment, execution_count: int) -> None:
    """Make the oldest copies wait for a retry of `charge`, which is due only after the benchmark."""
    id_bound = f"{execution_count:028x}"
    deployment.database.execute(
        "update recibo.calls set state = 'pending', due_at = now() + interval '1 day' "
        "where name = 'charge' and id < %s",
        [id_bound],
    )
    deployment.database.execute(
        "update recibo.executions set status = 'running', ended_at = null where id < %s", [id_bound]
    )


def measure_console(max_size: int) -> Iterator[tuple[int, dict[str, float]]]:
    with start_deployment() as deployment:
        client = deployment.client
        # The load generator sends no Idempotency-Key, which a copy of the execution would duplicate.
        uvloop.run(measure_load(deployment.system, 1, 0.1))
        standard_id = client.executions(status="completed", limit=1).items[0].execution_id
        fan_out_id = client.wait(client.start("fan-out", {"size": max_size // 10}).execution_id).execution_id
        steps_id = client.wait(client.start("steps", {"size": STEP_COUNT}).execution_id).execution_id
        deployment.copy_execution(standard_id, range(max_size))
        for _ in range(QUESTION_COUNT):
            client.start("asking", {"order": "Go on?"})
        client.start("brief", {}, conversation_id="chat", wait=30)
        _create_backlog(deployment, max_size // 10)
        deployment.vacuum_and_checkpoint()
        filters = ["status=completed", "status=waiting", "flow=fan-out", "time=3600", f"search={fan_out_id}"]
        filters += (f"search={standard_id[-8:]}", "waiting_for=charge")
        pages = {"inbox": ("/inbox", ".entry"), "executions": ("/executions", "tbody tr")}
        pages |= {query: (f"/executions?{query}", "tbody tr") for query in filters}
        pages |= {
            "four calls": (f"/executions/{standard_id}", ".call"),
            "fan-out": (f"/executions/{fan_out_id}", ".call"),
            "conversations": ("/conversations", "tbody tr"),
            "conversation": ("/conversations/chat", "tbody tr"),
            "effects": ("/effects", "tbody tr"),
            "pending effects": ("/effects?state=pending", "tbody tr"),
            "schedules": ("/schedules", ".card .empty"),
            "cost": ("/cost", ".card .empty"),
            "audit": ("/audit", ".facts"),
            f"{STEP_COUNT} steps": (f"/executions/{steps_id}", ".step"),
            "start form": ("/start", ".start-form"),
        }
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=provision_chromium()).new_page()
            page.goto(f"{client.url}/#token={deployment.token}")
            page.get_by_role("navigation").wait_for()
            for name, (path, selector) in pages.items():
                yield (
                    max_size,
                    {f"{name}, s": median(time_navigation(page, path, selector) for _ in range(REPETITIONS))},
                )
