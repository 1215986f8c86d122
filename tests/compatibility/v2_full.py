"""What `v2_full.sql` adds to the workspace of `v1_full.py`, shared by the script that writes it and by its tests."""

import base64
import shutil

from langgraph_sdk import get_sync_client

from recibo import Client
from tests.compatibility import v1_full
from tests.support.cluster import list_flow_names

FLOWS = v1_full.DIRECTORY / "v2_full_flows.py"
AUDIT_KEY = base64.b64encode(bytes(range(32, 64))).decode()
TENANT = "acme"
THREAD_ID = "00000000-0000-4000-8000-000000000001"
WORKERS = v1_full.WORKERS | {
    "clerk": ("specialists", {"handler": f"{FLOWS.stem}:handle_clerk", "effects": ["pay", "refund"]})
}


def prepare_workspace(mesh):
    v1_full.copy_handlers(mesh)
    shutil.copy(FLOWS, mesh.workspace_directory)
    for name in list_flow_names(FLOWS):
        mesh.workspace["flows"][name.replace("_", "-")] = {"graph": f"{FLOWS.stem}:{name}"}
    mesh.save_workspace()
    mesh.env["RECIBO_AUDIT_KEYS"] = AUDIT_KEY


def create_sdk_client(mesh):
    return get_sync_client(url=mesh.get_replica("api").url, api_key="token-root", timeout=60)


def create_tenant_client(mesh):
    return Client(mesh.get_replica("api").url, "token-root", tenant=TENANT)


def read_resources(mesh):
    """Return what the API reports about the tenant, the legal holds and the resources of the Agent Server API."""
    with create_sdk_client(mesh) as sdk, create_tenant_client(mesh) as tenant_client:
        [assistant] = sdk.assistants.search(metadata={"stored": True}, graph_id="thread")
        return {
            "tenant": v1_full.read_executions(tenant_client, TENANT),
            "holds": [hold.model_dump(mode="json") for hold in mesh.client.list_holds().items],
            "assistant": assistant,
            "assistant_versions": sdk.assistants.get_versions(assistant["assistant_id"]),
            "thread": sdk.threads.get(THREAD_ID),
            "history": sdk.threads.get_history(THREAD_ID),
            "runs": sdk.runs.list(THREAD_ID),
            "crons": [cron | {"now": None} for cron in sdk.crons.search()],  # `now` is the time of the request.
            "item": sdk.store.get_item(["profiles", "ana"], "language"),
        }
