"""Routes that read the audit log."""

from typing import Annotated

from fastapi import Depends, Query, Response
from pydantic import AwareDatetime

from recibo_api.auth.access_control import get_scope
from recibo_api.auth.roles import GlobalViewer, RoleRequirement
from recibo_api.readers.budgeted_session import BudgetedSession
from recibo_api.routers.common import ApiRequest, PageLimit, build_json_response, create_router
from recibo_contracts import http
from recibo_contracts.calls.models import Principal
from recibo_platform.audit import export

router = create_router()

AUDITOR_ROLES = ("auditor",)
Auditor = Annotated[Principal, Depends(RoleRequirement(AUDITOR_ROLES))]


@router.get("/audit", operation_id="get_audit_log", response_model=http.AuditLog)
async def get_audit_log(request: ApiRequest, _: GlobalViewer) -> Response:
    """Return the latest signed tree head, and the entries that it doesn't cover yet."""
    return build_json_response(await export.get_log_state(request.dependencies.database))


@router.get("/audit/evidence", operation_id="list_evidence", response_model=http.Page[http.Evidence])
async def list_evidence(
    request: ApiRequest,
    principal: Auditor,
    subject: Annotated[
        str | None, Query(pattern=r"^[0-9a-f]{28}(-[0-9a-f]{20})?$", description="An execution's or a call's id.")
    ] = None,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$")] = None,
    limit: PageLimit = 100,
) -> Response:
    """List the entries in the caller's scope, oldest first, with their payloads and inclusion proofs."""
    session, scope = BudgetedSession(request.dependencies.database), get_scope(principal, AUDITOR_ROLES)
    page = await export.list_evidence(session, scope, subject, (since, until), int(cursor) if cursor else None, limit)
    return build_json_response(page)
