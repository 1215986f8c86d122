"""The simulated users and programs of a chaos run. They use only the HTTP API, and log its responses."""

import asyncio
import threading
import time
from contextlib import suppress
from datetime import datetime

from tests.chaos.agent_cases import CHAT_FLOWS, PLANNED_MODEL_ERROR, build_chat_input
from tests.chaos.specialist_checks import SPECIALIST_FLOW

_POLL_INTERVAL_SECONDS = 0.3
_EXTRA_PLAN_INTERVAL_SECONDS = 0.4
_MAX_OPEN_EXTRA_PLANS = 10
"""An extra plan is skipped while this many are open. A backlog disables the direct dispatch that it must exercise."""
_GATEWAY_ERRORS = ("ConnectionError", "TimeoutError", "InternalServerError", "APIError")
_MAX_OPEN_PLANS = 100
"""Each open plan polls. On a slow machine, several hundred starve this process, and their requests time out."""


def _is_gateway_failure(execution):
    """A model in a node has the address of only one gateway, so a fault of that gateway fails the turn."""
    if execution["status"] != "failed" or PLANNED_MODEL_ERROR in execution["error"]["message"]:
        return False
    error = execution["error"]
    return error["category"] == "model_unavailable" or any(name in error["message"] for name in _GATEWAY_ERRORS)


def _summarize_call(call):
    """Return the fields of `call` that the checker reads, with times in Unix seconds."""
    history = [
        {name: attempt[name] for name in ("outcome", "category", "message")}
        | {
            name: attempt[name] and datetime.fromisoformat(attempt[name]).timestamp()
            for name in ("started_at", "ended_at")
        }
        for attempt in call["history"]
    ]
    return {name: call[name] for name in ("id", "kind", "name", "state", "input", "output", "alert")} | {
        "history": history,
        "opened_at": datetime.fromisoformat(call["opened_at"]).timestamp(),
        "settled_at": datetime.fromisoformat(call["settled_at"]).timestamp(),
    }


class Clients:
    def __init__(self, api, external_service, log, are_faults_finished, retention):
        """`are_faults_finished()` returns whether all faults, which include the deploys, have finished."""
        self._api, self._external_service, self._log = api, external_service, log
        self._are_faults_finished, self._retention = are_faults_finished, retention
        self._current_version = None
        self._started_fraction = 0
        self.idle_event = threading.Event()
        """Set once the faults and the plans have ended, so that no backlog disables direct dispatch."""

    def wait_for_progress(self, fraction):
        """Block the calling thread until that fraction of the plans has started."""
        while self._started_fraction < fraction and not self.idle_event.wait(0.1):
            pass

    async def run(self, plans, extra_plans, ramp_seconds, timeout):
        """Start `plans` over `ramp_seconds`, and `extra_plans` once those and the faults have ended.

        Wait `timeout` seconds for each of the two groups.
        """
        async with self._api:
            started_at, tasks, semaphore = time.monotonic(), [], asyncio.Semaphore(_MAX_OPEN_PLANS)
            watch_task = asyncio.create_task(self._watch_deploys())
            for index, plan in enumerate(plans):
                await asyncio.sleep(started_at + ramp_seconds * index / len(plans) - time.monotonic())
                tasks.append(asyncio.create_task(self._run_plan(plan)))
                if plan.flow != "moving":  # That flow waits for a deploy, which waits for further plans to start.
                    await asyncio.wait_for(semaphore.acquire(), timeout)
                    tasks[-1].add_done_callback(lambda _: semaphore.release())
                self._started_fraction = len(tasks) / len(plans)
            await self._api.post("/schedules/every-second/pause")
            while not self._are_faults_finished():
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            await asyncio.wait(tasks, timeout=timeout)
            self.idle_event.set()
            for plan in extra_plans:
                if sum(not task.done() for task in tasks[len(plans) :]) < _MAX_OPEN_EXTRA_PLANS:
                    tasks.append(asyncio.create_task(self._run_plan(plan)))
                await asyncio.sleep(_EXTRA_PLAN_INTERVAL_SECONDS)
            done, pending = await asyncio.wait(tasks, timeout=timeout)
            for task in (*pending, watch_task):
                task.cancel()
            await asyncio.gather(*pending, watch_task, return_exceptions=True)
            for task in done:
                task.result()
            with suppress(TimeoutError):  # After a timeout, the checker reports the undelivered events.
                await asyncio.wait_for(self._wait_until_idle(), 10 if pending else timeout)
            requested_at, stored = time.time(), await self._api.list_executions("")
            stored_ids = [execution["execution_id"] for execution in stored]
            self._log.write("stored", requested_at=requested_at, retention=self._retention, executions=stored_ids)

    async def _watch_deploys(self):
        while True:
            (flow,) = (flow for flow in (await self._api.get("/flows"))["items"] if flow["name"] == "moving")
            self._current_version = next(entry["version"] for entry in flow["versions"] if entry["current"])
            await asyncio.sleep(0.5)

    async def _wait_until_idle(self):
        while not all(execution["ended_at"] for execution in await self._api.list_executions("flow=scheduled")):
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        while any(sink["waiting"] for sink in (await self._api.get("/sinks"))["items"]):
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    async def _run_plan(self, plan):
        self._log.write("planned", flow=plan.flow, **plan.input, **plan.start)
        body = {"input": plan.input, **plan.start}
        if plan.flow in CHAT_FLOWS:
            body |= {"input": build_chat_input(plan.tag, plan.flow), "conversation_id": plan.tag}
        if plan.flow == "failed-turn":
            await self._run_failing_turn(plan, body)
        started = await self._api.post(f"/flows/{plan.flow}/executions", body, plan.tag, ignored_statuses=())
        execution_id = started["execution_id"]
        self._log.write("accepted", tag=plan.tag, execution=execution_id)
        if plan.cancel_after is not None:
            await asyncio.sleep(plan.cancel_after)
            await self._cancel_execution(plan, execution_id, "planned")
        elif plan.flow == "batch":
            await self._wait_until_enqueued(plan, execution_id)
        elif plan.flow in ("waiting", "nondeterministic", "moving", "timeout"):
            await self._send_signals(plan, execution_id)
        end = await self._drive_to_end(plan, execution_id)
        children = [
            await self._drive_to_end(plan, child["execution_id"])
            for child in await self._list_children(plan, execution_id)
        ]
        should_fork = plan.fork_before and end["status"] == "completed"
        fork = await self._fork_execution(plan, execution_id) if should_fork else None
        self._log.write("ended", tag=plan.tag, children=children, fork=fork, **end)
        if plan.erase:
            self._log.write("erasing", tag=plan.tag)
            while not await self._erase_executions(plan):
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            self._log.write("erased", tag=plan.tag)

    async def _run_failing_turn(self, plan, body):
        """Run a turn in which the model fails after the payment."""
        body = body | {"input": build_chat_input(plan.tag, "fail")}
        started = await self._api.post(f"/flows/{plan.flow}/executions", body, f"{plan.tag}-first", ignored_statuses=())
        self._log.write("failed_turn", tag=plan.tag, **await self._drive_to_end(plan, started["execution_id"]))

    async def _drive_to_end(self, plan, execution_id):
        """Answer, retry and resolve until the execution has ended and its calls have settled. Return its outcome."""
        while True:
            execution = await self._api.get(f"/executions/{execution_id}", wait=2)
            needs_retry = plan.input.get("ending") == "retry" and plan.tag not in self._external_service.fixed_tags
            if needs_retry and execution["status"] == "failed":  # Retry at once, while the other child may still run.
                self._external_service.fixed_tags.add(plan.tag)
                self._log.write("retrying", tag=plan.tag)
                await self._api.post(f"/executions/{execution_id}/retry")
            elif plan.flow in CHAT_FLOWS and _is_gateway_failure(execution):
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)
                await self._api.post(f"/executions/{execution_id}/retry")
            elif execution["ended_at"]:
                calls = (await self._api.get(f"/executions/{execution_id}/calls"))["items"]
                if all(call["settled_at"] for call in calls) and execution["undo"] != "running":
                    break
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            elif execution["status"] == "waiting" and plan.flow in ("approval", "quorum", "timeout", SPECIALIST_FLOW):
                for question in (await self._api.get(f"/questions?execution_id={execution_id}"))["items"]:
                    await (self._vote_with_edit if plan.flow == "quorum" else self._decide_approval)(plan, question)
            for related in (execution, *await self._list_children(plan, execution_id)):
                if related["attention"]:
                    await self._handle_attention(plan, related["execution_id"], related["attention"])
        outcome = {name: execution[name] for name in ("status", "output", "error", "version")}
        return {"execution": execution_id, "calls": [_summarize_call(call) for call in calls], **outcome}

    async def _list_children(self, plan, execution_id):
        return await self._api.list_executions(f"parent_id={execution_id}") if plan.flow == "parent" else []

    async def _cancel_execution(self, plan, execution_id, reason):
        self._log.write("cancelling", tag=plan.tag, execution=execution_id, reason=reason)
        await self._api.post(f"/executions/{execution_id}/cancel")

    async def _wait_until_enqueued(self, plan, execution_id):
        while len((await self._api.get(f"/executions/{execution_id}/calls"))["items"]) < plan.input["width"]:
            await asyncio.sleep(0.1)
        self._log.write("enqueued", tag=plan.tag)

    async def _send_signals(self, plan, execution_id):
        if plan.erase:
            await self._erase_executions(plan)  # The execution cannot end before the signal, so it must be retained.
        await asyncio.sleep(plan.response_delay)
        if plan.flow == "moving":
            await self._move_execution(plan, execution_id)
        path = "/signals/go" if plan.by_label else f"/executions/{execution_id}/signals/go"
        # The flow "timeout" may end before its second signal, which then gets 404 by label and 409 by id.
        ignored_statuses = (404 if plan.by_label else 409,) if plan.flow == "timeout" else ()
        selector = {"labels": {"order": plan.tag}} if plan.by_label else {}
        # If a wait that has timed out took the first signal, the flow "timeout" pays with the second.
        for number in (7, 7, 8) if plan.flow in ("waiting", "timeout") else (7,):
            await self._api.post(
                path, {"payload": number, **selector}, f"signal-{number}", ignored_statuses=ignored_statuses
            )

    async def _move_execution(self, plan, execution_id):
        """Move the execution to the next version of its flow, if one is deployed before the faults finish."""
        while not (old_version := (await self._api.get(f"/executions/{execution_id}"))["version"]):
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        while True:
            is_last_attempt = self._are_faults_finished()
            if is_last_attempt or self._current_version != old_version:
                new_version = (await self._api.post(f"/executions/{execution_id}/move", ignored_statuses=()))["version"]
                if new_version != old_version:
                    self._log.write("moved", tag=plan.tag, old_version=old_version, new_version=new_version)
                if new_version != old_version or is_last_attempt:
                    return
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    async def _fork_execution(self, plan, execution_id):
        checkpoints = (await self._api.get(f"/executions/{execution_id}/checkpoints"))["items"]
        (body,) = ({"checkpoint_id": item["id"]} for item in checkpoints if item["next"] == [plan.fork_before])
        while not (fork := await self._api.post(f"/executions/{execution_id}/fork", body, "once")):
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        return await self._drive_to_end(plan, fork["execution_id"]) | {"before": plan.fork_before}

    async def _erase_executions(self, plan):
        response = await self._api.post("/bulk/erase", {"labels": {"order": plan.tag}}, ignored_statuses=())
        return not any(item["refused"] for item in response["items"])

    async def _decide_approval(self, plan, question):
        await asyncio.sleep(plan.response_delay)
        self._log.write("deciding", approved=plan.approve, **question["payload"])
        await self._answer_question(question, "ana", {"approved": plan.approve})

    async def _vote_with_edit(self, plan, question):
        """Approve as Ana and edit as Bo. Her stale vote, his second and the requester's must not count."""
        original, edited = question["payload"], question["payload"] | {"value": f"edited for {plan.tag}"}
        self._log.write("voting", principal="ana", **original)
        await self._answer_question(question, "ana", {"approved": True})
        self._log.write("voting", principal="bo", **edited)
        await self._answer_question(question, "bo", {"approved": True, "edits": {"value": edited["value"]}})
        for principal, revision in (("ana", 0), ("bo", 1), ("root", 1)):
            await self._answer_question(
                question, principal, {"approved": True, "revision": revision}, ignored_statuses=(403, 409)
            )
        await asyncio.sleep(plan.response_delay)
        self._log.write("deciding", approved=plan.approve, **edited)
        if plan.approve:
            self._log.write("voting", principal="ana", **edited)
        await self._answer_question(question, "ana", {"approved": plan.approve, "revision": 1})

    async def _answer_question(self, question, principal, answer, ignored_statuses=(409,)):
        await self._api.post(
            f"/questions/{question['id']}/answer",
            {"answer": answer},
            principal=principal,
            ignored_statuses=ignored_statuses,
        )

    async def _handle_attention(self, plan, execution_id, attention):
        self._log.write("attention", tag=plan.tag, reason=attention["reason"], message=attention["message"])
        if attention["reason"] in ("diverged", "forked"):
            await self._cancel_execution(plan, execution_id, attention["reason"])
        elif attention["reason"] == "repeated":
            await self._api.post(f"/executions/{execution_id}/retry", {"reuse": True})
        elif attention["reason"] == "withdrawn":
            await self._api.post(f"/executions/{execution_id}/retry")
        elif attention["reason"] == "in_doubt":
            call = await self._api.get(f"/calls/{attention['calls'][0]}")
            if call["state"] == "in_doubt" and call["name"] != "pay-lookup":
                result = self._external_service.find_or_fence_effect(call)
                resolution = {"outcome": "applied", "output": result} if result else {"outcome": "not_applied"}
                await self._api.post(f"/calls/{call['id']}/resolve", resolution | {"attempts": call["attempts"]})
