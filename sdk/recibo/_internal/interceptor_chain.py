"""Runs a delegation under interceptors and policies. Hook results are recorded, so a replay is deterministic."""

import dataclasses
import functools
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from recibo._internal.callbacks import await_if_needed
from recibo._internal.runtime_protocol import CallRequest, TaskRuntime, disable_durable_calls
from recibo.contracts import Capability
from recibo.errors import CallFailed, Skipped
from recibo.policies import CallRules, Step, TimeLimit, current_time_limit, effects_allowed
from recibo_contracts.calls.models import NestedCallRules, PolicyRule
from recibo_contracts.errors import Failure, InvalidPayload, UsageError, describe_error
from recibo_contracts.ids import ACCEPTANCE_RECORD_NAME
from recibo_contracts.messages import MAX_MEMORY_CHARS
from recibo_contracts.serialization.codec import Codec, encode_as_text, truncate_text
from recibo_contracts.serialization.value_identity import compute_identity

type DelegationSender = Callable[[Any], Awaitable[Any]]
validated_call_ids: ContextVar[list[str] | None] = ContextVar("recibo.validated_call_ids", default=None)
"""The current delegation's call ids, if its agent's memory must store only the output that the graph accepts."""


def apply_policies(request: CallRequest, rules: CallRules) -> CallRequest:
    """Reject a call that `rules` forbid, and add the settings that the ledger and the gateway enforce to `request`."""
    time_limit = current_time_limit.get()
    if request.kind == "delegation" and (rules.policies or time_limit or not effects_allowed.get()):
        request.nested_rules = NestedCallRules(
            policies=rules.policy_rules,
            time_limit=time_limit.seconds if time_limit else None,
            forbids_effects=not effects_allowed.get(),
        )
    return _apply_rules(request, rules.policy_rules if rules.policies else (), time_limit)


def apply_nested_rules(request: CallRequest, rules: NestedCallRules) -> CallRequest:
    """Like `apply_policies`, for a specialist's effect and the rules that were active at its delegation."""
    if rules.forbids_effects:
        raise CallFailed(request.name, "", Failure(category="forbidden", message="The plan allows no effect here."))
    return _apply_rules(request, rules.policies, None if rules.time_limit is None else TimeLimit(rules.time_limit))


def _apply_rules(request: CallRequest, policies: tuple[PolicyRule, ...], time_limit: TimeLimit | None) -> CallRequest:
    for policy in policies:
        for name in (request.name, *([request.undo.name] if request.undo else [])):
            if policy.allow is not None and name not in policy.allow:
                message = f"A policy allows only: {', '.join(policy.allow) or 'nothing'}."
                raise CallFailed(name, "", Failure(category="forbidden", message=message))
        if request.kind != "child" and policy.matches_call(request.name):
            request.policy = policy.merge_into_call_policy(request.name, request.policy)
        elif request.name in (policy.calls or ()):
            raise UsageError(f"'{request.name}' is a flow, so `calls` can't name it. Put the policy on that flow.")
        if (undo := request.undo) and policy.matches_call(undo.name):
            request.undo = undo.model_copy(update={"policy": policy.merge_into_call_policy(undo.name, undo.policy)})
    if time_limit:
        request.policy = time_limit.apply_to_policy(request.policy)
    return request


def _get_interceptor_name(hook: Callable[..., Any]) -> str:
    owner = getattr(hook, "__self__", None)
    return type(owner).__name__ if owner is not None else getattr(hook, "__qualname__", repr(hook)).partition(".")[0]


def _validate_hook_result(codec: Codec[Any], value: Any, hook: Callable[..., Any], hook_name: str) -> Any:
    try:
        codec.encode(value := codec.validate(value))
    except InvalidPayload as error:
        raise type(error)(
            f"The interceptor {_get_interceptor_name(hook)} returned a wrong value from {hook_name}. {error}"
        ) from None
    return value


class InterceptorChain:
    def __init__(
        self,
        runtime: TaskRuntime,
        rules: CallRules,
        capability: Capability[Any, Any],
        input: Any,
        send: DelegationSender,
    ) -> None:
        self._runtime = runtime
        self._rules = rules
        self._capability = capability
        self._send = send
        self._step = Step(capability.name, capability.input.validate(input), *runtime.task_location)
        self._identity = compute_identity(self._step.input, capability.input.encode(self._step.input))
        self._applicable_policies = [policy for policy in rules.policies if policy.matches_call(capability.name)]
        self._validators = [policy.validation for policy in self._applicable_policies if policy.validation]

    async def run(self) -> Any:
        if self._rules.get_hooks("before_step") or self._rules.get_hooks("should_execute"):
            input, skipped_by = await self._record_hook_result("before_step", self._run_before_hooks)
            if skipped_by:
                failure = Failure(category="skipped", message=f"The interceptor {skipped_by} skipped it.")
                raise Skipped(self._capability.name, "", failure)
            self._step = dataclasses.replace(self._step, input=self._capability.input.decode(input))
        codec = self._capability.get_output_codec(self._step.input)
        records_acceptance = (self._validators or self._rules.get_hooks("after_step")) and self._runtime.has_memory(
            self._capability.name
        )
        call_ids: list[str] = []
        try:
            with validated_call_ids.set(call_ids if records_acceptance else None):
                output = await self._send_and_validate()
        except CallFailed as error:
            call_error = error
            if self._rules.get_hooks("on_error") and (
                fallback_json := await self._record_hook_result("on_error", lambda: self._run_error_hooks(call_error))
            ):
                return codec.decode(fallback_json)
            raise
        if self._rules.get_hooks("after_step"):
            output = codec.decode(await self._record_hook_result("after_step", lambda: self._run_after_hooks(output)))
        if call_ids:
            accepted_text = truncate_text(encode_as_text(codec, output), MAX_MEMORY_CHARS)
            await self._runtime.record_value(
                ACCEPTANCE_RECORD_NAME, disable_durable_calls(lambda: accepted_text), call_ids[-1]
            )
        return output

    async def _record_hook_result(self, name: str, produce: Callable[[], Awaitable[Any]]) -> Any:
        """Record the result under the delegation's identity, so that parallel delegations can't swap records."""
        identity, format_1_identity = (f"{self._capability.name}/{digest}" for digest in self._identity)
        return await self._runtime.record_value(name, disable_durable_calls(produce), identity, format_1_identity)

    async def _run_before_hooks(self) -> tuple[str, str | None]:
        """Return the input as JSON, and the name of the interceptor that skipped the step, if any."""
        step, codec = self._step, self._capability.input
        for hook in self._rules.get_hooks("before_step"):
            if (replacement := await await_if_needed(hook(step))) is not None:
                step = dataclasses.replace(step, input=_validate_hook_result(codec, replacement, hook, "before_step"))
        for hook in self._rules.get_hooks("should_execute"):
            if not await await_if_needed(hook(step)):
                return "", _get_interceptor_name(hook)
        return codec.encode(step.input).decode(), None

    async def _send_and_validate(self) -> Any:
        """Send the delegation, and repeat it as a new call while its output is rejected, up to the attempt limit."""
        policies, validators = self._applicable_policies, self._validators
        max_attempts = next((policy.retry.attempts for policy in reversed(policies) if policy.retry), None)
        name, attempt_count = self._capability.name, 0
        while attempt_count < (max_attempts or self._capability.policy.attempts):
            attempt_count += 1
            output = await self._send(self._step.input)
            validation_message = validators and await self._record_hook_result(
                "validation", functools.partial(_find_validation_error, validators, output)
            )
            if not validation_message:
                return output
            # Retrying a specialist that requests effects would apply them again.
            if name in self._runtime.delegation_runners or self._runtime.has_effects(name):
                break
        failure = Failure(
            category="invalid_output",
            message=f"A policy refused the output: {validation_message}",
            attempts=attempt_count,
        )
        raise CallFailed(self._capability.name, "", failure)

    async def _run_after_hooks(self, output: Any) -> str:
        codec = self._capability.get_output_codec(self._step.input)
        for hook in self._rules.get_hooks("after_step"):
            if (replacement := await await_if_needed(hook(self._step, output))) is not None:
                output = _validate_hook_result(codec, replacement, hook, "after_step")
        return codec.encode(output).decode()

    async def _run_error_hooks(self, error: CallFailed) -> str | None:
        codec = self._capability.get_output_codec(self._step.input)
        for hook in self._rules.get_hooks("on_error"):
            if (value := await await_if_needed(hook(self._step, error))) is not None:
                return codec.encode(_validate_hook_result(codec, value, hook, "on_error")).decode()
        return None


async def _find_validation_error(validators: list[Callable[[Any], object]], output: Any) -> str | None:
    for validator in validators:
        try:
            if await await_if_needed(validator(output)) is False:
                return f"{getattr(validator, '__name__', 'its validation')} returned False."
        except ValueError as error:
            return describe_error(error)
    return None
