"""Two operator actions on related executions, the second of which is sent while the first one's transaction is open."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import pytest

from recibo.errors import ApiError
from recibo_platform.database.row_locks import RowLockIsolator
from recibo_platform.engine.executions import forks, retry_targets
from tests.support.debugging.helpers import (
    find_checkpoint,
    list_paid_amounts,
    start_cancelled_parent,
    start_parent_of_failing_child,
    wait_until_finalized,
)
from tests.support.waiting import wait_until


def run_concurrently(first_action, second_action, pause_point=(forks, "record_action")):
    """Return both actions' futures. The first pauses at `pause_point` until the second ends or waits for a lock."""
    is_paused, may_resume = threading.Event(), threading.Event()
    paused_function, retry_until_unlocked = getattr(*pause_point), RowLockIsolator.retry_until_unlocked

    async def pause_first_call(*arguments, **options):
        if not is_paused.is_set():
            is_paused.set()
            await asyncio.to_thread(may_resume.wait)
        return await paused_function(*arguments, **options)

    async def resume_and_retry(*arguments):
        if is_paused.is_set():
            may_resume.set()
        return await retry_until_unlocked(*arguments)

    with (
        mock.patch.object(*pause_point, pause_first_call),
        mock.patch.object(RowLockIsolator, "retry_until_unlocked", resume_and_retry),
        ThreadPoolExecutor(1) as first_executor,
    ):
        try:
            first = first_executor.submit(first_action)
            wait_until(lambda: is_paused.is_set() or (first.done() and first.result()))
            with ThreadPoolExecutor(1) as second_executor:
                return first, second_executor.submit(second_action)
        finally:
            may_resume.set()


def prepare_fork(mesh, execution_id, node):
    return partial(mesh.client.fork, execution_id, find_checkpoint(mesh, execution_id, node))


def test_a_child_is_not_forked_while_its_parent_is(mesh, tag):
    parent_id, child_id = start_cancelled_parent(mesh, tag)
    parent_fork, child_fork = run_concurrently(
        prepare_fork(mesh, parent_id, "child"), prepare_fork(mesh, child_id, "review")
    )
    with pytest.raises(ApiError, match=f"recibo fork {parent_id}"):
        child_fork.result()
    mesh.wait_for_output(parent_fork.result().execution_id)
    assert list_paid_amounts(mesh, tag) == [5]


def test_a_parents_fork_stops_for_a_concurrent_fork_of_its_child(mesh, tag):
    parent_id, child_id = start_cancelled_parent(mesh, tag)
    child_fork, parent_fork = run_concurrently(
        prepare_fork(mesh, child_id, "review"), prepare_fork(mesh, parent_id, "child")
    )
    mesh.wait_for_output(child_fork.result().execution_id)
    assert mesh.wait_for_status(parent_fork.result().execution_id, "needs_attention").attention.reason == "forked"
    assert list_paid_amounts(mesh, tag) == [5]


def test_the_child_of_a_fork_is_not_forked_while_that_forks_source_is(mesh, tag):
    source_id, _ = start_cancelled_parent(mesh, tag)
    fork_source = prepare_fork(mesh, source_id, "child")
    parent_id, child_id = start_cancelled_parent(mesh, tag, lambda: fork_source().execution_id)
    source_fork, child_fork = run_concurrently(fork_source, prepare_fork(mesh, child_id, "review"))
    with pytest.raises(ApiError, match=f"recibo fork {parent_id}"):
        child_fork.result()
    mesh.wait_for_output(source_fork.result().execution_id)
    assert list_paid_amounts(mesh, tag) == [5]


def test_a_child_is_not_forked_while_its_parent_is_retried(mesh, tag):
    parent_id, child_id = start_parent_of_failing_child(mesh, tag, "reviewed-payment")
    child_fork, retry = run_concurrently(
        prepare_fork(mesh, child_id, "review"), partial(mesh.client.retry, parent_id), (retry_targets, "_can_continue")
    )
    with pytest.raises(ApiError, match=f"recibo retry {parent_id}"):
        child_fork.result()
    retry.result()
    mesh.wait_for_output(parent_id)
    assert list_paid_amounts(mesh, tag) == [5]


def test_the_completed_child_of_a_replaced_child_is_not_forked(mesh, tag):
    """The root's fork runs `child_then_review` and its child again, so the old child must not be forked."""
    root_id, middle_id = start_parent_of_failing_child(mesh, tag, "child-then-review")
    (child,) = mesh.client.executions(parent_id=middle_id).items
    wait_until_finalized(mesh, prepare_fork(mesh, root_id, "child")().execution_id, "completed")
    with pytest.raises(ApiError, match=f"recibo fork {root_id}"):
        prepare_fork(mesh, child.execution_id, "a")()
