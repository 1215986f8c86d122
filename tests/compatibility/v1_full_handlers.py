"""The handlers that `v1_full_flows.py` needs in addition to `kit`'s. The target counts every success as applied."""

from flows import analyst, critic, refund
from kit import Job, call_external_service, work

from recibo import effect, specialist
from recibo_contracts.calls.models import RemoteTask


@effect(refund)
async def handle_refund(request, ctx):
    return await call_external_service("refund", "apply", request, ctx)


@specialist(work)
async def handle_work(job, ctx):
    if job.tag == "running-delegation/call":
        ctx.relay.keep(RemoteTask(number=2, id="remote-task"), "The remote task started.")
    return await call_external_service("work", "apply", job, ctx)


async def answer_turn(turn, ctx):
    tag = f"{turn.material}/{turn.task}/{turn.participant}/{turn.round}"
    await call_external_service(turn.participant, "apply", Job(tag=tag), ctx)
    is_last_round = turn.round == 2
    return {
        "contribute": {"title": turn.participant, "content": f"Round {turn.round}"},
        "review": {"concerns": [f"Concern {turn.round}"]},
        "consolidate": {"is_sufficient": is_last_round, "decision": f"Decision {turn.round}"},
        "write": {"summary": "Summary", "body": "Body"},
        "route": {"terminate": True} if is_last_round else {"next_agent": "analyst"},
        "reply": "Reply",
        "draft": f"Draft {turn.round}",
        "critique": {"accepted": is_last_round, "feedback": "Feedback"},
        "vote": {"choice": "yes"},
    }[turn.task]


handle_analyst = specialist(analyst)(answer_turn)
handle_critic = specialist(critic)(answer_turn)


class EchoDriver:
    async def reply(self, turn):
        return f"Echo: {turn.input}"


driver = EchoDriver()
