"""Gives each of a graph task's concurrent coroutines the value that it recorded.

`record` has no input, and plain I/O reorders the coroutines that call it. Each value is therefore stored with its
`CallerFingerprint`. A replay matches on the caller's variables, then on its arguments, then on its start order.
"""

import dataclasses
from collections import defaultdict, deque
from typing import NoReturn

from recibo_contracts.http import Action, Attention
from recibo_contracts.ids import compute_call_id, hash_parts
from recibo_orchestrator.replay.caller_fingerprint import CallerFingerprint, describe_caller
from recibo_orchestrator.replay.graph_task import GraphTask
from recibo_orchestrator.state.tool_runs import ToolRun


@dataclasses.dataclass(slots=True, eq=False)
class _Slot:
    call_id: str
    caller: CallerFingerprint
    claimant: CallerFingerprint | None = None
    tool_run: ToolRun | None = None
    """The run of a tool that claimed it."""

    def set_claimant(self, claimant: CallerFingerprint) -> None:
        self.claimant = claimant

    def clear_claimant(self) -> None:
        self.claimant = None

    def set_tool_run(self, tool_run: ToolRun) -> None:
        self.tool_run = tool_run


class RecordMatcher:
    """The state of one attempt of one graph task."""

    def __init__(self, task: GraphTask) -> None:
        self._task = task
        self._slots: dict[str, list[_Slot]] = {}
        self._earlier_slots: dict[str, list[_Slot]] = {}
        """By name, the values of earlier runs of the task that an operator has not released."""
        self._slots_by_caller: dict[tuple[str, CallerFingerprint], deque[_Slot]] = defaultdict(deque)
        """An index of `_earlier_slots`, so that a replay with unchanged callers takes linear time."""
        self._tool_slots: dict[tuple[str, int], list[_Slot]] = defaultdict(list)
        self._extended_names: set[str] = set()
        entries = task.execution.call_history.entries_by_task.get(task.path, ())
        self._format_1_entries = [entry for entry in entries if entry.is_format_1 and entry.kind == "record"]

    async def find_call_id(self, name: str) -> str | None:
        """Return the id of the current caller's value, or None if the value is identified by its count."""
        task = self._task
        if any(entry.name == name and not task.sequencer.has_requested(entry) for entry in self._format_1_entries):
            return None
        caller = describe_caller(task.branch, task.execution.id)
        if caller is None:
            return None
        if name not in self._slots:
            self._load_slots(name)
        slots, tool_run = self._earlier_slots[name], task.call_ids.get_allocator()
        tool_slots = self._tool_slots[name, id(tool_run.indexes)] if isinstance(tool_run, ToolRun) else []
        # All the runs of one tool call share `indexes`, and a later run replays the values of the earlier ones.
        retried_slots = [slot for slot in tool_slots if slot.tool_run is not tool_run]
        for slot in retried_slots:
            slot.clear_claimant()
        matched_slot = None if retried_slots else self._pop_exact_match(name, caller)
        matched_slot = (
            matched_slot
            or await self._find_closest_slot(name, caller, retried_slots or slots)
            or next(iter(retried_slots), None)
        )
        slot = matched_slot or self._add_slot(name, caller)
        slot.set_claimant(caller)
        if isinstance(tool_run, ToolRun):
            tool_slots += [] if slot in tool_slots else [slot]
            slot.set_tool_run(tool_run)
        return slot.call_id

    def _pop_exact_match(self, name: str, caller: CallerFingerprint) -> _Slot | None:
        slots = self._slots_by_caller.get((name, caller))
        while slots:
            if (slot := slots.popleft()).claimant is None:
                return slot
        return None

    async def _find_closest_slot(self, name: str, caller: CallerFingerprint, slots: list[_Slot]) -> _Slot | None:
        unclaimed = [slot for slot in slots if slot.claimant is None]
        if same_variables := [slot for slot in unclaimed if slot.caller.variables == caller.variables]:
            return next((slot for slot in same_variables if slot.caller.path == caller.path), same_variables[0])
        for slot in slots:
            if slot.claimant and _is_better_match(slot.caller, caller, slot.claimant):
                await self._stop_execution(name, slots, "took a value that another one had recorded")
        same_arguments = [slot for slot in slots if slot.caller.arguments == caller.arguments]
        candidates = [slot for slot in same_arguments if slot.claimant is None]
        owners = {slot.caller.path or slot.call_id for slot in same_arguments}
        if candidates and len(owners) > 1:
            await self._stop_execution(
                name, slots, "has other variables than before, and the same arguments as another one"
            )
        if same_arguments:
            return next(iter(candidates), None)
        return next((slot for slot in unclaimed if caller.path and slot.caller.path == caller.path), None)

    async def check_all_claimed(self) -> None:
        """Stop the execution if the task, which is returning, made a new value and omitted a recorded one."""
        entries = self._task.execution.call_history.entries
        for name in self._extended_names:
            if omitted_slots := [
                slot for slot in self._earlier_slots[name] if not slot.claimant and slot.call_id in entries
            ]:
                await self._stop_execution(name, omitted_slots, "made a new value, while none requested a recorded one")

    def _get_record_key(self, name: str, index: int) -> str:
        return f"caller/{self._task.task_id}/{hash_parts(name)[:16]}/{index}"

    def _create_slot(self, name: str, caller: CallerFingerprint) -> _Slot:
        task, slots = self._task, self._slots[name]
        slots.append(
            slot := _Slot(compute_call_id(task.execution.id, task.task_id, "caller", name, str(len(slots))), caller)
        )
        return slot

    def _load_slots(self, name: str) -> None:
        execution, slots = self._task.execution, self._slots.setdefault(name, [])
        while fields := execution.checkpointer.step_records.get(self._get_record_key(name, len(slots))):
            self._create_slot(name, CallerFingerprint(*fields))
        self._earlier_slots[name] = [slot for slot in slots if slot.call_id not in execution.released_call_ids]
        for slot in self._earlier_slots[name]:
            self._slots_by_caller[name, slot.caller].append(slot)

    def _add_slot(self, name: str, caller: CallerFingerprint) -> _Slot:
        self._extended_names.add(name)
        self._task.execution.checkpointer.put_step_record(
            self._get_record_key(name, len(self._slots[name])), list(caller)
        )
        return self._create_slot(name, caller)

    async def _stop_execution(self, name: str, slots: list[_Slot], reason: str) -> NoReturn:
        execution = self._task.execution
        execution.stop_for_attention(
            Attention.from_actions(
                reason="diverged",
                message=f"The node '{self._task.node}' ran again, and its concurrent coroutines or threads call "
                f"record('{name}'). One of them {reason}, so the values can't be matched with their callers. "
                f"Put the item's id in the name, as in record(f'{name}-{{item_id}}', ...). "
                "That protects new executions only.",
                actions=[
                    Action(description="To end it here", command=f"recibo cancel {execution.id}"),
                    Action(
                        description=f"To continue with new values for '{name}'",
                        command=f"recibo retry {execution.id} --release",
                    ),
                ],
                calls=tuple(slot.call_id for slot in slots),
            )
        )
        await execution.halt()


def _is_better_match(recorded: CallerFingerprint, caller: CallerFingerprint, claimant: CallerFingerprint) -> bool:
    if claimant.variables == recorded.variables:
        return False
    return caller.variables == recorded.variables or caller.arguments == recorded.arguments != claimant.arguments
