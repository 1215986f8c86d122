"""Plans for tests on real processes. Each turn requests TAG/PARTICIPANT/TASK/ROUND from the fake external service."""

from typing import Any, TypedDict

from kit import Job, call_external_service, flow
from langgraph.graph import START, StateGraph

from recibo import (
    AgenticLoopPlan,
    Capability,
    CompositePlan,
    CritiquePlan,
    DeliberationPlan,
    MapReducePlan,
    Participant,
    ResearchOutput,
    SubRun,
    VotePlan,
    WorkflowPlan,
    specialist,
)


class CostedResearch(ResearchOutput):
    euros: int


ana, bo, extend = Participant("ana", contribution=CostedResearch), Participant("bo"), Capability("extend", str, str)


async def handle_turn(turn, ctx):
    await call_external_service(
        turn.participant, "work", Job(tag=f"{turn.material}/{turn.participant}/{turn.task}/{turn.round}"), ctx
    )
    return {
        "contribute": {"title": "T", "content": " ".join(turn.follow_ups), "euros": turn.round},
        "review": {"concerns": [f"{turn.participant} doubts"]},
        "consolidate": {"is_sufficient": turn.round == 2},
        "write": {"summary": "S", "body": turn.material},
        "route": {"next_agent": "bo", "missing_information": str(turn.round), "terminate": turn.round == 3},
        "critique": {"accepted": turn.round == 2},
        "vote": {"choice": "yes"},
    }.get(turn.task, f"text {turn.round}")


ana_handler, bo_handler = specialist(ana)(handle_turn), specialist(bo)(handle_turn)


@specialist(extend)
async def extend_handler(text, ctx):
    await call_external_service("extend", "work", Job(tag=text), ctx)
    return f"{text}+"


@flow
def workflow():
    return WorkflowPlan(steps=[extend, extend, extend])


@flow
def fan_out():
    return WorkflowPlan(steps=[extend, WorkflowPlan(steps=[extend, extend])], fan_out=True)


@flow
def map_reduce():
    return MapReducePlan(mapper=extend, concurrency=2)


@flow
def deliberation():
    return DeliberationPlan(topic="T", participants=[ana, bo])


@flow
def loop():
    return AgenticLoopPlan(goal="G", router=ana, participants=[bo], timeout="1h")


@flow
def critique():
    return CritiquePlan(topic="T", drafter=ana, critic=bo)


@flow
def vote():
    return VotePlan(topic="T", voters=[ana, ana, bo])


@flow
def composite():
    last = SubRun(loop, input_key="report.document.body")
    return CompositePlan(runs=[SubRun(WorkflowPlan(steps=[extend])), SubRun(deliberation, output_key="report"), last])


class State(TypedDict, total=False):
    input: str
    output: Any


@flow
def subgraph():
    return StateGraph(State).add_node("discuss", deliberation.graph()).add_edge(START, "discuss")
