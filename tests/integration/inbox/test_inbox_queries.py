"""The inbox's statements, on unencrypted questions that were stored in format 1."""

import json

import psycopg
import pytest

from recibo_api.inbox import text_search
from recibo_api.inbox.open_questions import InboxFilter, InboxReader
from recibo_contracts.calls.models import Principal
from recibo_platform.config.settings import Settings
from recibo_platform.database import migrate
from recibo_platform.database.connection import open_pool
from tests.support.cluster import create_test_database

OFFICER_POLICY = {"roles": ["officer"], "expires": 3600}
ESCALATING_POLICY = OFFICER_POLICY | {"rule": {"escalate_after": 60, "escalate_to": ["boss"]}}
TWO_VOTE_POLICY = OFFICER_POLICY | {"rule": {"count": 2, "excludes_requester": True}}
VOTE = {"by": {"name": "JOSÉ", "roles": ["officer"]}, "at": 1, "approved": True}
# Each question has its input, its policy, its ballot and the seconds until it is due.
QUESTIONS = {
    "plain": ({"note": "100% Paid_Late"}, OFFICER_POLICY, {}, 600),
    "unicode": ({"note": "Straße Núñez İstanbul 한국"}, OFFICER_POLICY, {}, 700),
    "quoted": ({"note": 'C:\\bills "final"'}, OFFICER_POLICY, {}, 800),
    "large": ({"note": "n" * 20_000 + " overdue"}, OFFICER_POLICY, {}, 900),
    "escalating": ({}, ESCALATING_POLICY, {}, -10),
    "escalated": ({}, ESCALATING_POLICY, {"escalated": True}, 500),
    "voted": ({}, TWO_VOTE_POLICY, {"votes": [VOTE]}, 1000),
    "expired": ({}, OFFICER_POLICY, {}, -10),
    "corrupt": ({}, {"roles": 7}, {}, 600),
}
OPEN_NAMES = ["escalated", "plain", "unicode", "quoted", "large", "voted", "escalating"]
"""In the order of expiry."""


def insert_question(connection, number, name):
    input, policy, ballot, due_seconds = QUESTIONS[name]
    execution_id = f"{number:028x}"
    call_id = f"{execution_id}-{0:020x}"
    receipt = {"id": call_id, "kind": "effect", "name": name, "conversation_id": execution_id, "traceparent": ""}
    receipt |= {"policy": policy, "hold": "approval", "ballot": ballot}
    connection.execute(
        "insert into recibo.executions "
        "(id, conversation_id, flow, status, runnable, labels, requested_by, traceparent) "
        """values (%s, %s, 'bills', 'running', false, '{"region": "eu"}', 'Sam', '')""",
        [execution_id, execution_id],
    )
    connection.execute(
        "insert into recibo.calls (id, number, name, receipt, state, hold, due_at, input) "
        "values (%s, 1, %s, %s, 'pending', 'approval', now() + %s * interval '1 second', %s)",
        [call_id, name, json.dumps(receipt), due_seconds, json.dumps(input).encode()],
    )


@pytest.fixture
async def reader(postgres, monkeypatch):
    monkeypatch.setattr(text_search, "BATCH_SIZE", 2)
    settings = Settings(postgres_url=(url := create_test_database(postgres.url)))
    with monkeypatch.context() as patch:
        patch.setattr(migrate, "MIGRATIONS", {1: migrate.MIGRATIONS[1]})
        await migrate.migrate_database(settings)
    with psycopg.connect(url) as connection:
        for number, name in enumerate(QUESTIONS):
            insert_question(connection, number, name)
    await migrate.migrate_database(settings)
    async with open_pool(settings) as pool:
        yield InboxReader(pool)


async def list_names(reader, name="ana", role="officer", *, search=None, waiting_for=None):
    """Return the names of the items on all pages, and check each page's total."""
    principal, pages = Principal(name=name, roles=(role,)), []
    inbox_filter = InboxFilter(search, None, None, None, {}, waiting_for)
    while not pages or pages[-1].next:
        cursor = pages[-1].next if pages else None
        pages.append(await reader.list_items(principal, principal, inbox_filter, "expiry", cursor, 3))
    names = [item.name for page in pages for item in page.items]
    assert {(page.total, page.unsearched_count) for page in pages} == {(len(names), 0)}
    return names


async def test_questions_of_format_1_are_listed_by_role_voter_and_expiry(reader):
    for role in ("officer", "officer:bills"):
        assert await list_names(reader, role=role, waiting_for="me") == OPEN_NAMES
    assert await list_names(reader, role="officer:wires") == []
    assert await list_names(reader, role="boss") == ["escalated"]
    assert await list_names(reader, role="viewer:bills", waiting_for="others") == OPEN_NAMES
    for name in ("josé", "JOSÉ", "sam"):
        assert await list_names(reader, name, waiting_for="others") == ["voted"], name


async def test_a_search_finds_words_in_any_case_encoding_and_size(reader):
    expected_names = {
        "REGION=EU sam": OPEN_NAMES,
        "% paid_late": ["plain"],
        "p_id": [],
        "STRASSE núñez": ["unicode"],
        "nunez istanbul 한국": ["unicode"],
        "nu\u0301n\u0303ez": ["unicode"],
        "하": [],
        "páid \uff11\uff10\uff10": ["plain"],
        'c:\\bills "final"': ["quoted"],
        "overdue region=eu": ["large"],
        "overdue paid": [],
    }
    for search, names in expected_names.items():
        assert await list_names(reader, search=search) == names, search
