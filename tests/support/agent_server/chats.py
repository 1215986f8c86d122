"""A thread of the flows in `state_flows.py`, driven through the real SDK."""

import json
import uuid
from pathlib import Path

from recibo_platform.audit.digests import generate_salt
from tests.support.waiting import wait_until

STATE_FLOWS = Path(__file__).with_name("state_flows.py")


class Chat:
    """`{tag}` in a message is replaced with a tag that is unique to this thread, by which payments are counted."""

    def __init__(self, mesh, sdk, flow="agent", thread_id=None, tag=None):
        self.mesh, self.sdk, self.flow = mesh, sdk, flow
        self.id = thread_id or sdk.threads.create(metadata={"graph_id": flow})["thread_id"]
        self.tag = tag or uuid.uuid4().hex

    def use_client(self, sdk):
        return Chat(self.mesh, sdk, self.flow, self.id, self.tag)

    def build_input(self, text):
        return {"messages": [{"role": "user", "content": text.format(tag=self.tag)}]}

    def run(self, text=None, **options):
        options = options if text is None else options | {"input": self.build_input(text)}
        return self.sdk.runs.wait(self.id, self.flow, **options)

    def start(self, text, **options):
        return self.sdk.runs.create(self.id, self.flow, input=self.build_input(text), **options)["run_id"]

    def decide(self, decision="approve", **command):
        """Resume as `root`, who has every role. The answer has the id of the waiting interrupt, if there is one."""
        answer = {"decisions": [{"type": decision}]}
        command["resume"] = {interrupt["id"]: answer for interrupt in self.get_state()["interrupts"]} or answer
        return self.run(command=command, headers={"Authorization": "Bearer token-root"})

    def update(self, values, **options):
        return self.sdk.threads.update_state(self.id, values, **options)["checkpoint"]

    def get_state(self, **options):
        return self.sdk.threads.get_state(self.id, **options)

    def get_history(self, **options):
        return self.sdk.threads.get_history(self.id, **{"limit": 100} | options)

    def list_messages(self):
        return self.get_state()["values"]["messages"]

    def find_checkpoint_before(self, message):
        """Return the checkpoint that `useStream` sends in order to edit or regenerate `message`."""
        for state in reversed(self.get_history()):
            if any(item["id"] == message["id"] for item in state["values"].get("messages", ())):
                return state["parent_checkpoint"]
        raise AssertionError(f"No state has the message {message}.")

    def count_payments(self, suffix="", name=None):
        requests = self.mesh.target.list_handler_requests(self.tag + suffix)
        return sum(name in (None, request.name) for request in requests)

    def get_latest_execution_id(self):
        query = "select id from recibo.executions where conversation_id = %s order by turn desc limit 1"
        return self.mesh.execute_sql(query, self.id)[0][0]

    def list_audited_editors(self):
        """An editor who isn't an operator is named in the private detail, which follows the salt in `secret`."""
        query = "select entry::text, secret from recibo.audit_queue where subject = %s order by id"
        rows = self.mesh.execute_sql(query, self.get_latest_execution_id())
        return [
            entry.get("by") or json.loads(secret[len(generate_salt()) :])["by"]
            for entry_json, secret in rows
            if (entry := json.loads(entry_json)) and entry["name"] == "update_state"
        ]

    def wait_for_signal_wait(self):
        query = "select id from recibo.calls where left(id, 28) = %s and wait_reason = 'signal'"
        wait_until(lambda: self.mesh.execute_sql(query, self.get_latest_execution_id()))


def get_reply(values):
    """Return the text of every message that the model had received when it last replied."""
    return values["messages"][-1]["content"]
