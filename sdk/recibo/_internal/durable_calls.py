"""Durable calls for graph nodes. Each call is recorded once, and replayed when its node runs again."""

import contextlib
import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, overload

from pydantic import ValidationError

from recibo._internal.interceptor_chain import InterceptorChain, apply_policies, validated_call_ids
from recibo._internal.runtime_protocol import (
    CallRequest,
    CallRuntime,
    TaskRuntime,
    current_runtime,
    disable_durable_calls,
    requested_by_model,
)
from recibo._internal.specialist_calls import report_usage_error, specialist_runtime
from recibo._internal.unawaited_calls import require_await
from recibo.contracts import Applied, Capability, Contract, Effect, validate_name, validate_roles
from recibo.errors import CallFailed, Expired, KeyConflict, Rejected
from recibo.policies import active_rules
from recibo_contracts.calls.models import CallPolicy
from recibo_contracts.durations import Duration, parse_duration
from recibo_contracts.errors import Failure, InvalidPayload, UsageError, describe_error
from recibo_contracts.ids import Labels, hash_parts
from recibo_contracts.messages import CallResult
from recibo_contracts.reserved_labels import find_reserved_label_error
from recibo_contracts.serialization.codec import Codec
from recibo_contracts.serialization.value_identity import compute_identity

DEFAULT_ANSWER_ROLES = ("operator",)
_ERROR_TYPES_BY_CATEGORY = {"rejected": Rejected, "expired": Expired, "key_conflict": KeyConflict}


@require_await
async def delegate[In, Out](capability: Capability[In, Out], input: In) -> Out:
    """Send a task to a specialist, and wait for its result.

    Args:
        capability: The capability to call.
        input: A value of the capability's input type.

    Returns:
        The specialist's output, as the capability's output type.

    Raises:
        CallFailed: The call ended with no result. It is `Skipped` if an interceptor skipped it.
        InvalidPayload: `input` doesn't match the input type.
        UsageError: The function was called outside a node of a flow, or an argument is invalid.
    """
    if not isinstance(capability, Capability):
        raise UsageError(f"delegate takes a Capability, not {capability!r}. For an Effect, use perform.")
    runtime, rules = _require_runtime("delegate"), active_rules.get()
    _reject_unknown_fields(runtime, capability, input)
    send = functools.partial(runtime.delegation_runners.get(capability.name, send_delegation), capability)
    output: Out = await (InterceptorChain(runtime, rules, capability, input, send).run() if rules else send(input))
    return output


async def send_delegation[In, Out](capability: Capability[In, Out], input: In) -> Out:
    """Make one call to a specialist, with the active policies but without interceptors."""
    request, codec = _build_request(capability, input, None)
    request.has_output_validation = (call_ids := validated_call_ids.get()) is not None
    result = await _require_runtime("delegate").submit_call(apply_policies(request, active_rules.get()))
    if call_ids is not None:
        call_ids.append(result.call)
    return _decode_output(codec, result)


@overload
async def perform[In, Out](
    effect: Effect[In, Out],
    input: In,
    *,
    key: str | None = None,
    undo: Effect[Any, Any] | None = None,
    evidence: Any = None,
) -> Out: ...
@overload
async def perform[In, Out](
    effect: Effect[In, Out],
    input: In,
    *,
    key: str | None = None,
    undo: Effect[Any, Any] | None = None,
    evidence: Any = None,
    with_input: Literal[True],
) -> Applied[In, Out]: ...
@require_await
async def perform[In, Out](
    effect: Effect[In, Out],
    input: In,
    *,
    key: str | None = None,
    undo: Effect[Any, Any] | None = None,
    evidence: Any = None,
    with_input: bool = False,
) -> Any:
    """Apply an effect once, and wait for its result.

    Args:
        effect: The effect to apply.
        input: A value of the effect's input type.
        key: A business key. Across all executions, the effect is applied once for each key.
        undo: The compensating effect, which is applied if the execution later fails or is cancelled.
        evidence: A JSON value or a model for approvers to read. It is stored with the receipt, is not sent to the
            handler, and is not part of the call's identity.
        with_input: Whether to return an `Applied`.

    Returns:
        The effect's result. With `with_input`, an `Applied` that also has the input after any edits by approvers, and
        whether the result was reused.

    Raises:
        CallFailed: The effect was not applied. The subclasses are `Rejected` and `Expired` for its approval, and
            `KeyConflict` for `key`.
        InvalidPayload: `input` doesn't match the input type, or `evidence` can't be encoded as JSON unchanged.
        UsageError: The function was called outside a node or a specialist, or an argument is invalid.
    """
    value, _ = await send_effect(effect, input, key=key, undo=undo, evidence=evidence, with_input=with_input)
    return value


async def send_effect[In, Out](
    effect: Effect[In, Out],
    input: In,
    *,
    key: str | None = None,
    undo: Effect[Any, Any] | None = None,
    evidence: Any = None,
    with_input: bool = False,
) -> tuple[Any, str]:
    """Implement `perform`, and return its value with the call's id."""
    if not isinstance(effect, Effect):
        raise UsageError(f"perform takes an Effect, not {effect!r}. For a Capability, use delegate.")
    if key is not None and not (isinstance(key, str) and key):
        raise UsageError(f"A business key must be a non-empty string, such as 'refund:17', not {key!r}.")
    if undo is not None and not isinstance(undo, Effect):
        raise UsageError(f"`undo` takes the Effect that compensates for '{effect.name}', not {undo!r}.")
    runtime, (request, _) = _require_call_runtime("perform"), _build_request(effect, input, key and hash_parts(key))
    _reject_unknown_fields(runtime, effect, input)
    request.repeatable = effect.repeatable
    request.from_model = requested_by_model.get()
    if evidence is not None:
        request.evidence = _get_codec(Any, f"The evidence for '{effect.name}'").encode(evidence)
    if undo:
        request.undo = undo.build_undo_spec(effect)
        request.undo_schemas = (undo.input.validation_schema, undo.output.serialization_schema)
    result = await runtime.submit_call(apply_policies(request, active_rules.get()))
    try:
        output = effect.output.decode(get_output_or_raise(result))
        if not with_input:
            return output, result.call
        final_input = effect.input.decode(result.input or request.input)
        return Applied[effect.input.value_type, effect.output.value_type](  # type: ignore[name-defined]
            input=final_input, output=output, reused=result.reused
        ), result.call
    except (InvalidPayload, ValidationError) as error:
        await runtime.report_invalid_result(result, describe_error(error))


@overload
async def run_flow(flow: str, input: Any, *, labels: Mapping[str, str] | None = None) -> Any: ...
@overload
async def run_flow[Out](
    flow: str, input: Any, output: type[Out], *, labels: Mapping[str, str] | None = None
) -> Out: ...
@require_await
async def run_flow(flow: str, input: Any, output: Any = Any, *, labels: Mapping[str, str] | None = None) -> Any:
    """Run another flow as a child execution, and wait for its output.

    Args:
        flow: The flow's name.
        input: The flow's input.
        output: The type as which the output is validated.
        labels: Labels for the child, in addition to those that it inherits.

    Returns:
        The child's output, as the type `output`, or as JSON values if `output` is omitted.

    Raises:
        CallFailed: The child ended with no output.
        InvalidPayload: `input` can't be encoded as JSON unchanged, or `labels` is invalid.
        UsageError: The function was called outside a node of a flow, or an argument is invalid.
    """
    runtime = _require_runtime("run_flow")
    data = _get_codec(Any, f"The input of '{validate_name(flow)}'").encode(input, by_alias=True)
    identity = compute_identity(input, data)
    request = CallRequest(
        "child", flow, data, identity.digest, CallPolicy(), format_1_identity=identity.format_1_digest
    )
    request.labels = _get_codec(Labels, "`labels`").validate(dict(labels)) if labels else None
    if labels and (error := find_reserved_label_error(labels)):
        raise InvalidPayload(f"`labels` is not valid: {error}.")
    result = await runtime.submit_call(apply_policies(request, active_rules.get()))
    try:
        return _get_codec(output, f"The output of '{flow}'").decode(get_output_or_raise(result))
    except InvalidPayload as error:
        await runtime.report_invalid_result(result, str(error))


@require_await
async def ask[Out](
    question: Any, answer: type[Out], *, roles: Sequence[str] = DEFAULT_ANSWER_ROLES, expires: Duration | None = None
) -> Out:
    """Ask users a question, and wait for a valid answer.

    Args:
        question: The text or JSON value to display.
        answer: The answer's type. If an answer fails the type's custom validators, the question is asked again.
        roles: The roles that may answer.
        expires: How long to wait. The default is no limit.

    Returns:
        The answer, as the type `answer`.

    Raises:
        Expired: Nobody answered within `expires`.
        InvalidPayload: `question` can't be encoded as JSON unchanged.
        UsageError: The function was called outside a node or a specialist, or an argument is invalid.
    """
    runtime = _require_call_runtime("ask")
    codec: Codec[Out] = _get_codec(answer, "The answer")
    policy = CallPolicy(roles=validate_roles(roles), expires=None if expires is None else parse_duration(expires))
    current_question = question
    while True:
        data, identity = encode_question(current_question), compute_identity(current_question)
        request = CallRequest("question", "ask", data, identity.digest, policy, codec.validation_schema)
        request.format_1_identity = identity.format_1_digest
        answer_json = get_output_or_raise(await runtime.submit_call(request))
        try:
            return codec.decode(answer_json)
        except InvalidPayload as error:  # The answer matched the JSON Schema, but failed a custom validator.
            current_question = build_retry_question(question, str(error))


@require_await
async def wait_for[Out](name: str, payload: type[Out], *, timeout: Duration | None = None) -> Out:
    """Wait for the next signal called `name`, which may have arrived already.

    Args:
        name: The signal's name.
        payload: The payload's type.
        timeout: How long to wait. The default is no limit.

    Returns:
        The signal's payload, as the type `payload`.

    Raises:
        Expired: No signal arrived within `timeout`.
        CallFailed: The payload failed validation.
        UsageError: The function was called outside a node of a flow, or an argument is invalid.
    """
    policy = CallPolicy(expires=None if timeout is None else parse_duration(timeout))
    codec: Codec[Out] = _get_codec(payload, "The signal's payload")
    result = await _require_runtime("wait_for").submit_call(
        CallRequest("signal", validate_name(name), b"null", "", policy, codec.validation_schema)
    )
    return _decode_output(codec, result)


@require_await
async def sleep(duration: Duration) -> None:
    """Wait on a durable timer, which uses the database's clock, needs no memory and survives restarts.

    Args:
        duration: How long to wait: seconds, a `timedelta`, or a string such as '15m'.

    Raises:
        UsageError: The function was called outside a node of a flow.
    """
    policy = CallPolicy(expires=parse_duration(duration))
    get_output_or_raise(
        await _require_runtime("sleep").submit_call(CallRequest("timer", "sleep", b"%r" % policy.expires, "", policy))
    )


@overload
async def record[Out](name: str, produce: Callable[[], Awaitable[Out]]) -> Out: ...
@overload
async def record[Out](name: str, produce: Callable[[], Out]) -> Out: ...
@require_await
async def record(name: str, produce: Callable[[], Any]) -> Any:
    """Call `produce` once and store its value, so that every replay of the node gets the same value.

    Args:
        name: A name for the value.
        produce: A synchronous or asynchronous function with no arguments. It can't make durable calls.

    Returns:
        The value that `produce` returned the first time.

    Raises:
        UsageError: The function was called outside a node of a flow, or an argument is invalid.
    """
    if not callable(produce):
        raise UsageError("record takes a function that makes the value, as in record('id', uuid4), not the value.")
    return await _require_runtime("record").record_value(validate_name(name), disable_durable_calls(produce))


def get_output_or_raise(result: CallResult) -> str | bytes:
    if result.error:
        raise _ERROR_TYPES_BY_CATEGORY.get(result.error.category, CallFailed)(result.name, result.call, result.error)
    return result.output or "null"


def encode_question(question: Any) -> bytes:
    return _get_codec(Any, "The question").encode(question)


def build_retry_question(question: Any, validation_message: str) -> dict[str, Any]:
    return {"question": question, "last_answer_refused": validation_message}


def _require_runtime(function_name: str) -> TaskRuntime:
    runtime = current_runtime.get()
    if runtime is None:
        raise UsageError(
            f"{function_name} works only in a node of a flow that Recibo runs (start one with `recibo run`), "
            "and not inside a handler or the function given to record."
        )
    return runtime


def _require_call_runtime(function_name: str) -> CallRuntime:
    runtime = current_runtime.get() or specialist_runtime.get()
    if runtime is None:
        message = (
            f"{function_name} works only in a node of a flow that Recibo runs (start one with `recibo run`) or in a "
            "specialist, and not inside an effect's handler or the function given to record. Start a thread with "
            "`context=contextvars.copy_context()`."
        )
        raise report_usage_error(UsageError(message))
    return runtime


def _build_request[In, Out](contract: Contract[In, Out], input: In, key: str | None) -> tuple[CallRequest, Codec[Out]]:
    value = contract.input.validate(input)
    data = contract.input.encode(value)
    identity = compute_identity(value, data)
    output = contract.get_output_codec(value)
    request = CallRequest(
        contract.kind, contract.name, data, identity.digest, contract.policy, output.serialization_schema, key
    )
    request.input_codec, request.format_1_identity = contract.input, identity.format_1_digest
    return request, output


def _reject_unknown_fields(runtime: CallRuntime, contract: Contract[Any, Any], input: Any) -> None:
    """Raise `InvalidPayload` for a key of a plain dict that validation would drop."""
    if isinstance(input, (list, tuple, Mapping)) and not runtime.is_replaying_format_1():
        with contextlib.suppress(RecursionError):  # `encode` reports a cycle or excessive nesting.
            contract.input.reject_unknown_keys(input)


def _decode_output[Out](codec: Codec[Out], result: CallResult) -> Out:
    try:
        return codec.decode(get_output_or_raise(result))
    except InvalidPayload as error:
        raise CallFailed(result.name, result.call, Failure(category="invalid_output", message=str(error))) from None


_get_codec: Callable[[Any, str], Codec[Any]] = functools.lru_cache(maxsize=1024)(Codec)
