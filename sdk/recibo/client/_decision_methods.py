"""The methods of `AsyncClient` that read and answer questions, and resolve calls."""

from collections.abc import Mapping
from typing import Any, Literal

from recibo.client._request_builders import (
    build_api_path,
    encode_body,
)
from recibo.client._transport import ApiRequest, ApiTransport
from recibo_contracts import http
lazy from recibo_contracts.http import (
    CallRecord,
    Page,
    Question,
)
lazy from recibo_contracts.http.inbox import (
    AttentionList,
    Inbox,
    InboxOrder,
    PastDecision,
    QuestionKind,
    QuestionOutcome,
    WaitingFor,
)
lazy from recibo_contracts.http.summaries import QuestionInFull


class DecisionMethods:
    _api: ApiTransport

    async def questions(
        self, *, execution_id: str | None = None, limit: int | None = None, cursor: str | None = None
    ) -> Page[Question]:
        """List the open approvals and questions.

        Args:
            execution_id: The execution id to match.
            limit: The maximum page size.
            cursor: The `next` value of the previous page.

        Returns:
            A page of questions.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        query = {"execution_id": execution_id, "limit": limit, "cursor": cursor}
        return await self._api.fetch_model(Page[Question], ApiRequest("GET", build_api_path("questions"), query))

    async def get_question(self, question_id: str) -> QuestionInFull:
        """Return an open approval or question, with its evidence, labels and earlier votes.

        Args:
            question_id: The question's id.

        Returns:
            The question.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        return await self._api.fetch_model(QuestionInFull, ApiRequest("GET", build_api_path("questions", question_id)))

    async def get_outcome(self, question_id: str) -> QuestionOutcome:
        """Return what became of an approval or a question. Call this if the response to a vote was lost.

        Args:
            question_id: The question's id.

        Returns:
            Who decided it, or that it is open, expired or cancelled, and the state of its effect.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        request = ApiRequest("GET", build_api_path("questions", question_id, "outcome"))
        return await self._api.fetch_model(QuestionOutcome, request)

    async def get_inbox(
        self,
        *,
        waiting_for: WaitingFor | None = None,
        search: str | None = None,
        flow: str | None = None,
        name: str | None = None,
        kind: QuestionKind | None = None,
        labels: Mapping[str, str] | None = None,
        sort: InboxOrder = "oldest",
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Inbox:
        """Search, sort and count the open approvals and questions.

        Args:
            waiting_for: `me` for the items on which the caller can vote now, or `others` for the rest.
            search: Words that must all occur in the id, name, flow, requester, labels, input or evidence.
            flow: The flow to match.
            name: The name of the effect to match.
            kind: `approval` or `question`.
            labels: The labels that the execution must have.
            sort: `oldest`, `newest` or `expiry`.
            limit: The maximum page size.
            cursor: The `next` value of the previous page.

        Returns:
            A page of items, with the total.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        query: dict[str, Any] = {"waiting_for": waiting_for, "search": search, "flow": flow, "name": name, "kind": kind}
        query |= {"label": [f"{key}={value}" for key, value in (labels or {}).items()], "sort": sort}
        request = ApiRequest("GET", build_api_path("inbox"), query | {"limit": limit, "cursor": cursor})
        return await self._api.fetch_model(Inbox, request)

    async def list_attention_items(
        self,
        *,
        search: str | None = None,
        execution_id: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> AttentionList:
        """List the executions that need attention, oldest first, each with its unresolved calls.

        Args:
            search: Words that must all occur in the id, flow, requester or labels, or in an unresolved call's input.
            execution_id: The execution id to match.
            limit: The maximum page size.
            cursor: The `next` value of the previous page.

        Returns:
            A page of items, with the total.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        query = {"search": search, "execution_id": execution_id, "limit": limit, "cursor": cursor}
        return await self._api.fetch_model(
            AttentionList, ApiRequest("GET", build_api_path("inbox", "attention"), query)
        )

    async def list_decisions(self, *, limit: int | None = None, cursor: str | None = None) -> Page[PastDecision]:
        """List the caller's votes and answers, newest first.

        Args:
            limit: The maximum page size.
            cursor: The `next` value of the previous page.

        Returns:
            A page of decisions, each with its current outcome.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        request = ApiRequest("GET", build_api_path("inbox", "decisions"), {"limit": limit, "cursor": cursor})
        return await self._api.fetch_model(Page[PastDecision], request)

    async def answer(self, question_id: str, answer: Any, *, on_behalf_of: str | None = None) -> CallRecord:
        """Answer a question.

        Args:
            question_id: The question's id. An approval's id is its effect's call id.
            answer: A value that matches the question's `answer_schema`.
            on_behalf_of: The user for whom an integration makes this request.

        Returns:
            The updated call.

        Raises:
            InvalidPayload: An argument is invalid or can't be encoded as JSON unchanged.
            ApiError: The API rejected the request or is unreachable.
        """
        body = encode_body(http.Answer, {"on_behalf_of": on_behalf_of}, "answer", answer)
        return await self._api.fetch_model(
            CallRecord, ApiRequest("POST", build_api_path("questions", question_id, "answer"), body=body)
        )

    async def approve(
        self,
        question_id: str,
        *,
        comment: str | None = None,
        edits: Mapping[str, Any] | None = None,
        revision: int = 0,
        on_behalf_of: str | None = None,
    ) -> CallRecord:
        """Approve an effect.

        Args:
            question_id: The question's id. An approval's id is its effect's call id.
            comment: A comment to record with the decision.
            edits: New values for editable fields of the effect's input.
            revision: The question's revision when its input was read, so that nobody approves an unseen edit.
            on_behalf_of: The user for whom an integration makes this request.

        Returns:
            The updated call.

        Raises:
            InvalidPayload: An argument is invalid or can't be encoded as JSON unchanged.
            ApiError: The API rejected the request or is unreachable.
        """
        decision = {"approved": True, "comment": comment, "edits": dict(edits or {}), "revision": revision}
        return await self.answer(question_id, decision, on_behalf_of=on_behalf_of)

    async def reject(
        self, question_id: str, *, comment: str | None = None, on_behalf_of: str | None = None
    ) -> CallRecord:
        """Reject an effect that awaits approval.

        Args:
            question_id: The question's id. An approval's id is its effect's call id.
            comment: A comment to record with the decision.
            on_behalf_of: The user for whom an integration makes this request.

        Returns:
            The updated call.

        Raises:
            InvalidPayload: An argument is invalid or can't be encoded as JSON unchanged.
            ApiError: The API rejected the request or is unreachable.
        """
        return await self.answer(question_id, {"approved": False, "comment": comment}, on_behalf_of=on_behalf_of)

    async def resolve(
        self,
        call_id: str,
        outcome: Literal["applied", "not_applied"],
        *,
        output: Any = None,
        attempts: int | None = None,
    ) -> CallRecord:
        """Record the outcome of an effect that is in doubt.

        Args:
            call_id: The call's id.
            outcome: Whether the effect was applied. If not, it is sent again while it has attempts left.
            output: The effect's result, if it was applied.
            attempts: The call's `attempts` when the target was checked. The API returns 409 if the call has been sent
                again since, or if `attempts` is omitted from a second `not_applied`, which could be a repeat of the
                first.

        Returns:
            The updated call.

        Raises:
            InvalidPayload: An argument is invalid or can't be encoded as JSON unchanged.
            ApiError: The API rejected the request or is unreachable.
        """
        body = encode_body(
            http.Resolution, {"outcome": outcome, "attempts": attempts}, "output", output, by_alias=False
        )
        return await self._api.fetch_model(
            CallRecord, ApiRequest("POST", build_api_path("calls", call_id, "resolve"), body=body)
        )

    async def release_key(self, call_id: str) -> CallRecord:
        """Release the business key of an undone effect, so that it can be applied with a new idempotency key.

        Args:
            call_id: The call that was undone, or one that failed with `key_conflict` because of it.

        Returns:
            The updated call.

        Raises:
            ApiError: The undo has not completed (409), or the API rejected the request or is unreachable.
        """
        return await self._api.fetch_model(
            CallRecord, ApiRequest("POST", build_api_path("calls", call_id, "release-key"))
        )
