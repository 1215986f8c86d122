"""The outputs and stop conditions of each plan, on the in-memory mesh. Every node is replayed after every call."""

import random
from collections import Counter
from contextlib import contextmanager
from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph
from pydantic import BaseModel

from recibo import (
    AgenticLoopPlan,
    CallFailed,
    Capability,
    CompositePlan,
    Contribution,
    Conversation,
    CritiquePlan,
    DeliberationPlan,
    MapReducePlan,
    NonRetryable,
    Participant,
    PeerReview,
    Policy,
    ResearchOutput,
    RetryAfter,
    RouterDecision,
    SubRun,
    Turn,
    VotePlan,
    WorkflowPlan,
)
from recibo.testing import Mesh
from recibo_contracts.errors import SetupError


class CostedResearch(ResearchOutput):
    euros: int


class Question(BaseModel):
    topic: str
    round: int


class SkipInterceptor:
    def __init__(self, predicate):
        self.predicate = predicate

    def should_execute(self, step):
        return not self.predicate(step)


ana = Participant("ana", contribution=CostedResearch, review=PeerReview, attempts=1)
bo, cy = Participant("bo", attempts=1), Participant("cy", attempts=1)
shout, count = Capability("shout", str, str), Capability("count", str, int)
total, double = Capability("total", list[int], int), Capability("double", int, int)
plain_router, plain_agent = Capability("router", Turn, RouterDecision), Capability("agent", Question, str)

DEFAULT_TURN_HANDLERS = {
    "contribute": lambda turn: (
        {"title": "T", "content": f"{turn.participant} {turn.round}", "participant": "wrong-name"}
        | ({"euros": 7} if turn.participant == "ana" else {})
    ),
    "review": lambda turn: {
        "reviewer": "wrong-name",
        "concerns": [f"Vague, {turn.contributions[0].participant}."],
        "questions": [f"{turn.participant} asks why."],
    },
    "consolidate": lambda turn: {"is_sufficient": True, "decision": "go"},
    "write": lambda turn: {"summary": "S", "body": f"# {turn.topic} {turn.material}"},
    "route": lambda turn: {"next_agent": "bo", "missing_information": f"part {turn.round}"},
    "reply": lambda turn: f"{turn.follow_ups[0]} of {turn.material}",
    "draft": lambda turn: f"{turn.draft or turn.material}+{''.join(turn.follow_ups)}",
    "critique": lambda turn: {"accepted": False, "feedback": f"f{turn.round}"},
    "vote": lambda turn: {"choice": "yes"},
}


@contextmanager
def create_mesh(plan, handlers=None, **turn_handlers):
    def handle_turn(turn, ctx):
        mesh.turns.append(turn)
        return (DEFAULT_TURN_HANDLERS | turn_handlers)[turn.task](turn)

    default_handlers = dict.fromkeys((ana, bo, cy, plain_router), handle_turn) | {
        shout: lambda text, ctx: f"{text.upper()}!",
        count: lambda text, ctx: len(text),
        total: lambda numbers, ctx: sum(numbers),
        double: lambda number, ctx: number * 2,
        plain_agent: lambda question, ctx: f"{question.topic} {question.round}",
    }
    with Mesh(flows={"plan": plan}, handlers=default_handlers | (handlers or {})) as mesh:
        mesh.turns = []
        yield mesh


def run_plan(plan, input="x", **turn_handlers):
    with create_mesh(plan, **turn_handlers) as mesh:
        return mesh.start("plan", {"input": input}).output["output"], mesh.turns


def run_failing_plan(plan, input="x", **turn_handlers):
    with create_mesh(plan, **turn_handlers) as mesh:
        run = mesh.start("plan", {"input": input})
        return run.error, [call.name for call in run.calls]


def build_skip_interceptors(name, task=None):
    return [SkipInterceptor(lambda step: step.capability == name and task in (None, getattr(step.input, "task", None)))]


def raise_non_retryable(*_):
    raise NonRetryable("No.")


def build_deliberation(**fields):
    return DeliberationPlan(**{"topic": "Ship?", "participants": [ana, bo, cy]} | fields)


def build_loop(**fields):
    return AgenticLoopPlan(**{"goal": "Plan", "router": ana, "participants": [bo, cy]} | fields)


def build_critique(**fields):
    return CritiquePlan(topic="Poem", drafter=ana, critic=bo, **fields)


@pytest.mark.parametrize(
    ("plan", "input", "output"),
    [
        (WorkflowPlan(steps=[shout, count, double]), "ab", 6),
        (WorkflowPlan(steps=[shout, count], synthesiser=double), "ab", 6),
        (WorkflowPlan(steps=[count, shout], fan_out=True), "ab", [2, "AB!"]),
        (WorkflowPlan(steps=[count], fan_out=True), "ab", [2]),
        (WorkflowPlan(steps=[WorkflowPlan(steps=[shout, count]), count], fan_out=True, synthesiser=total), "ab", 5),
        (WorkflowPlan(steps=[shout, count], interceptors=build_skip_interceptors("shout")), "ab", 2),
        (
            WorkflowPlan(steps=[WorkflowPlan(steps=[shout]), count], interceptors=build_skip_interceptors("shout")),
            "ab",
            2,
        ),
        (MapReducePlan(mapper=count, concurrency=2), ["a", "bbb", "a", "cc"], [1, 3, 1, 2]),
        (MapReducePlan(mapper=WorkflowPlan(steps=[count, double]), reducer=total), ["a", "a", "cc"], 8),
        (MapReducePlan(mapper=count, reducer=total), [], 0),
        (MapReducePlan(mapper=count, interceptors=[SkipInterceptor(lambda step: step.input == "a")]), ["a", "cc"], [2]),
        (CompositePlan(runs=[SubRun(shout, input_key="input.name"), SubRun(count)]), {"name": "ab"}, {"result": 3}),
    ],
)
def test_steps_produce_the_expected_output(plan, input, output):
    assert run_plan(plan, input)[0] == output


@pytest.mark.parametrize(
    "plan",
    [
        WorkflowPlan(steps=[shout, count, double]),
        CompositePlan(runs=[SubRun(shout), SubRun(WorkflowPlan(steps=[count])), SubRun(double)]),
    ],
)
def test_a_failure_stops_the_chain(plan):
    error, call_names = run_failing_plan(plan, handlers={count: raise_non_retryable})
    assert (error.category, call_names) == ("handler_error", ["shout", "count"])


def test_a_failed_item_stops_a_map():
    error, call_names = run_failing_plan(
        MapReducePlan(mapper=count, concurrency=2), list("abcdef"), handlers={count: raise_non_retryable}
    )
    assert (error.category, len(call_names)) == ("handler_error", 2)


def test_a_map_does_not_exceed_its_concurrency():
    blocked_items = set("abcdefg")

    def count_unless_blocked(text, ctx):
        if text in blocked_items:
            raise RetryAfter("1m")
        return ord(text)

    with create_mesh(MapReducePlan(mapper=count, concurrency=3), {count: count_unless_blocked}) as mesh:
        run = mesh.start("plan", {"input": list("abcdefg")})
        assert len(run.calls) == 3
        blocked_items.remove("b")
        mesh.advance("2m")
        assert len(run.calls) == 4
        blocked_items.clear()
        mesh.advance("2m")
        assert run.output["output"] == list(b"abcdefg")


def test_a_plans_policies_apply_to_its_own_turns_only():
    inner = WorkflowPlan(steps=[shout], policies=[Policy(allow=["shout"])])
    assert run_plan(WorkflowPlan(steps=[inner, count]))[0] == 2
    with pytest.raises(SetupError, match="'cy', which a policy's `allow` leaves out"):
        run_failing_plan(build_deliberation(policies=[Policy(allow=["ana", "bo"])]))


def test_a_deliberation_stops_when_it_is_sufficient():
    result, turns = run_plan(build_deliberation())
    assert (result["reason"], result["rounds"], result["document"]["body"]) == ("sufficient", 1, "# Ship? x")
    assert Counter(turn.task for turn in turns) == {"contribute": 3, "review": 6, "consolidate": 1, "write": 1}
    assert [turn.participant for turn in turns[-2:]] == ["ana", "ana"]


def test_a_deliberation_stops_at_max_rounds():
    result, turns = run_plan(
        build_deliberation(max_rounds=2, leader=cy), consolidate=lambda turn: {"is_sufficient": False}
    )
    assert (result["reason"], result["rounds"], result["document"]["summary"]) == ("max_rounds", 2, "S")
    assert [(turn.task, turn.participant) for turn in turns[-2:]] == [("consolidate", "cy"), ("write", "cy")]


def test_follow_ups_reach_the_next_round_once_each():
    result, turns = run_plan(
        build_deliberation(), consolidate=lambda turn: {"is_sufficient": turn.round == 2, "decision": "d"}
    )
    first, second = (turn for turn in turns if (turn.task, turn.participant) == ("contribute", "bo"))
    assert (first.follow_ups, second.follow_ups) == ((), ("Vague, bo.", "ana asks why.", "cy asks why."))
    assert ([entry.content for entry in second.contributions], second.state.decision) == (["bo 1"], "d")
    assert (result["reason"], result["rounds"]) == ("sufficient", 2)


def test_the_plan_sets_author_fields_and_preserves_subclass_fields():
    result, turns = run_plan(build_deliberation(participants=[ana, bo]))
    assert [entry["participant"] for entry in result["contributions"]] == ["ana", "bo"]
    assert [(entry["reviewer"], entry["target"]) for entry in result["reviews"]] == [("ana", "bo"), ("bo", "ana")]
    (reviewed,) = (turn.contributions[0] for turn in turns if (turn.task, turn.participant) == ("review", "bo"))
    assert reviewed.euros == result["contributions"][0]["euros"] == 7


@pytest.mark.parametrize("output", [{"decision": "go"}, "It is sufficient.", None])
def test_an_invalid_leader_output_fails_the_plan(output):
    assert (
        run_failing_plan(build_deliberation(participants=[bo]), consolidate=lambda turn: output)[0].category
        == "invalid_output"
    )


def test_a_deliberation_continues_after_a_skipped_turn():
    result, _ = run_plan(build_deliberation(interceptors=build_skip_interceptors("bo", "contribute")))
    assert ([entry["participant"] for entry in result["contributions"]], len(result["reviews"])) == (["ana", "cy"], 4)
    result, _ = run_plan(
        build_deliberation(participants=[bo], interceptors=build_skip_interceptors("bo", "consolidate"))
    )
    assert (result["reason"], result["rounds"], result["state"]) == ("max_rounds", 3, None)


def list_messages(result):
    return [(message["sender"], message["content"]) for message in result["conversation"]["messages"]]


@pytest.mark.parametrize(
    ("fields", "route", "reason", "reply_count"),
    [
        ({}, lambda turn: DEFAULT_TURN_HANDLERS["route"](turn) | {"terminate": turn.round == 3}, "terminated", 2),
        ({"max_turns": 3}, DEFAULT_TURN_HANDLERS["route"], "max_turns", 3),
        ({}, lambda turn: {"next_agent": "bo", "missing_information": "a"}, "stagnation", 1),
        ({"stagnation_window": 4}, lambda turn: {"next_agent": "bo", "missing_information": "a"}, "stagnation", 3),
        ({}, lambda turn: {"next_agent": turn.options[turn.round % 2], "missing_information": "a"}, "max_turns", 8),
        ({"interceptors": build_skip_interceptors("ana")}, DEFAULT_TURN_HANDLERS["route"], "skipped", 0),
        (
            {"interceptors": build_skip_interceptors("bo"), "max_turns": 2},
            DEFAULT_TURN_HANDLERS["route"],
            "max_turns",
            0,
        ),
    ],
)
def test_a_loop_reports_its_termination_reason(fields, route, reason, reply_count):
    result, _ = run_plan(build_loop(**fields), route=route)
    assert (result["reason"], len(list_messages(result))) == (reason, reply_count)


def test_a_loop_times_out_during_a_turn_and_the_composite_continues():
    def reply(turn):
        if turn.round == 2:
            raise RetryAfter("1d")
        return "first"

    plan = CompositePlan(
        runs=[SubRun(build_loop(timeout="1h"), output_key="discussion"), SubRun(shout, input_key="discussion.reason")]
    )
    with create_mesh(plan, reply=reply) as mesh:
        run = mesh.start("plan")
        mesh.advance("59m")
        assert run.status != "completed"
        mesh.advance("2m")
        assert (run.output["output"]["result"], list_messages(run.output["output"]["discussion"])) == (
            "TIMEOUT!",
            [("bo", "first")],
        )


def test_a_loop_that_ends_in_time_does_not_wait_for_its_timer():
    result, turns = run_plan(build_loop(timeout="1h", max_turns=2))
    assert (result["reason"], list_messages(result)) == ("max_turns", [("bo", "part 1 of x"), ("bo", "part 2 of x")])
    assert turns[2].conversation == Conversation().add_message("bo", "part 1 of x")


@pytest.mark.parametrize("router", [ana, plain_router])
def test_a_router_cannot_select_an_unlisted_participant(router):
    error, _ = run_failing_plan(build_loop(router=router), route=lambda turn: {"next_agent": "dee"})
    assert error.category == "invalid_output"
    assert "one of: bo, cy" in error.message


def test_plain_capabilities_with_compatible_types_can_participate():
    plan = build_loop(router=plain_router, participants=[plain_agent], max_turns=1)
    assert list_messages(run_plan(plan, route=lambda turn: {"next_agent": "agent"})[0]) == [("agent", "Plan 1")]


@pytest.mark.parametrize(
    ("fields", "accepted_round", "expected"),
    [
        ({}, 2, ("accepted", 2, "x++f1")),
        ({}, 9, ("max_rounds", 3, "x++f1+f2")),
        ({"interceptors": build_skip_interceptors("bo")}, 1, ("skipped", 1, "x+")),
        ({"interceptors": build_skip_interceptors("ana")}, 1, ("skipped", 0, None)),
    ],
)
def test_a_draft_is_revised_until_it_is_accepted(fields, accepted_round, expected):
    def critique_draft(turn):
        return DEFAULT_TURN_HANDLERS["critique"](turn) | {"accepted": turn.round == accepted_round}

    result, _ = run_plan(build_critique(**fields), critique=critique_draft)
    assert (result["reason"], result["rounds"], result["draft"]) == expected


def test_the_winner_needs_an_absolute_majority():
    rng, pending_choices = random.Random(8), []
    plan = VotePlan(topic="Which?", voters=[ana, bo, bo, cy])
    with create_mesh(plan, vote=lambda turn: {"choice": pending_choices.pop()}) as mesh:
        for _ in range(12):
            choices = rng.choices(["yes", " Yes", "no", "maybe"], k=4)
            pending_choices += choices
            tally = Counter(choice.strip().lower() for choice in choices)
            result = mesh.start("plan").output["output"]
            assert result["tally"] == tally
            assert result["winner"] == (max(tally, key=tally.get) if max(tally.values()) > 2 else None)
    assert run_failing_plan(VotePlan(topic="Which?", voters=[ana], options=["a", "b"]))[0].category == "invalid_output"


def test_a_composite_chains_all_three_modes():
    runs = [
        SubRun(WorkflowPlan(steps=[shout]), output_key="brief"),
        SubRun(build_deliberation(participants=[bo]), output_key="report"),
        SubRun(build_loop(max_turns=1), input_key="report.document.body", output_key="discussion"),
        SubRun(WorkflowPlan(steps=[count]), input_key="brief"),
    ]
    result, _ = run_plan(CompositePlan(runs=runs), "go")
    assert (result["brief"], result["report"]["reason"], result["result"]) == ("GO!", "sufficient", 3)
    assert list_messages(result["discussion"]) == [("bo", "part 1 of # Ship? GO!")]


class ReportState(TypedDict, total=False):
    question: str
    report: object
    euros: int
    failed: str


def test_a_plan_used_as_a_node_returns_typed_values():
    def extract_cost(state):
        ana_contribution, bo_contribution = state["report"].contributions
        assert (type(ana_contribution), type(bo_contribution)) == (CostedResearch, Contribution)
        return {"euros": ana_contribution.euros}

    node = build_deliberation(participants=[ana, bo]).graph(input_key="question", output_key="report")
    graph = (
        StateGraph(ReportState)
        .add_sequence([("discuss", node), ("extract_cost", extract_cost)])
        .add_edge(START, "discuss")
    )
    with create_mesh(graph) as mesh:
        output = mesh.start("plan", {"question": "why"}).output
    assert (output["euros"], output["question"], output["report"]["document"]["body"]) == (7, "why", "# Ship? why")


def test_a_graph_can_catch_a_plans_failure():
    inner = build_deliberation().graph()

    async def run_inner_plan(state):
        try:
            await inner.ainvoke({"input": "x"})
        except CallFailed as error:
            return {"failed": error.category}

    with create_mesh(
        StateGraph(ReportState).add_node(run_inner_plan).add_edge(START, "run_inner_plan"), review=raise_non_retryable
    ) as mesh:
        assert mesh.start("plan").output == {"failed": "handler_error"}


@pytest.mark.parametrize(
    "plan",
    [
        build_deliberation(participants=[ana, bo]),
        build_loop(max_turns=2),
        build_critique(),
        WorkflowPlan(steps=[build_critique(max_rounds=1), build_loop(max_turns=1)], fan_out=True),
        CompositePlan(runs=[SubRun(build_critique(max_rounds=1), output_key="a"), SubRun(build_loop(max_turns=1))]),
    ],
)
def test_the_next_execution_of_a_conversation_inherits_no_plan_state(plan):
    with create_mesh(plan) as mesh:
        baseline_output, baseline_turns = mesh.start("plan").output, sorted(map(repr, mesh.turns))
        assert mesh.start("plan", {"input": "earlier"}, conversation_id="c").output != baseline_output
        mesh.turns.clear()
        assert mesh.start("plan", conversation_id="c").output == baseline_output
        assert sorted(map(repr, mesh.turns)) == baseline_turns
