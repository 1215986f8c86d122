import contextlib
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from recibo import Approval, Breaker, Policy, Retry
from recibo_testing.in_memory.store import InMemoryDatabase
from tests.support.policies import governed_flow
from tests.support.testing_kit.stores import CustomStoreMesh

POLICY_FIELD_FACTORIES = {
    "retry": lambda fields: Retry(**fields),
    "breaker": lambda fields: Breaker(**fields),
    "approval": lambda fields: Approval(**fields),
    "validation": lambda path: getattr(governed_flow, path.partition(":")[2]),
}


class RecordingHandlers:
    def __init__(self):
        self.specialist_inputs, self.effect_inputs, self.replies = [], [], []

    def shout(self, text, ctx):
        self.specialist_inputs.append(text)
        reply = self.replies.pop(0) if self.replies else text.upper()
        if isinstance(reply, Exception):
            raise reply
        return reply

    def pay(self, text, ctx):
        self.effect_inputs.append(text)
        return "paid"


@pytest.fixture
def recording_handlers():
    return RecordingHandlers()


def write_policy_workspace(directory, **rules):
    shutil.copy(Path(governed_flow.__file__), directory / "governed_copy.py")
    flows = {"governed": {"graph": "governed_copy:graph"} | rules}
    workers = {"specialists": {"shout": {"handler": "none:none"}}, "effects": {"pay": {"handler": "none:none"}}}
    (directory / "recibo.yaml").write_text(yaml.safe_dump({"name": "governed", "flows": flows} | workers))
    return directory / "recibo.yaml"


@pytest.fixture(params=["python", "yaml"])
def create_governed_mesh(request, recording_handlers, tmp_path):
    """Yield a factory for a mesh with the specified rules, declared in Python or in recibo.yaml."""
    handlers = {governed_flow.shout: recording_handlers.shout, governed_flow.pay: recording_handlers.pay}

    def create_mesh(*policies, interceptors=(), store=None):
        if request.param == "yaml":
            paths = [f"governed_copy:{name}" for name in interceptors]
            source = {"workspace": write_policy_workspace(tmp_path, policies=list(policies), interceptors=paths)}
        else:
            policy_objects = [
                Policy(
                    **{
                        name: POLICY_FIELD_FACTORIES.get(name, lambda value: value)(value)
                        for name, value in policy.items()
                    }
                )
                for policy in policies
            ]
            graph = governed_flow.build_governed_graph(
                policies=policy_objects, interceptors=[getattr(governed_flow, name)() for name in interceptors]
            )
            source = {"flows": {"governed": graph}}
        return stack.enter_context(CustomStoreMesh(store or InMemoryDatabase(), **source, handlers=handlers))

    with contextlib.ExitStack() as stack:
        yield create_mesh
    sys.modules.pop("governed_copy", None)


def start_governed_flow(mesh, *calls):
    return mesh.start("governed", {"calls": calls})


def get_results(run):
    return run.output["results"]
