"""The subjects on which an orchestrator receives eager starts, replay requests, and workers' credits and results."""

import dataclasses
import functools
from typing import Any

from recibo_contracts import messages
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.run_streams import REPLAY_TOPIC, ReplayRequest
from recibo_orchestrator.scheduling.eager_start import EagerStartReceiver
from recibo_orchestrator.scheduling.runner_pool import RunnerPool
from recibo_platform.messaging.broker import IncomingMessage, Route
from recibo_platform.messaging.message_bus import MessageBus
from recibo_platform.messaging.middleware import DeadLetterMiddleware, InvalidMessageHandler, get_capability


def build_routes(
    bus: MessageBus,
    pool: RunnerPool,
    start_receiver: EagerStartReceiver,
    workspace: Workspace,
    record_dead_letter: InvalidMessageHandler,
) -> list[Route[Any]]:
    async def handle_credits(message: messages.WorkerCredits, incoming: IncomingMessage) -> None:
        if workspace.get_worker(capability := get_capability(incoming)):
            pool.dispatcher.credits.update_offer(capability, message)
            pool.wakeup_batcher.handle_direct_results((capability, message.worker), message.results)

    async def handle_start(message: messages.EagerStart, _: IncomingMessage) -> None:
        start_receiver.start_assigned_executions(message)

    async def handle_replay_request(message: ReplayRequest, _: IncomingMessage) -> None:
        await pool.replay_buffer.resend_messages(message)

    middlewares = [functools.partial(DeadLetterMiddleware, record_dead_letter=record_dead_letter)]
    credits_route = Route(
        subject=bus.subjects.get_ledger_subject("{capability}", "credits"),
        message_type=messages.WorkerCredits,
        handler=handle_credits,
        middlewares=middlewares,
        channel_name="credits",
        description="A worker offers its free slots to every orchestrator.",
        bypasses_faststream=True,
    )
    return [
        credits_route,
        dataclasses.replace(
            credits_route,
            subject=bus.subjects.get_ledger_subject("{capability}", "credits", pool.orchestrator_id),
            channel_name="results",
            description="A worker returns the results of one orchestrator's direct grants, with its free slots.",
        ),
        Route(
            subject=bus.subjects.get_notification_subject(f"start.{pool.orchestrator_id}"),
            message_type=messages.EagerStart,
            handler=handle_start,
            middlewares=middlewares,
            channel_name="start",
            description="The API tells an orchestrator to run the executions that were inserted for it.",
            bypasses_faststream=True,
        ),
        Route(
            subject=bus.subjects.get_notification_subject(REPLAY_TOPIC),
            message_type=ReplayRequest,
            handler=handle_replay_request,
            middlewares=middlewares,
            channel_name="replay",
            description="The API asks every orchestrator to resend the messages that it retains of a run's stream.",
            bypasses_faststream=True,
        ),
    ]
