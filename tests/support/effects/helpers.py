"""Shared helpers for the tests of calls: a cluster that serves `flows.py`, and functions that run its flows."""

import contextlib
import shutil
from pathlib import Path

import pytest

from recibo import ApiError
from tests.support.cluster import SHORT_TIMEOUTS_ENV, build_worker_entry
from tests.support.waiting import wait_until

SUPPORT_DIRECTORY = Path(__file__).parent
SYNC_HANDLER_WORKERS = {
    "work-plain": ("specialists", {"handler": "handlers:work_plain", "concurrency": 2}),
    "work-verbose": ("specialists", {"handler": "handlers:work_verbose"}),
    "work-double": ("specialists", {"handler": "handlers:work_double"}),
    "pay-plain": ("effects", {"handler": "handlers:pay_plain"}),
}
OFFICER_APPROVAL = {"roles": ["officer"]}


@contextlib.contextmanager
def run_effects_cluster(new_cluster, *workers, env=SHORT_TIMEOUTS_ENV):
    worker_entries = {name: SYNC_HANDLER_WORKERS.get(name) or build_worker_entry(name) for name in workers}
    with new_cluster(SUPPORT_DIRECTORY / "flows.py", workers=worker_entries, env=env) as cluster:
        shutil.copy(SUPPORT_DIRECTORY / "handlers.py", cluster.workspace_directory)
        cluster.start()
        yield cluster


def build_step(do, tag=None, **options):
    """Describe one call. Its contract has the same retry safety as its worker's, unless `options` override it."""
    worker_options = {"pay-again": {"idempotent": True}, "pay-lookup": {"settles_within": 1}}
    return {"do": do, "tag": tag, **worker_options.get(do, {}), **options}


def start_steps_flow(mesh, *steps, flow="sequential-steps"):
    return mesh.start_flow(flow, steps=steps)


def wait_for_results(mesh, execution_id):
    return mesh.wait_for_output(execution_id)["results"]


def wait_for_failure(mesh, execution_id):
    return mesh.wait_for_status(execution_id, "failed").error


def wait_for_matching_call(mesh, execution_id, **fields):
    """Wait until the execution has a call whose attributes equal `fields`, and return the first such call."""

    def find_matching_call():
        calls = mesh.fetch_calls(execution_id)
        return next(
            (call for call in calls if all(getattr(call, name) == value for name, value in fields.items())), None
        )

    return wait_until(find_matching_call)


def expire_call(mesh, call_id):
    """Expire a granted approval or a signal wait, by moving its deadline into the past."""
    expiry_assignments = (
        "receipt = jsonb_set(receipt::jsonb, '{expires_at}', '1'), due_at = due_at - interval '10 years'"
    )
    mesh.execute_sql(f"update recibo.calls set {expiry_assignments}, version = version + 1 where id = %s", call_id)


def count_requests_and_effects(mesh, tag):
    """Return the fake external service's request count and applied-effect count for `tag`."""
    return len(mesh.target.list_handler_requests(tag)), len(mesh.target.applied[tag])


@contextlib.contextmanager
def expect_api_error(status, message=None):
    with pytest.raises(ApiError, match=message) as raised:
        yield
    assert raised.value.status == status


def get_response_status(request, *arguments):
    try:
        request(*arguments)
    except ApiError as error:
        return error.status
    return 200
