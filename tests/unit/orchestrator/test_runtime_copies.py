"""`replace_fields` must be interchangeable with `dataclasses.replace` for LangGraph's runtime classes."""

import dataclasses

import pytest
from langgraph.runtime import ExecutionInfo, Runtime

from recibo_orchestrator.langgraph_integration.patches.runtime_copies import replace_fields


@dataclasses.dataclass(frozen=True, kw_only=True)
class TenantRuntime(Runtime):
    tenant: str


@pytest.mark.parametrize(
    "original",
    [
        ExecutionInfo("checkpoint", "namespace", "task", thread_id="thread"),
        Runtime(context={"caller": "ada"}, previous=1),
        TenantRuntime(tenant="acme"),
    ],
    ids=lambda original: type(original).__name__,
)
def test_replace_fields_matches_dataclasses_replace(original):
    unchanged = dataclasses.replace(original)
    for field in dataclasses.fields(original):
        for value in (object(), getattr(original, field.name)):
            changes = {field.name: value}
            assert replace_fields(original, **changes) == dataclasses.replace(original, **changes)
    assert original == unchanged
    with pytest.raises(TypeError, match="unknown_field"):
        replace_fields(original, unknown_field=1)


@pytest.mark.parametrize("cls", [ExecutionInfo, Runtime])
def test_a_runtime_class_is_frozen_and_only_assigns_its_fields(cls):
    assert cls.__dataclass_params__.frozen
    assert not hasattr(cls, "__post_init__")
    assert cls.__init__.__code__.co_filename == "<string>"  # `dataclasses` generated it.
    assert all(field.init for field in dataclasses.fields(cls))
