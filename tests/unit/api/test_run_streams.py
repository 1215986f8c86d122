from dataclasses import replace
from datetime import UTC, datetime

import pytest

from recibo_api.agent_server.runs.events import GraphEvent, StreamGap
from recibo_api.agent_server.runs.message_sequencer import MAX_PENDING_BYTES, MessageSequencer
from recibo_api.agent_server.runs.models import Run, RunDetails
from recibo_api.agent_server.runs.webhook_urls import is_allowed_url
from recibo_contracts.run_streams import RunStreamMessage

NOW = datetime.now(UTC)
RUN = Run(
    thread_id="t",
    conversation_id="t",
    execution_id="0" * 28,
    segment=0,
    details=RunDetails(assistant_id="a"),
    created_at=NOW,
    updated_at=NOW,
    status="success",
    has_started=True,
)


def build_attempt(attempt, tokens, *, is_first=False):
    """Return the messages of an attempt that ends cleanly, with one event for each of `tokens`."""
    return [
        RunStreamMessage(v=1, attempt=attempt, number=0, is_first_attempt=is_first).encode(),
        *(
            RunStreamMessage(v=1, attempt=attempt, number=number, name="custom").encode(token.encode())
            for number, token in enumerate(tokens, 1)
        ),
        RunStreamMessage(v=1, attempt=attempt, number=len(tokens) + 1, is_last=True).encode(),
    ]


def create_sequencer(run=RUN):
    sequencer = MessageSequencer()
    sequencer.start_run(run, None)
    return sequencer


def deliver(sequencer, messages):
    for message in messages:
        sequencer.add_message(message)
    return "".join(event.data.decode() for event in sequencer.drain_events() if isinstance(event, GraphEvent))


def test_a_replay_fills_a_hole_without_a_duplicate():
    sequencer, messages = create_sequencer(), build_attempt(0, "abc", is_first=True)
    assert deliver(sequencer, messages[:2] + messages[3:]) == "a"
    assert sequencer.has_hole
    assert deliver(sequencer, messages) == "bc"
    assert sequencer.is_complete(RUN)


def test_a_stream_with_no_last_message_is_incomplete():
    sequencer = create_sequencer()
    assert deliver(sequencer, build_attempt(0, "ab", is_first=True)[:-1]) == "ab"
    assert not sequencer.is_complete(RUN)


def test_an_attempt_that_is_lost_entirely_is_a_hole():
    run = replace(RUN, resumed_attempts=(5, 9))
    sequencer = create_sequencer(run)
    assert deliver(sequencer, build_attempt(0, "a", is_first=True) + build_attempt(9, "c")) == "a"
    assert sequencer.has_hole
    assert sequencer.skip_hole()
    assert deliver(sequencer, []) == "c"
    assert sequencer.is_complete(run)


def test_a_run_gets_only_the_attempts_of_its_segment():
    run = replace(RUN, segment=1, first_event=4, last_event=8, resumed_attempts=(5, 9))
    sequencer = create_sequencer(run)
    messages = build_attempt(0, "a", is_first=True) + build_attempt(5, "b") + build_attempt(9, "c")
    assert deliver(sequencer, messages) == "b"
    assert sequencer.is_complete(run)


def test_a_slow_reader_drops_messages_and_gets_them_from_a_replay():
    tokens = [letter * (MAX_PENDING_BYTES // 2) for letter in "abcd"]
    sequencer, messages = create_sequencer(), build_attempt(0, tokens, is_first=True)
    assert deliver(sequencer, messages) == ""
    assert sequencer.has_hole
    assert "".join(deliver(sequencer, [message]) for message in messages) == "".join(tokens)


def test_a_dropped_event_is_reported():
    sequencer = create_sequencer()
    sequencer.add_message(build_attempt(0, "", is_first=True)[0])
    sequencer.add_message(RunStreamMessage(v=1, attempt=0, number=1, name="values", part_count=0).encode())
    assert list(sequencer.drain_events()) == [StreamGap("too_large", "values")]


@pytest.mark.parametrize(
    ("url", "is_allowed"),
    [
        ("http://127.0.0.1:1/hooks?key=1", True),
        ("http://127.0.0.1:1/hooks/a", True),
        ("http://127.0.0.1:1/hooks-b", False),
        ("http://127.0.0.1:1/hooks/../b", False),
        ("http://127.0.0.1:1/hooks/%2e%2e/b", False),
        ("http://127.0.0.1:12/hooks", False),
        ("https://127.0.0.1:1/hooks", False),
    ],
)
def test_a_webhook_must_be_under_an_allowed_url(url, is_allowed):
    assert is_allowed_url(url, ["http://127.0.0.1:1/hooks"]) is is_allowed
