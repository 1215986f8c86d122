"""The calls of an execution's current step, and the check that keeps a divergent replay from repeating an effect."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from recibo_contracts.calls.kinds import KIND_TRAITS
from recibo_contracts.calls.models import CallKind, CallPolicy, WithdrawalState
from recibo_contracts.calls.repeat_choices import list_reusing_call_ids
from recibo_contracts.config.workspace import WorkerEntry
from recibo_contracts.http import Attention
from recibo_contracts.messages import CallResult
from recibo_contracts.model_tokens import NODE_MODEL_CALL_NAME
from recibo_platform.engine.calls.attention_actions import list_divergence_actions
from recibo_platform.engine.calls.call_formatting import format_call

INTERRUPT_CALL_NAME = "interrupt"
TIMEOUT_CALL_NAME = "timeout"
INPUT_PREVIEW_BYTES = 401
SIDE_EFFECT_KINDS = frozenset(kind for kind, traits in KIND_TRAITS.items() if traits.has_side_effects)
"""A child flow may apply effects, so it is treated as an effect."""


@dataclass(slots=True, eq=False)
class CallEntry:
    id: str
    kind: CallKind
    name: str
    policy: CallPolicy
    task_path: str
    """The path of the graph task that made the call."""
    owner_path: str
    """The path that a replay must reach to account for the call: `task_path`, then that task's `call_owner_path`."""
    input_preview: bytes
    """A prefix of the input, to show to an operator."""
    serialized_value: bytes | None = None
    is_from_earlier_run: bool = False
    """Whether an earlier run of the execution made the call."""
    is_requested: bool = False
    result: CallResult | None = None
    identity: str | None = None
    """The `CallRequest.identity`, if the receipt stores it or the request was made in this run."""
    is_format_1: bool = False
    withdrawal: WithdrawalState | None = None
    opened_at: float = math.inf
    """Unix seconds on the database's clock, if `is_from_earlier_run`."""

    @property
    def is_unapplied(self) -> bool:
        """Whether the call has settled without an effect. A child that failed may have applied effects first."""
        if self.result is None or self.result.error is None:
            return False
        if self.kind == "delegation":
            return not self.result.error.applied_effects
        return self.kind == "effect" or (self.kind == "child" and self.result.state == "cancelled")

    @property
    def is_timeout(self) -> bool:
        """Whether it is the timer of a timeout around other calls."""
        return self.kind == "timer" and self.name == TIMEOUT_CALL_NAME

    @property
    def is_withdrawn(self) -> bool:
        """Whether it was withdrawn, so that no `await` gets its result."""
        return self.withdrawal == "active"

    @property
    def is_superseded(self) -> bool:
        """Whether a node that requests it again needs a new call, because its withdrawal cancelled it."""
        is_cancelled = self.result is not None and self.result.state == "cancelled"
        return self.withdrawal in ("revoked", "overruled") and (is_cancelled or KIND_TRAITS[self.kind].is_passive_wait)

    @property
    def is_ordered(self) -> bool:
        """Whether its result is ordered with the task's other results. A call that an operator reinstated is first."""
        return (self.kind, self.name) != ("question", INTERRUPT_CALL_NAME) and self.withdrawal != "overruled"

    def mark_requested(self) -> None:
        self.is_requested = True

    def mark_withdrawn(self) -> None:
        self.withdrawal = "active"

    def revoke_withdrawal(self) -> None:
        self.withdrawal = "revoked"

    def set_result(self, result: CallResult) -> None:
        self.result = result

    def set_identity(self, identity: str) -> None:
        self.identity = identity


class CallHistory:
    def __init__(
        self, execution_id: str, released_call_ids: Collection[str], specialists: Mapping[str, WorkerEntry]
    ) -> None:
        self._specialists = specialists
        self._execution_id = execution_id
        # A call that reuses a result applies nothing, so a replay may omit it.
        self._released_call_ids = {*released_call_ids, *list_reusing_call_ids(released_call_ids)}
        self.entries: dict[str, CallEntry] = {}
        self.unsettled_ids: set[str] = set()
        """The entries that have no result yet."""
        self.has_model_access = False
        """Whether a task of the step may send requests to the gateway."""
        self.entries_by_task: dict[str, list[CallEntry]] = defaultdict(list)
        self.unreplayed_effects: dict[str, CallEntry] = {}
        """Effects that may be applied, and that their unfinished tasks haven't requested again."""
        self.format_1_entries: list[CallEntry] = []
        self.all_effects_replayed = asyncio.Event()
        self._expected_by_root: dict[str, list[CallEntry]] = defaultdict(list)

    def add_entry(self, entry: CallEntry) -> None:
        self.entries[entry.id] = entry
        self.unsettled_ids.add(entry.id)
        self.has_model_access |= entry.name == NODE_MODEL_CALL_NAME
        self.entries_by_task[entry.task_path].append(entry)
        if entry.is_format_1:
            self.format_1_entries.append(entry)

    def settle_entry(self, entry: CallEntry, result: CallResult) -> None:
        entry.set_result(result)
        self.unsettled_ids.discard(entry.id)

    def is_only_unsettled(self, call_id: str) -> bool:
        """Return whether the step awaits only this call, so that no other result can precede its result."""
        return len(self.unsettled_ids) == 1 and call_id in self.unsettled_ids and not self.entries[call_id].withdrawal

    def transfer_ownership(self, entry: CallEntry, owner_path: str) -> None:
        entry.owner_path = owner_path
        if owner_path:
            self.entries_by_task[owner_path].append(entry)

    def may_apply_effects(self, kind: CallKind, name: str) -> bool:
        """Return whether a call may apply effects: itself, through a child, or through a specialist that lists some."""
        specialist = self._specialists.get(name) if kind == "delegation" else None
        return kind in SIDE_EFFECT_KINDS or bool(specialist and specialist.effects)

    def expect_replay(self, entries: Iterable[CallEntry]) -> None:
        """Require the effects among `entries` to be requested again, because their tasks are running again."""
        for entry in entries:
            if (
                self.may_apply_effects(entry.kind, entry.name)
                and entry.owner_path
                and not (entry.is_unapplied or entry.id in self._released_call_ids)
            ):
                self.unreplayed_effects[entry.id] = entry
                self._expected_by_root[_get_root_path(entry.task_path)].append(entry)
                self.all_effects_replayed.clear()

    def mark_replayed(self, entry: CallEntry) -> None:
        if self.unreplayed_effects.pop(entry.id, None) and not self.unreplayed_effects:
            self.all_effects_replayed.set()

    def list_unreplayed_effects(self, path: str) -> list[CallEntry]:
        """Return the unreplayed effects of the task `path` and its descendants."""
        expected = (
            dict.fromkeys(self._expected_by_root.get(_get_root_path(path), ())) if self.unreplayed_effects else {}
        )
        return [
            entry for entry in expected if entry.id in self.unreplayed_effects and entry.owner_path.startswith(path)
        ]

    def clear_step(self) -> None:
        self.entries.clear()
        self.unsettled_ids.clear()
        self.has_model_access = False
        self.entries_by_task.clear()
        self.format_1_entries = []
        self._expected_by_root.clear()

    def list_unreplayed_calls(self) -> list[CallEntry]:
        """Return the calls of earlier runs that their unfinished tasks haven't requested again."""
        return [
            entry
            for entry in self.entries.values()
            if entry.is_from_earlier_run
            and entry.owner_path
            and not (entry.is_requested or entry.id in self._released_call_ids)
        ]

    def detect_replaced_call(self, awaited_entries: Iterable[CallEntry]) -> Attention | None:
        """Return a reason to stop if a task awaits a new call instead of a recorded one. Each park would add one."""
        skipped_entries = defaultdict(list)
        for entry in self.list_unreplayed_calls():
            skipped_entries[_get_root_path(entry.task_path), entry.kind, entry.name].append(entry)
        for entry in awaited_entries if skipped_entries else ():
            if not entry.is_from_earlier_run and (
                replaced_entries := skipped_entries.get((_get_root_path(entry.task_path), entry.kind, entry.name))
            ):
                # The new call is recorded by now, so a release must cover it too.
                return self._build_divergence_attention(
                    [*replaced_entries, entry], f"it requested {format_call(entry.name, entry.input_preview)}"
                )
        return None

    def build_blocked_effect_attention(self, name: str, input: bytes) -> Attention:
        return self._build_divergence_attention(
            list(self.unreplayed_effects.values()),
            f"a new effect, {format_call(name, input)}, is blocked",
            " If a lock or a semaphore only delayed the recorded one, limit the effect's concurrency instead.",
        )

    def build_skipped_calls_attention(self, recorded_entries: list[CallEntry]) -> Attention:
        return self._build_divergence_attention(recorded_entries, "it finished")

    def _build_divergence_attention(
        self, recorded_entries: list[CallEntry], actual_behavior: str, advice: str = ""
    ) -> Attention:
        first, execution_id = recorded_entries[0], self._execution_id
        return Attention.from_actions(
            reason="diverged",
            message=f"A node ran again and didn't request its recorded {first.kind}, "
            f"{format_call(first.name, first.input_preview)}; "
            f"{actual_behavior}. Keep values that differ between runs, such as times, random ids and models' answers, "
            f"with record(). That protects new executions only; this one needs the input that was recorded.{advice}",
            actions=list_divergence_actions(execution_id, "node"),
            calls=tuple(entry.id for entry in recorded_entries),
        )


def _get_root_path(path: str) -> str:
    return path.partition("/")[0]
