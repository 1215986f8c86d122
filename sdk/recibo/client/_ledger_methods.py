"""The methods of `AsyncClient` that search calls and costs, and access the audit log and legal holds."""

import contextlib
from collections.abc import AsyncGenerator, Mapping
from datetime import date, datetime
from typing import Unpack

import httpx

from recibo.client._request_builders import (
    build_api_path,
    encode_body,
)
from recibo.client._search import CallFilters, build_call_query, build_filter_query
from recibo.client._transport import ApiRequest, ApiTransport
from recibo_contracts import http
lazy from recibo_contracts.http import (
    AuditLog,
    Evidence,
    Page,
)
lazy from recibo_contracts.http.search import CallSummary, Cost, CostGroup, ExportFormat


class LedgerMethods:
    _api: ApiTransport

    async def search_calls(
        self, *, limit: int | None = None, cursor: str | None = None, **filters: Unpack[CallFilters]
    ) -> Page[CallSummary]:
        """List the calls of all executions that match the filters.

        Args:
            limit: The maximum page size.
            cursor: The `next` value of the previous page.
            **filters: See `CallFilters`.

        Returns:
            A page of calls, the newest execution's first. A page that has `next` may be short or empty.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        query = build_call_query(filters) | {"limit": limit, "cursor": cursor}
        return await self._api.fetch_model(Page[CallSummary], ApiRequest("GET", build_api_path("calls"), query))

    async def export_calls(self, format: ExportFormat, **filters: Unpack[CallFilters]) -> AsyncGenerator[bytes]:
        """Stream every call that matches the filters.

        Args:
            format: `jsonl` or `csv`.
            **filters: See `CallFilters`.

        Yields:
            The chunks of the file. A chunk may end inside a line.

        Raises:
            ApiError: The API rejected the request or is unreachable, or the export was interrupted.
        """
        request = ApiRequest("GET", build_api_path("calls"), build_call_query(filters) | {"format": format})
        response = await self._api.send_request(request, stream=True)
        try:
            async with contextlib.aclosing(self._api.iterate_chunks(response)) as chunks:
                async for chunk in chunks:
                    yield chunk
        except httpx.RequestError as error:
            failure = self._api.create_unreachable_error(error)
            raise failure.with_message(f"The export is incomplete. {failure}") from None

    async def list_costs(
        self,
        by: str = "flow",
        *,
        flow: str | None = None,
        labels: Mapping[str, str] | None = None,
        tenant: str | None = None,
        since: date | None = None,
        until: date | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Page[CostGroup]:
        """Sum the tokens and the money of model requests.

        Args:
            by: `flow`, `capability`, `engine`, `tenant`, `day` or `label:NAME`.
            flow: The flow whose executions count, with their descendants.
            labels: At most one label that an execution must have.
            tenant: The tenant to match.
            since: The first day, in UTC.
            until: The day after the last one, in UTC.
            limit: The maximum page size.
            cursor: The `next` value of the previous page.

        Returns:
            A page of groups, in the order of their keys.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        filters = {"flow": flow, "labels": labels, "tenant": tenant, "since": since, "until": until}
        query = build_filter_query(filters) | {"by": by, "limit": limit, "cursor": cursor}
        return await self._api.fetch_model(Page[CostGroup], ApiRequest("GET", build_api_path("cost"), query))

    async def get_execution_cost(self, execution_id: str) -> Cost:
        """Sum the model requests of an execution and its descendants.

        Args:
            execution_id: The execution's id.

        Returns:
            The tokens and the money.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        return await self._api.fetch_model(Cost, ApiRequest("GET", build_api_path("executions", execution_id, "cost")))

    async def place_hold(
        self, name: str, *, labels: Mapping[str, str] | None = None, execution_id: str | None = None
    ) -> http.Hold:
        """Place a legal hold, which keeps executions from erasure and retention. A repeated request changes nothing.

        Args:
            name: The hold's name, such as a case number.
            labels: The labels that select the executions, now or later.
            execution_id: The execution to select, instead of `labels`.

        Returns:
            The hold.

        Raises:
            InvalidPayload: An argument is invalid.
            ApiError: The API rejected the request or is unreachable.
        """
        body = encode_body(http.PlaceHold, {"name": name, "labels": labels or {}, "execution_id": execution_id})
        return await self._api.fetch_model(http.Hold, ApiRequest("POST", build_api_path("holds"), body=body))

    async def list_holds(self) -> Page[http.Hold]:
        """List the legal holds.

        Returns:
            The holds of the caller's tenant, or all holds if the caller has no tenant.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        return await self._api.fetch_model(Page[http.Hold], ApiRequest("GET", build_api_path("holds")))

    async def release_hold(self, name: str) -> http.Hold:
        """Release a legal hold.

        Args:
            name: The hold's name.

        Returns:
            The released hold.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        return await self._api.fetch_model(http.Hold, ApiRequest("POST", build_api_path("holds", name, "release")))

    async def get_audit_log(self) -> AuditLog:
        """Read the state of the audit log.

        Returns:
            The latest signed tree head, and the number and age of the entries that it doesn't cover yet.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        return await self._api.fetch_model(AuditLog, ApiRequest("GET", build_api_path("audit")))

    async def export_evidence(
        self,
        subject: str | None = None,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Page[Evidence]:
        """List entries of the audit log, with their payloads and inclusion proofs. This needs the role `auditor`.

        Args:
            subject: The id of the only execution or call to include.
            since: The start of the time range.
            until: The end of the time range.
            limit: The maximum page size.
            cursor: The `next` value of the previous page.

        Returns:
            A page of evidence, oldest first.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        query = {"subject": subject, "limit": limit, "cursor": cursor}
        query |= {"since": since.isoformat() if since else None, "until": until.isoformat() if until else None}
        return await self._api.fetch_model(
            Page[Evidence], ApiRequest("GET", build_api_path("audit", "evidence"), query)
        )
