"""Copies a thread's metadata and its current branch to a new thread."""

import uuid

from recibo_api.agent_server.metadata import encode_metadata
from recibo_api.agent_server.threads import service as thread_service
from recibo_api.agent_server.threads.resolver import Thread, resolve_thread
from recibo_api.auth.access_control import require_flow_role
from recibo_api.auth.roles import STARTER_ROLES
from recibo_api.dependencies import ApiDependencies
from recibo_contracts.calls.models import Principal
from recibo_contracts.ids import generate_execution_id
from recibo_contracts.tenants import qualify_conversation_id
from recibo_platform.engine.executions.conversation_copies import copy_conversation
from recibo_platform.engine.executions.execution_service import ExecutionRequest
from recibo_platform.observability import tracing


async def copy_thread(dependencies: ApiDependencies, principal: Principal, source: Thread) -> Thread:
    thread_id = str(uuid.uuid4())
    _, metadata = await thread_service.authorize_creation(principal, thread_id, source.metadata)
    encode_metadata(metadata)
    if source.flow:
        require_flow_role(principal, STARTER_ROLES, source.flow)
        request = ExecutionRequest(
            generate_execution_id(),
            source.flow,
            thread_id,
            b"null",
            {},
            principal.name,
            None,
            None,
            tracing.start_trace(None),
            requested_via=principal.via,
            tenant=principal.tenant,
            requester_display_name=principal.display_name,
        )

        async def store_copy() -> None:
            async with dependencies.database.transaction() as session:
                await copy_conversation(session, dependencies.execution_service, source.conversation_id, request)

        await dependencies.row_locks.run_request(source.conversation_id, store_copy)
    conversation_id = qualify_conversation_id(principal.tenant, thread_id)
    await thread_service.insert_thread(dependencies, principal, thread_id, conversation_id, metadata)
    return await resolve_thread(dependencies, principal, thread_id)
