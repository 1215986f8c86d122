"""Records human decisions about calls: answers, votes, and the outcomes of effects in doubt."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from recibo_api.auth.access_control import authorize_answer
from recibo_api.auth.interrupt_access import add_interrupt_roles
from recibo_api.operations.decision_records import record_decision
from recibo_contracts import http
from recibo_contracts.calls import state_machine
from recibo_contracts.calls.approvals import InputEdit, check_vote
from recibo_contracts.calls.kinds import KIND_TRAITS
from recibo_contracts.calls.models import INTEGRATION_ROLE, Principal, Receipt
from recibo_contracts.errors import InvalidPayload, NotFound, describe_error, sanitize_text
from recibo_contracts.serialization.codec import Codec, format_preview
from recibo_contracts.serialization.input_schemas import restore_digits
from recibo_platform.audit.actions import ACKNOWLEDGE_ACTION, RESOLVE_ACTION, record_action
from recibo_platform.database import queries
from recibo_platform.engine.calls import business_keys
from recibo_platform.engine.calls.call_service import CallService, StoredCall, load_calls
from recibo_platform.engine.schema_registry import SchemaRegistry
from recibo_platform.json_schema.equality import are_documents_equal

_ANSWER_CODEC: Codec[Any] = Codec(Any, "The answer")
_OUTPUT_CODEC: Codec[Any] = Codec(Any, "The output")
_EDITED_INPUT_CODEC: Codec[Any] = Codec(Any, "The edited input")


class DecisionService:
    def __init__(
        self, call_service: CallService, registry: SchemaRegistry, approver_aliases: Mapping[str, str]
    ) -> None:
        self._approver_aliases = approver_aliases
        self._call_service = call_service
        self._database = call_service.database
        self._registry = registry

    def resolve_approver(self, principal: Principal) -> Principal:
        """Return the principal under whose name a vote by `principal` is recorded."""
        alias = self._approver_aliases.get(principal.name)
        if alias is None or principal.via or not principal.has_any_role((INTEGRATION_ROLE,)):
            return principal
        return principal.model_copy(update={"name": alias, "via": principal.name})

    async def answer_question(self, question_id: str, answer: Any, principal: Principal) -> None:
        """Record an answer or a vote. Raise `NotFound` if `principal` may not read the question."""
        principal = await authorize_answer(self._database, principal, question_id)
        call = await self._load_call(question_id, "question")
        principal = add_interrupt_roles(principal, call.receipt.kind, call.receipt.name, call.receipt.policy.roles)
        state_machine.check_answer_role(call, principal)  # This precedes any error that describes the question.
        if KIND_TRAITS[call.receipt.kind].runs_on_worker:
            return await self._record_vote(call, answer, self.resolve_approver(principal))
        data = await self._validate_and_encode(
            _ANSWER_CODEC, answer, call.receipt if call.receipt.kind == "question" else None, "The answer"
        )
        await self._call_service.update_calls(
            [question_id], lambda call: state_machine.record_answer(call, principal, data), record_decision
        )
        return None

    async def _record_vote(self, call: StoredCall, answer: Any, principal: Principal) -> None:
        try:
            verdict = http.Verdict.model_validate(answer)
        except ValidationError as error:
            expected_form = '{"approved": true or false, "comment": "…"}'
            raise InvalidPayload(f"The answer to an approval is {expected_form}: {describe_error(error)}") from None
        edit = await self._build_input_edit(call, verdict, principal) if verdict.edits else None
        await self._call_service.update_calls(
            [call.receipt.id],
            lambda call: state_machine.record_vote(
                call, principal, verdict.approved, verdict.comment, verdict.revision, edit
            ),
            record_decision,
        )

    async def _build_input_edit(
        self, call: StoredCall, verdict: http.Verdict, principal: Principal
    ) -> InputEdit | None:
        """Return the validated edit, or None if it changes nothing.

        The input is read between two checks of its revision, so it is the input that the approver saw.
        """
        if not verdict.approved:
            raise InvalidPayload("A rejection has no `edits`.")
        check_vote(call, principal, verdict.revision, InputEdit(tuple(verdict.edits), b""))
        (row,) = await queries.calls.get_call_input(self._database, id=call.receipt.id)
        current_input, approval_state = from_json(row.input), call.receipt.approval_state
        validator = await self._registry.load_validator(approval_state.schema if approval_state else None)
        changes = {
            name: value
            for name, value in restore_digits(verdict.edits, validator.schema).items()
            if name not in current_input
            or not are_documents_equal({name: current_input[name]}, {name: value}, validator.schema)
        }
        if not changes:
            return None
        data = _EDITED_INPUT_CODEC.encode(current_input | changes)
        validator.validate_input(current_input | changes, "The edited input")
        return InputEdit(tuple(changes), data)

    async def resolve_call(self, id: str, resolution: http.Resolution, principal: Principal) -> None:
        receipt, output = (await self._load_call(id, "call")).receipt, None
        if resolution.outcome == "applied":
            if receipt.alert and receipt.state != "in_doubt":
                await self._call_service.update_calls(
                    [id],
                    lambda call: state_machine.acknowledge_alert(call, principal),
                    lambda session, _: record_action(session, ACKNOWLEDGE_ACTION, principal, id),
                )
                return
            in_doubt_receipt = receipt if receipt.state == "in_doubt" else None
            try:
                output = await self._validate_and_encode(
                    _OUTPUT_CODEC, resolution.output, in_doubt_receipt, f"The output of '{receipt.name}'"
                )
            except InvalidPayload as error:
                if in_doubt_receipt is None:
                    raise
                (row,) = await queries.registry.get_schema(self._database, digest=in_doubt_receipt.schema)
                reason = "An applied effect needs its output." if resolution.output is None else str(error)
                message = f"{reason} Expected schema: {format_preview(row.schema.encode(), 1200)}"
                raise type(error)(message).with_problem_members(
                    code="invalid_effect_output",
                    summary=sanitize_text(reason),
                    schema=from_json(row.schema),
                    fields=error.get_problem_members().get("fields", []),
                ) from None
        elif resolution.output is not None:
            raise InvalidPayload("An effect that was not applied has no output. Omit `output`, or use `applied`.")
        detail, payloads = {"outcome": resolution.outcome}, {} if output is None else {"output": output}
        await self._call_service.update_calls(
            [id],
            lambda call: state_machine.resolve_in_doubt_call(call, principal, output, resolution.attempts),
            lambda session, _: record_action(session, RESOLVE_ACTION, principal, id, detail, payloads=payloads),
        )

    async def release_key(self, call_id: str, principal: Principal) -> None:
        await self._call_service.row_locks.run_request(
            call_id, lambda: business_keys.release_key(self._call_service, call_id, principal)
        )

    async def _load_call(self, id: str, description: str) -> StoredCall:
        calls = await load_calls(self._database, [id])
        if not calls:
            raise NotFound(f"There is no {description} {id}.")
        return calls[0]

    async def _validate_and_encode(
        self, codec: Codec[Any], value: Any, receipt: Receipt | None, description: str
    ) -> bytes:
        data = codec.encode(value)
        validated_value = (await self._registry.load_validator(receipt.schema if receipt else None)).validate_input(
            value, description
        )
        return data if validated_value is value else codec.encode(validated_value)
