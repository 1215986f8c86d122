"""Helpers for the tests in which one faulty row must not delay other executions."""

import asyncio
import uuid

from recibo_platform.config.settings import Settings
from recibo_platform.database.connection import open_pool
from recibo_platform.database.row_locks import BATCH_LOCK_TIMEOUT
from tests.support.fake_external_service import Gate
from tests.support.waiting import wait_until


def assert_other_work_completes(mesh):
    """Run an execution that needs a delayed start, a timer, commits, a business key, admission and both workers."""
    execution = mesh.client.start("uses-every-path", {"tag": uuid.uuid4().hex}, delay=0.01)
    mesh.wait_for_output(execution.execution_id)


def start_blocked_execution(mesh, flow, tag):
    """Return the id of a new execution whose handler has started, and the gate that blocks that handler."""
    mesh.target.enqueue_responses(tag, gate := Gate())
    execution_id = mesh.start_flow(flow, tag=tag)
    gate.wait_until_reached()
    return execution_id, gate


def wait_for_call_id(mesh, execution_id):
    return wait_until(lambda: mesh.execute_sql("select id from recibo.calls where left(id, 28) = %s", execution_id))[0][
        0
    ]


def wait_for_log_lines(mesh, event, id):
    """Return the log lines that contain both `event` and `id`, once there is one."""
    return wait_until(lambda: [line for line in mesh.read_service_logs().splitlines() if event in line and id in line])


def run_with_database(mesh, function):
    async def run():
        async with open_pool(Settings(postgres_url=mesh.postgres_url), 1, BATCH_LOCK_TIMEOUT) as database:
            return await function(database)

    return asyncio.run(run())
