"""The seeded mix of executions."""

import itertools
import random
from dataclasses import dataclass

from tests.chaos.agent_checks import AGENT_FLOWS
from tests.chaos.specialist_checks import RETRIED_ENDINGS, SPECIALIST_FLOW

_FLOW_WEIGHTS = {
    "sequence": 20,
    "fan-out": 8,
    "subgraph": 10,
    "approval": 12,
    "keyed": 8,
    "waiting": 6,
    "nondeterministic": 4,
    "quorum": 7,
    "saga": 12,
    "parent": 8,
    "moving": 5,
    "failed-turn": 2,
    "duplicate-call": 2,
    "tool-retry": 2,
    "retry-loop": 2,
    "timeout": 6,
    SPECIALIST_FLOW: 12,
}
_ENDINGS = {
    "saga": ["fail", "cancel", "deadline", "complete"],
    "parent": ["retry", "cancel", "complete"],
    SPECIALIST_FLOW: ["complete", "approval", *RETRIED_ENDINGS, "fail"],
}
_UNDOABLE_ENDINGS = ("fail", "cancel", "deadline", "complete")
_EFFECTS = ["pay", "pay-again", "pay-lookup"]
# These cases run first and are never cancelled at random, so that a short run has all of them.
_REQUIRED_CASES = [(flow, ending) for flow in _FLOW_WEIGHTS for ending in _ENDINGS.get(flow, [None])]
# Batches that start together and compete for admission: (capability, call count, tenant, priority).
_COMPETING_BATCHES = [
    ("limited", 16, "big", 0),
    ("limited", 6, "small", 0),
    ("limited", 6, "big", 10),
    ("pay-throttled", 12, "big", 0),
]
_BATCH_INTERVAL = 125


@dataclass(frozen=True)
class Plan:
    flow: str
    input: dict
    start: dict
    """The other fields of the start request."""
    approve: bool = True
    response_delay: float = 0
    """The seconds that the client waits before it answers or signals. After one second, the execution parks."""
    cancel_after: float | None = None
    by_label: bool = False
    fork_before: str | None = None
    erase: bool = False

    @property
    def tag(self):
        return self.input["tag"]


def generate_plans(seed, count, specialists):
    """`specialists` are the capabilities to which `SPECIALIST_FLOW` may delegate."""
    rng = random.Random(f"{seed}/plans")
    for index in range(count):
        if index < len(_REQUIRED_CASES):
            yield _build_plan(rng, index, *_REQUIRED_CASES[index], specialists, is_randomized=False)
        elif (batch_index := (index - len(_REQUIRED_CASES)) % _BATCH_INTERVAL) < len(_COMPETING_BATCHES):
            name, width, tenant, priority = _COMPETING_BATCHES[batch_index]
            start = {"labels": {"order": (tag := f"order-{index}"), "tenant": tenant}, "priority": priority}
            yield Plan("batch", {"tag": tag, "effect": name, "width": width}, start)
        else:
            (flow,) = rng.choices(list(_FLOW_WEIGHTS), list(_FLOW_WEIGHTS.values()))
            yield _build_plan(rng, index, flow, rng.choice(_ENDINGS.get(flow, [None])), specialists, is_randomized=True)


def generate_extra_plans(first_index):
    """Yield short sequences without end, as traffic for the faults that wait for a message."""
    for index in itertools.count(first_index):
        tag = f"order-{index}"
        yield Plan("sequence", {"tag": tag, "effect": "pay-again"}, {"labels": {"order": tag, "tenant": "tenant-0"}})


def _build_plan(rng, index, flow, ending, specialists, is_randomized):
    def occurs_randomly(probability):
        return is_randomized and rng.random() < probability

    is_declined = flow == "sequence" and occurs_randomly(0.05)
    tag = f"{'declined' if is_declined else 'undoable' if ending in _UNDOABLE_ENDINGS else 'order'}-{index}"
    input = {"tag": tag, "effect": rng.choice(_EFFECTS), "width": 2 if flow == "parent" else rng.randint(2, 5)}
    start = {"labels": {"order": tag, "tenant": f"tenant-{rng.randrange(3)}"}, "priority": rng.choice([-5, 0, 0, 5])}
    if flow == "keyed":
        group = index // 30
        input |= {"key": f"key-{group}", "effect": _EFFECTS[group % 3]}
    if flow == "timeout" and not occurs_randomly(0.5):
        input["effect"] = "pay-approved"
    if flow == SPECIALIST_FLOW:
        input["specialist"] = rng.choice(specialists)
    if ending:
        input["ending"] = ending
    if ending == "deadline":
        start["deadline"] = rng.uniform(0.3, 3)
    if flow == "subgraph" if not is_randomized else occurs_randomly(0.05):
        start["delay"] = rng.uniform(0.5, 3)
    cancel_after = rng.uniform(0, 2) if ending == "cancel" else rng.uniform(0, 1) if occurs_randomly(0.03) else None
    if flow in AGENT_FLOWS:
        cancel_after = None
    should_fork = flow == "sequence" and not is_declined and (not is_randomized or occurs_randomly(0.3))
    fork_steps = ["step0", "step1", "step2", "step2"] if is_randomized else ["step2"]
    return Plan(
        flow,
        input,
        start,
        approve=not occurs_randomly(0.25),
        response_delay=rng.choice([0, 0.3, 2, 4]),
        cancel_after=cancel_after,
        by_label=not occurs_randomly(0.5),
        fork_before=rng.choice(fork_steps) if should_fork else None,
        # Erasing a business key's owner deletes its result, which later orders reuse.
        erase=flow == "waiting" if not is_randomized else flow != "keyed" and occurs_randomly(0.1),
    )
