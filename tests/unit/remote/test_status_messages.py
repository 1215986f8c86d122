"""A remote agent's status messages become progress reports."""

from types import SimpleNamespace

import pytest

from recibo_worker.handlers.remote.a2a_task_client import A2aTaskClient


@pytest.mark.parametrize(
    ("message_count", "expected_tail"),
    [(100, []), (101, ["101"]), (250, ["[Progress notes dropped: 149]", "250"])],
)
async def test_messages_over_the_limit_are_replaced_by_their_count_and_the_last(
    monkeypatch, message_count, expected_tail
):
    progress_messages = []
    context = SimpleNamespace(progress=progress_messages.append, relay=SimpleNamespace(task=None))
    task_client = A2aTaskClient(SimpleNamespace(name="agent", sanitize_text=str), None, context)

    async def receive_messages_and_fail():
        for number in range(1, message_count + 1):
            task_client._task_state = SimpleNamespace(status_text=str(number), is_in_progress=True)
            task_client._report_status_text()
        raise ValueError("The stream is malformed.")

    monkeypatch.setattr(task_client, "_connect", receive_messages_and_fail)
    with pytest.raises(Exception, match="malformed"):
        await task_client.run(list)
    assert progress_messages == [*map(str, range(1, 101)), *expected_tail]
