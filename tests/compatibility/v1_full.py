"""The workspace and the executions of `v1_full.sql`, which later dumps also have. The writer and the tests share it."""

import base64
import shutil
from pathlib import Path

from tests.support.cluster import build_worker_entry

DIRECTORY = Path(__file__).parent
FLOWS = DIRECTORY / "v1_full_flows.py"
ENCRYPTION_KEY = base64.b64encode(bytes(range(32))).decode()
WORKERS = {
    **{name: build_worker_entry(name) for name in ("pay", "pay-again", "pay-lookup")},
    **{name: ("specialists", {"handler": f"handlers:handle_{name}"}) for name in ("work", "analyst", "critic")},
    "refund": ("effects", {"handler": "handlers:handle_refund"}),
    "assistant": ("specialists", {"agent": {"role": "Echo", "driver": "handlers:driver", "memory": {"turns": 2}}}),
}
# For each kind of plan, the turn at which its unfinished execution waits.
PENDING_TURNS = {
    "deliberation": "review/critic/2",
    "loop": "route/critic/2",
    "critique": "critique/critic/2",
    "vote": "vote/critic/1",
    "workflow": "draft/analyst/2",
    "map-reduce": "3",
    "composite": "critique/critic/2",
}


def copy_handlers(mesh):
    shutil.copy(DIRECTORY / "v1_full_handlers.py", mesh.workspace_directory / "handlers.py")


def start_execution(client, flow, tag):
    """Start the execution labelled `tag`. The tag is also its idempotency key, so a repeat returns the same one."""
    conversation_id = tag
    if flow == "map-reduce":
        input = {"input": [{"tag": f"{tag}/{index}"} for index in range(1, 5)]}
    elif flow in PENDING_TURNS:
        input = {"input": tag}
    elif flow in ("chat", "agent"):
        input, conversation_id = {"messages": [tag]}, flow
    else:
        input = {"tag": tag}
    return client.start(flow, input, conversation_id=conversation_id, labels={"tag": tag}, key=tag).execution_id


def read_executions(client, tenant=None):
    """Return all that the API reports about each execution of `tenant` that has a tag, by its tag."""
    return {
        execution.labels["tag"]: _read_execution(client, execution)
        for execution in client.executions(limit=1000).items
        if execution.tenant == tenant and "tag" in execution.labels
    }


def _read_execution(client, execution):
    execution_id = execution.execution_id
    records = {
        "calls": client.calls(execution_id, limit=1000).items,
        "events": client.events(execution_id, follow=False),
        "questions": client.questions(execution_id=execution_id).items,
        "checkpoints": client.checkpoints(execution_id, limit=1000).items,
    }
    # The text of `attention` and the answer schema of a question are generated on each read, not stored.
    generated = {"attention": {"message", "next_step", "actions"}, "answer_schema": {"description", "properties"}}
    return {
        "execution": client.execution(execution_id).model_dump(mode="json", exclude=generated),
        "conversation": client.conversation(execution.conversation_id).model_dump(mode="json"),
        **{
            name: [item.model_dump(mode="json", exclude=generated) for item in items] for name, items in records.items()
        },
    }
