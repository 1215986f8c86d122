"""Channel versions are compared as strings, also with those that format 1 stored."""

import pytest

from recibo_orchestrator.langgraph_integration.checkpointer import BufferedCheckpointer
from recibo_orchestrator.langgraph_integration.serializer import StateSerializer


@pytest.mark.parametrize("initial_version", [None, "00000007.fcb5d581aa", "00000998.fcb5d581aa"])
async def test_each_version_is_greater_than_the_previous_one(initial_version):
    checkpointers = [BufferedCheckpointer(None, StateSerializer({}), None, "thread", {}) for _ in range(3)]
    version = initial_version
    for step in range(1100):
        previous_version, version = version, checkpointers[step % 3].get_next_version(version, None)
        assert version > (previous_version or "")
