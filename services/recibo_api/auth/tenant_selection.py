"""Limits a request to the tenant that its `Recibo-Tenant` header names."""

import re

from recibo_contracts.calls.models import INTEGRATION_ROLE, Principal
from recibo_contracts.errors import Forbidden, InvalidPayload
from recibo_contracts.tenants import TENANT_HEADER, TENANT_PATTERN, TENANT_RULE


def select_tenant(principal: Principal, tenant: str) -> Principal:
    """Return `principal` as a principal of `tenant`. Raise `Forbidden` if that would give it more access."""
    if not re.fullmatch(TENANT_PATTERN, tenant):
        raise InvalidPayload(f"The header {TENANT_HEADER} must be {TENANT_RULE}.")
    if principal.tenant not in (None, tenant):
        raise Forbidden(f"The header {TENANT_HEADER} is '{tenant}', but {principal.name} belongs to another tenant.")
    if principal.tenant is None:
        # A starter would otherwise get the executions of its namesake in the tenant, and the tenant's Store.
        privileged_roles = (INTEGRATION_ROLE, "operator")
        starter_flows = principal.get_granted_flows(("starter",))
        if not all(principal.resolve_roles((flow,)).has_any_role(privileged_roles) for flow in starter_flows):
            raise Forbidden(
                f"A starter needs the role {' or '.join(privileged_roles)} to send the header {TENANT_HEADER}, "
                f"which {principal.name} lacks."
            )
    return principal.model_copy(update={"tenant": tenant})
