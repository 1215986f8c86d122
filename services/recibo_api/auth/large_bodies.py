"""Authorizes a large body on a route whose required role depends on that body, or on the question that it answers."""

from recibo_api.auth.roles import STARTER_ROLES
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Forbidden
from recibo_platform.database.access_scope import AccessScope
from recibo_platform.engine.read_models import ReadModels
from recibo_platform.runtime.request_memory import MAX_UNBUDGETED_BODY_BYTES


async def authorize_large_body(read_models: ReadModels, principal: Principal) -> None:
    """Raise `Forbidden` unless `principal` may start an execution or answer an open question."""
    if principal.has_any_grant(STARTER_ROLES):
        return
    page = await read_models.list_questions(
        None, None, 1, AccessScope(tenant=principal.tenant, question_grants=principal.roles)
    )
    if not (page.items or page.next):
        raise Forbidden(
            f"A body above {MAX_UNBUDGETED_BODY_BYTES:,} bytes needs the role {' or '.join(STARTER_ROLES)}, or one "
            f"that an open question names, which {principal.name} lacks."
        )
