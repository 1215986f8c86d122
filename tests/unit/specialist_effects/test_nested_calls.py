"""A specialist's effects and questions. The integration tier runs some of these tests again on PostgreSQL."""

import asyncio
import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from recibo import Effect, NonRetryable, ask, blocking, perform, sleep
from recibo._internal.specialist_calls import mark_tool_call
from recibo.testing import NotDeterministic
from tests.support.chat.flows import Payment, pay, refund, tip, wire
from tests.support.specialist_effects.flows import PAYMENT

OFFICER = {"by": "olga", "roles": ["officer"]}


def start(mesh, specialist, work, flow="once", **options):
    specialist.work = work
    return mesh.start(flow, {"steps": []}, **options)


def get_call(run, name):
    return next(call for call in run.calls if call.name == name)


async def pay_invoice(ctx):
    return await perform(pay, PAYMENT)


async def pay_in_tool(ctx):
    with mark_tool_call("pay_invoice", "call_1") as tool_call:
        return [await perform(pay, PAYMENT), tool_call.reused_effect_names]


async def pay_and_wire(ctx):
    return [await perform(pay, PAYMENT), await perform(wire, PAYMENT)]


async def pay_in_thread(ctx):
    return await asyncio.to_thread(lambda: blocking(perform(pay, PAYMENT)))


async def pay_on_another_loop(ctx):
    return await asyncio.to_thread(lambda: asyncio.run(pay_invoice(ctx)))


async def pay_in_thread_pool(ctx):
    with ThreadPoolExecutor() as executor:
        return await asyncio.wrap_future(executor.submit(lambda: blocking(perform(pay, PAYMENT))))


@pytest.mark.parametrize("work", [pay_invoice, pay_in_thread, pay_on_another_loop, pay_in_thread_pool])
def test_a_specialist_gets_the_result_of_its_effect_in_one_attempt(mesh, specialist, bank, work):
    run = start(mesh, specialist, work)
    assert (run.output["results"], bank.transfers, specialist.run_count) == (["transfer-1"], ["pay A"], 1)


def test_the_timeline_names_the_requesting_delegation_and_tool_call(mesh, specialist):
    run = start(mesh, specialist, pay_in_tool)
    (event,) = (event for event in run.events if event.type == "call.opened" and event.detail["name"] == "pay")
    origin = {"parent_call_id": get_call(run, "clerk").id, "tool_name": "pay_invoice", "tool_call_id": "call_1"}
    assert event.detail == {"kind": "effect", "name": "pay", **origin}


def test_a_retry_gets_the_recorded_result(mesh, specialist, bank):
    async def work(ctx):
        result = await perform(pay, PAYMENT)
        if ctx.attempt == 1:
            raise ConnectionError
        return result

    run = start(mesh, specialist, work)
    assert (run.output["results"], bank.transfers, specialist.run_count) == (["transfer-1"], ["pay A"], 2)


def test_a_three_day_wait_for_approval_spends_no_attempt_and_repeats_no_effect(mesh, specialist, bank):
    run = start(mesh, specialist, pay_and_wire)
    mesh.advance("3d")
    delegation = get_call(run, "clerk")
    assert (run.status, delegation.waits_for, delegation.attempts) == ("waiting", "nested", 0)
    mesh.approve(run, **OFFICER)
    assert (run.output["results"], bank.transfers) == ([["transfer-1", "transfer-2"]], ["pay A", "wire A"])
    assert (get_call(run, "clerk").attempts, specialist.run_count) == (1, 2)


def test_parallel_approvals_are_open_together(mesh, specialist, bank):
    run = start(mesh, specialist, lambda ctx: asyncio.gather(*(perform(wire, Payment(invoice=name)) for name in "AB")))
    questions = sorted(run.questions, key=lambda question: question.payload["invoice"], reverse=True)
    for question in questions:
        mesh.approve(question, **OFFICER)
    assert (run.output["results"], bank.transfers) == ([["transfer-2", "transfer-1"]], ["wire B", "wire A"])


def test_a_specialist_gets_the_input_that_an_approver_edited(mesh, specialist):
    async def work(ctx):
        return int((await perform(wire, PAYMENT, with_input=True)).input.amount)

    run = start(mesh, specialist, work)
    mesh.approve(run, edits={"amount": 7}, **OFFICER)
    assert run.output["results"] == [7]


def test_a_specialist_asks_a_question(mesh, specialist):
    run = start(mesh, specialist, lambda ctx: ask("How many?", int))
    mesh.answer(3, run)
    assert run.output["results"] == [3]


def test_an_effect_in_doubt_suspends_the_specialist_until_it_is_resolved(mesh, specialist, bank):
    mesh.lose_reply(pay)
    run = start(mesh, specialist, pay_invoice)
    assert run.execution.attention.reason == "in_doubt"
    mesh.resolve("applied", run, output="found")
    assert (run.output["results"], bank.transfers) == (["found"], ["pay A"])


def test_a_handler_that_catches_its_suspension_applies_nothing_and_its_output_is_discarded(mesh, specialist, bank):
    async def work(ctx):
        try:
            return await perform(wire, PAYMENT)
        except BaseException:
            with contextlib.suppress(BaseException):
                await perform(pay, PAYMENT)
            return "invented"

    run = start(mesh, specialist, work)
    assert (run.status, bank.transfers) == ("waiting", [])
    mesh.approve(run, **OFFICER)
    assert (run.output["results"], bank.transfers) == (["transfer-1"], ["wire A"])


async def block_event_loop():
    blocking(perform(pay, PAYMENT))


async def pay_in_plain_thread(run_coroutine):
    def call_tool():
        with contextlib.suppress(Exception):
            run_coroutine(perform(pay, PAYMENT))

    (thread := threading.Thread(target=call_tool)).start()
    await asyncio.to_thread(thread.join)


async def omit_await():
    perform(pay, PAYMENT)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: perform(Effect("unlisted", str, str), ""), "may not request the effect 'unlisted'"),
        (lambda: perform(pay, PAYMENT, undo=Effect("unlisted", Payment, str)), "may not request the effect 'unlisted'"),
        (lambda: perform(pay, PAYMENT, key=""), "A business key must be a non-empty string"),
        (lambda: sleep(1), "sleep works only in a node"),
        (block_event_loop, "makes a blocking call on the event loop"),
        (omit_await, "was never awaited"),
        (lambda: pay_in_plain_thread(blocking), "Start a thread with"),
        (lambda: pay_in_plain_thread(asyncio.run), "Start a thread with"),
    ],
)
def test_a_usage_error_fails_the_call_although_the_handler_catches_it(mesh, specialist, bank, misuse, message):
    async def work(ctx):
        with contextlib.suppress(BaseException):
            await misuse()
        return "done"

    run = start(mesh, specialist, work)
    assert (run.status, bank.transfers, specialist.run_count) == ("failed", [], 1)
    assert message in run.error.message


def test_a_changed_input_stops_the_execution_until_the_recorded_input_is_requested(mesh, specialist, bank):
    async def work(ctx):
        await perform(pay, Payment(invoice=str(specialist.run_count)))
        return await perform(wire, PAYMENT)

    run = start(mesh, specialist, work)
    with pytest.raises(NotDeterministic, match="a new request for 'pay' is blocked"):
        mesh.approve(run, **OFFICER)
    assert (run.execution.attention.reason, bank.transfers) == ("diverged", ["pay 1", "wire A"])
    specialist.run_count = 0
    run.retry()
    assert (run.output["results"], bank.transfers) == (["transfer-2"], ["pay 1", "wire A"])


def test_a_handler_that_skips_a_recorded_effect_stops_the_execution_until_it_is_released(mesh, specialist):
    async def work(ctx):
        return await perform(wire, PAYMENT) if specialist.run_count == 1 else "skipped"

    run = start(mesh, specialist, work)
    with pytest.raises(NotDeterministic, match="it returned"):
        mesh.approve(run, **OFFICER)
    assert run.execution.attention.calls == (get_call(run, "wire").id,)
    run.retry(release=True)
    assert run.output["results"] == ["skipped"]


def test_a_changed_question_stops_the_execution(mesh, specialist):
    run = start(mesh, specialist, lambda ctx: ask(f"Run {specialist.run_count}?", int))
    with pytest.raises(NotDeterministic):
        mesh.answer(3, run)
    assert (run.execution.attention.reason, run.questions) == ("diverged", [])


def test_a_duplicate_tool_call_gets_the_earlier_result(mesh, specialist, bank):
    async def work(ctx):
        return [await pay_in_tool(ctx), *await asyncio.gather(pay_in_tool(ctx), pay_in_tool(ctx))]

    run = start(mesh, specialist, work)
    assert run.output["results"] == [[["transfer-1", []], ["transfer-1", ["pay"]], ["transfer-1", ["pay"]]]]
    assert bank.transfers == ["pay A"]


async def pay_twice(ctx):
    return [await pay_invoice(ctx), await pay_invoice(ctx)]


@pytest.mark.parametrize(("flow", "work"), [("once", pay_twice), ("twice", pay_invoice)])
@pytest.mark.parametrize(("choice", "transfer_count"), [("reuse", 1), ("release", 2)])
def test_a_retry_loop_stops_for_an_operator(mesh, specialist, bank, flow, work, choice, transfer_count):
    run = start(mesh, specialist, work, flow)
    assert (run.execution.attention.reason, len(bank.transfers)) == ("repeated", 1)
    run.retry(**{choice: True})
    assert (run.status, len(bank.transfers)) == ("completed", transfer_count)


def test_repeatable_effects_and_those_of_parallel_delegations_are_all_applied(mesh, specialist, bank):
    async def work(ctx):
        return [await perform(effect, PAYMENT) for effect in (pay, tip, tip)]

    assert start(mesh, specialist, work, "parallel").status == "completed"
    assert sorted(bank.transfers) == ["pay A"] * 2 + ["tip A"] * 4


def test_a_business_key_spans_executions(mesh, specialist, bank):
    runs = [start(mesh, specialist, lambda ctx: perform(pay, PAYMENT, key="A")) for _ in range(2)]
    assert ([run.output["results"] for run in runs], bank.transfers) == ([["transfer-1"]] * 2, ["pay A"])


def test_a_nodes_tool_call_reuses_the_effect_of_a_specialist(mesh, specialist, bank):
    run = start(mesh, specialist, pay_invoice, "then-tool")
    assert (run.output["results"], bank.transfers) == (["transfer-1"], ["pay A"])


def create_work_that_fails_once(specialist):
    async def work(ctx):
        result = await perform(pay, PAYMENT)
        if specialist.run_count == 1:
            raise NonRetryable("No answer.")
        return result

    return work


def test_a_failed_delegation_lists_its_applied_effects(mesh, specialist):
    run = start(mesh, specialist, create_work_that_fails_once(specialist), "report")
    assert run.output["results"] == ["CallFailed", ["pay"], "It had already applied: pay. No answer."]


def test_a_delegation_that_follows_a_failed_one_reuses_its_effect(mesh, specialist, bank):
    run = start(mesh, specialist, create_work_that_fails_once(specialist), "retry")
    assert (run.output["results"], bank.transfers) == (["transfer-1"], ["pay A"])


def test_a_turn_that_follows_a_failed_one_reuses_its_effect(mesh, specialist, bank):
    work = create_work_that_fails_once(specialist)
    runs = [start(mesh, specialist, work, conversation_id="chat") for _ in range(2)]
    assert ([run.status for run in runs], bank.transfers) == (["failed", "completed"], ["pay A"])


def test_a_retry_of_the_execution_reopens_only_the_rejected_effect(mesh, specialist, bank):
    run = start(mesh, specialist, pay_and_wire)
    mesh.reject(run, **OFFICER)
    assert (run.status, run.error.category, specialist.run_count) == ("failed", "rejected", 2)
    run.retry()
    mesh.approve(run, **OFFICER)
    assert (run.status, bank.transfers) == ("completed", ["pay A", "wire A"])


def test_the_executions_undo_covers_a_specialists_effect(mesh, specialist, bank):
    run = start(mesh, specialist, lambda ctx: perform(pay, PAYMENT, undo=refund), "then-fail")
    mesh.approve(run, **OFFICER)
    assert (run.execution.undo, bank.transfers) == ("done", ["pay A", "refund A"])


@pytest.mark.parametrize("flow", ["once", "timeout"])
def test_an_approval_is_closed_when_its_delegation_is_cancelled(mesh, specialist, bank, flow):
    run = start(mesh, specialist, lambda ctx: perform(wire, PAYMENT), flow)
    run.cancel() if flow == "once" else mesh.advance("2h")
    assert [get_call(run, name).state for name in ("clerk", "wire")] == ["cancelled", "cancelled"]
    assert (run.questions, bank.transfers) == ([], [])


def test_a_failing_delegation_closes_its_open_approval_first(mesh, specialist):
    async def work(ctx):
        approval = asyncio.ensure_future(perform(wire, PAYMENT))
        await perform(pay, PAYMENT)
        approval.cancel()
        raise NonRetryable("No answer.")

    run = start(mesh, specialist, work, "report")
    assert (run.output["results"][1], get_call(run, "wire").state) == (["pay"], "cancelled")


def test_the_policies_of_the_delegating_node_apply(mesh, specialist, bank):
    forbidden = start(mesh, specialist, pay_invoice, "allow-policy")
    assert "A policy allows only: clerk." in forbidden.output["results"][2]
    run = start(mesh, specialist, pay_invoice, "approval-policy")
    assert ([question.roles for question in run.questions], bank.transfers) == ([("treasurer",)], [])


def test_an_input_above_the_message_limit_is_applied(mesh, specialist, bank):
    start(mesh, specialist, lambda ctx: perform(pay, Payment(invoice="x" * 300_000)))
    assert bank.transfers == ["pay " + "x" * 300_000]


@pytest.mark.parametrize("has_fallback", [True, False])
def test_a_handler_that_stops_waiting_for_an_applied_effect_runs_again(mesh, specialist, bank, has_fallback):
    async def work(ctx):
        payment = asyncio.ensure_future(perform(pay, PAYMENT))
        if ctx.attempt > 1:
            return await payment
        await asyncio.sleep(0)
        payment.cancel()
        return await perform(pay, Payment(invoice="fallback")) if has_fallback else "not paid"

    run = start(mesh, specialist, work)
    assert (run.output["results"], bank.transfers) == (["transfer-1"], ["pay A"])


async def cancel_thread(is_paid):
    """Cancel the wait for a synchronous tool that has paid and is still running."""
    is_released = threading.Event()

    def call_tool():
        blocking(perform(pay, PAYMENT))
        is_paid.set()
        is_released.wait()

    task = asyncio.ensure_future(asyncio.to_thread(call_tool))
    await asyncio.to_thread(is_paid.wait)
    task.cancel()
    is_released.set()


async def time_out_on_future(is_paid):
    def call_tool(is_released):
        blocking(perform(pay, PAYMENT))
        is_paid.set()
        is_released.wait()

    def call_with_timeout():
        with ThreadPoolExecutor() as executor:
            future = executor.submit(call_tool, is_released := threading.Event())
            is_paid.wait()
            with contextlib.suppress(TimeoutError):
                future.result(timeout=0)
            is_released.set()

    await asyncio.to_thread(call_with_timeout)


async def leave_task_running(is_paid):
    await asyncio.wait([asyncio.ensure_future(perform(pay, PAYMENT))], timeout=0)


async def leave_task_running_in_tool(is_paid):
    with mark_tool_call("pay_invoice"):
        await leave_task_running(is_paid)


@pytest.mark.parametrize(
    ("abandon_effect", "has_fallback"),
    [
        *itertools.product([cancel_thread, time_out_on_future, leave_task_running_in_tool], [True, False]),
        (leave_task_running, False),
    ],
)
def test_an_effect_that_outlives_its_caller_blocks_the_fallback_and_the_output(
    mesh, specialist, bank, abandon_effect, has_fallback
):
    async def work(ctx):
        if ctx.attempt > 1:
            return await perform(pay, PAYMENT)
        await abandon_effect(threading.Event())
        return await perform(pay, Payment(invoice="fallback")) if has_fallback else "not paid"

    run = start(mesh, specialist, work)
    assert (run.output["results"], bank.transfers) == (["transfer-1"], ["pay A"])


def test_a_tool_call_that_has_ended_starts_no_effect(mesh, specialist, bank):
    async def work(ctx):
        with mark_tool_call("pay_invoice"):
            payment = asyncio.create_task(pay_invoice(ctx))
        return await payment

    run = start(mesh, specialist, work)
    assert (run.status, bank.transfers) == ("failed", [])
    assert "'pay' was requested after its caller had stopped waiting" in run.error.message


def test_the_jobs_of_executor_map_are_not_abandoned(mesh, specialist, bank):
    def pay_invoices():
        with ThreadPoolExecutor(1) as executor:
            return list(executor.map(lambda name: blocking(perform(pay, Payment(invoice=name))), "AB"))

    run = start(mesh, specialist, lambda ctx: asyncio.to_thread(pay_invoices))
    assert (run.output["results"], specialist.run_count) == ([["transfer-1", "transfer-2"]], 1)
