"""Appends, retention and verification on a database with no running service."""

import asyncio
import json

import psycopg
import pytest

from recibo_contracts import http
from recibo_contracts.calls.models import CallPolicy, Principal, Receipt
from recibo_contracts.errors import Unavailable
from recibo_platform.audit import appender
from recibo_platform.audit.actions import build_action, record_action
from recibo_platform.audit.appender import UntrustedLog, append_batch
from recibo_platform.audit.merkle import encode_hashes, hash_leaf
from recibo_platform.audit.verification import DatabaseVerifier
from recibo_platform.config.settings import Settings
from recibo_platform.database.key_rotation import rotate_keys
from recibo_platform.database.migrate import migrate_database, open_database
from recibo_platform.encryption.audit_keys import audit_keyring
from recibo_platform.encryption.keyring import keyring
from recibo_platform.engine.calls.call_service import serialize_receipt
from recibo_platform.engine.legal_holds import place_hold, release_hold
from recibo_platform.engine.restore import mark_restored
from recibo_platform.engine.retention import prune_conversations
from tests.compatibility import v1_full
from tests.compatibility.full_dumps import V1_DUMP
from tests.support.audit.helpers import AUDIT_KEY, derive_public_key
from tests.support.cluster import create_test_database
from tests.support.operations.helpers import run_postgres_tool
from tests.support.payloads.keys import generate_key

OPERATOR = Principal(name="olga", roles=("operator",))
TABLES = "recibo.audit_queue, recibo.audit_entries, recibo.audit_head, recibo.calls, recibo.executions, "
TABLES += "recibo.legal_holds"


class Log:
    def __init__(self, settings, database):
        self.settings, self.database = settings, database

    def execute_sql(self, statement, *values):
        with psycopg.connect(self.settings.get_server_url("postgres")) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else []

    def settle_effect(self, number, state="completed", **fields):
        """Insert a completed execution of 1970 with one effect, and return the effect's id."""
        call_id = f"{number:028x}-{'0' * 20}"
        receipt = Receipt(call_id, "effect", "pay", call_id[:28], "", CallPolicy(), state=state, **fields)
        self.execute_sql(
            "insert into recibo.executions (id, conversation_id, turn, flow, status, runnable, labels, requested_by, "
            "traceparent, ended_at) values (%s, %s, 0, 'pay', 'completed', false, '{}', 'sam', '', 'epoch')",
            *[call_id[:28]] * 2,
        )
        self.execute_sql(
            "insert into recibo.calls (id, number, name, receipt, state, input) "
            "values (%s, 1, 'pay', %s, 'running', '1')",
            call_id,
            serialize_receipt(receipt).decode(),
        )
        self.execute_sql("update recibo.calls set state = %s, settled_at = now() where id = %s", state, call_id)
        return call_id

    async def append_all(self):
        head, has_more = await append_batch(self.database)
        return await self.append_all() if has_more else head

    async def append_actions(self, count):
        for number in range(count):
            await record_action(self.database, "pause", OPERATOR, f"schedule:{number}")
        return await self.append_all()

    async def list_findings(self, heads=None, key=AUDIT_KEY):
        verifier = DatabaseVerifier(self.settings, {derive_public_key(key)})
        return [finding async for finding in verifier.verify_database(heads and [head.encode() for head in heads])]

    async def list_kinds(self, heads=None, key=AUDIT_KEY):
        return [finding[:2] for finding in await self.list_findings(heads, key)]


@pytest.fixture(scope="module")
def settings(postgres):
    settings = Settings(postgres_url=create_test_database(postgres.url), audit_keys=AUDIT_KEY)
    asyncio.run(migrate_database(settings))
    return settings


@pytest.fixture(autouse=True)
def reset_keyrings():
    yield
    audit_keyring.load_keys("")
    keyring.load_keys("")


@pytest.fixture
async def log(settings):
    async with open_database(settings) as database:
        log = Log(settings, database)
        log.execute_sql(f"truncate {TABLES}")
        await log.append_all()
        yield log


@pytest.mark.parametrize(
    ("statement", "kind", "message"),
    [
        ("delete from recibo.audit_entries where index in (1, 2)", "removed", "Entries 1 to 2 are missing."),
        ("delete from recibo.audit_entries where index = 4", "removed", "Entry 4 is missing."),
        ("update recibo.audit_entries set entry = '{}' where index = 3", "altered", "Entry 3 doesn't match"),
        ("update recibo.audit_entries set at = 'epoch' where index = 3", "altered", "time of entry 3"),
        ("update recibo.audit_entries set index = 5 where index = 4", "inserted", "covers entry 5"),
        ("update recibo.audit_head set head = replace(head, 'e\":5', 'e\":4')", "altered", "tree head was changed"),
        ("delete from recibo.audit_head", "removed", "There is no tree head."),
    ],
)
async def test_verification_names_a_changed_entry(log, statement, kind, message):
    await log.append_actions(5)
    log.execute_sql(statement)
    finding, *_ = await log.list_findings()
    assert finding.kind == kind and message in finding.message


@pytest.mark.parametrize(("index", "message"), [(2, "entries 2 to 3"), (4, "the signed root differs")])
async def test_an_entry_that_is_replaced_with_its_hash_is_detected_and_never_endorsed(log, index, message):
    await log.append_actions(5)
    entry = build_action("resume", OPERATOR, "schedule:other").entry
    log.execute_sql(
        "update recibo.audit_entries set entry = %s, hashes = %s, subject = 'schedule:other', at = %s where index = %s",
        *(entry, encode_hashes([hash_leaf(entry.encode())]), json.loads(entry)["at"], index),
    )
    (finding,) = await log.list_findings()
    assert message in finding.message
    await log.append_actions(1)
    assert await log.list_kinds() == [("altered", "log")]
    log.execute_sql("update recibo.audit_head set frontier = %s", encode_hashes([bytes(32)] * 2))
    log.execute_sql("update recibo.audit_entries set hashes = ''")
    with pytest.raises(UntrustedLog, match="doesn't match the signed root"):
        await log.append_all()


async def test_appends_stop_without_the_head_and_continue_from_a_copy_of_it(log):
    head = await log.append_actions(3)
    log.execute_sql("delete from recibo.audit_head")
    with pytest.raises(UntrustedLog, match="No signed tree head covers entry 2"):
        await log.append_actions(1)
    log.execute_sql("insert into recibo.audit_head values (1, %s, '')", head)
    assert json.loads(await log.append_all())["size"] == 4
    assert await log.list_kinds([head]) == []


async def test_truncation_is_detected_from_an_earlier_head_unless_an_operator_recorded_a_restore(log):
    backup_head = await log.append_actions(2)
    (backup,) = log.execute_sql("select head, frontier from recibo.audit_head")
    heads = [backup_head, await log.append_actions(3)]
    log.execute_sql("delete from recibo.audit_entries where index >= 2")
    log.execute_sql("update recibo.audit_head set head = %s, frontier = %s", *backup)
    assert await log.list_kinds() == []
    assert await log.list_kinds(heads) == [("removed", "log")]
    await mark_restored(Settings(postgres_url=log.settings.postgres_url))  # An unsigned record proves nothing.
    assert await log.list_kinds(heads) == [("removed", "log")]
    await mark_restored(log.settings)
    heads.append(await log.append_actions(4))
    assert await log.list_kinds(heads) == [("restored", "log")]


async def test_retention_leaves_a_verifiable_log_but_excuses_no_earlier_deletion(log):
    expired_id, deleted_id = log.settle_effect(1), log.settle_effect(2)
    await log.append_all()
    queued_id, deleted_queued_id = log.settle_effect(3), log.settle_effect(4)
    log.execute_sql("delete from recibo.calls where id in (%s, %s)", deleted_id, deleted_queued_id)
    expected = [("removed", deleted_id), ("removed", deleted_queued_id)]
    assert await log.list_kinds() == expected
    assert await prune_conversations(log.database, 60, "") == (4, None)
    await log.append_all()
    assert await log.list_kinds() == expected
    rows = log.execute_sql("select subject from recibo.audit_entries where entry ->> 'state' = 'completed' order by 1")
    assert rows == [(expired_id,), (deleted_id,), (queued_id,)]
    assert log.execute_sql("select 1 from recibo.audit_entries where secret is not null") == []


@pytest.mark.parametrize("forger_keys", ["", generate_key()], ids=["unsigned", "other_key"])
async def test_a_row_that_is_deleted_with_sql_cannot_pass_as_erased(log, forger_keys):
    call_id = log.settle_effect(1)
    await log.append_all()
    audit_keyring.load_keys(forger_keys)
    tombstone = build_action("erase_execution", OPERATOR, call_id[:28])
    audit_keyring.load_keys(AUDIT_KEY)
    log.execute_sql("delete from recibo.calls; update recibo.audit_entries set secret = null")
    log.execute_sql("insert into recibo.audit_queue (subject, entry) values (%s, %s)", *tombstone[:2])
    await log.append_all()
    assert await log.list_kinds() == [("inserted", call_id[:28]), ("removed", call_id)]


async def test_a_resolution_that_no_operator_signed_is_detected(log):
    forged_id, resolved_id = (log.settle_effect(number, resolved_by="olga") for number in (1, 2))
    await record_action(log.database, "resolve", OPERATOR, forged_id, {"outcome": "not_applied"})
    await record_action(log.database, "resolve", OPERATOR, resolved_id, {"outcome": "applied"})
    await log.append_all()
    assert await log.list_kinds() == [("inserted", forged_id)]


@pytest.mark.parametrize("state", ["failed", "in_doubt"])
async def test_a_change_of_state_does_not_conceal_a_changed_input(log, state):
    altered_id, edited_id = log.settle_effect(1, state), log.settle_effect(2, state)
    await log.append_all()
    log.execute_sql("update recibo.calls set requested = input where id = %s", edited_id)
    log.execute_sql("update recibo.calls set input = '2', state = 'cancelled'")
    await log.append_all()
    assert await log.list_kinds() == [("altered", altered_id)]


async def test_a_queued_call_cannot_be_postponed_indefinitely(log):
    log.settle_effect(1)
    log.execute_sql("update recibo.audit_queue set retry_at = 'infinity'")
    assert json.loads(await log.append_all())["size"] == 1


async def test_a_hold_that_is_changed_with_sql_is_detected(log):
    for name in ("altered", "deleted", "released", "retained"):
        await place_hold(log.database, http.PlaceHold(name=name, labels={"customer": "17"}), OPERATOR)
    await release_hold(log.database, "released", OPERATOR)
    tenant_operator = OPERATOR.model_copy(update={"tenant": "acme"})
    await place_hold(log.database, http.PlaceHold(name="deleted", labels={"a": "b"}), tenant_operator)
    assert await log.list_kinds() == []
    await log.append_all()
    log.execute_sql("delete from recibo.legal_holds where name = 'deleted' and tenant = ''")
    log.execute_sql("update recibo.legal_holds set labels = %s where name = 'altered'", '{"other": "17"}')
    assert await log.list_kinds() == [("altered", "hold:altered"), ("removed", "hold:deleted")]


async def test_a_damaged_row_delays_no_other_and_is_appended_after_its_repair(log, monkeypatch):
    monkeypatch.setattr(appender, "BATCH_SIZE", 1)
    damaged_id, intact_id = log.settle_effect(1), log.settle_effect(2)
    replace_state = "update recibo.calls set receipt = replace(receipt::text, %s, %s)::json where id = %s"
    log.execute_sql(replace_state, "completed", "unknown", damaged_id)
    await log.append_all()
    assert log.execute_sql("select subject from recibo.audit_entries") == [(intact_id,)]
    assert await log.list_kinds() == [("damaged", damaged_id)]
    log.execute_sql(replace_state, "unknown", "completed", damaged_id)
    log.execute_sql("update recibo.audit_queue set retry_at = now()")
    assert json.loads(await log.append_all())["size"] == 2
    assert await log.list_kinds() == []


async def test_only_the_new_public_key_is_needed_after_a_rotation_and_the_old_key_is_retired(log):
    old_head, new_key = await log.append_actions(1), generate_key()
    audit_keyring.load_keys(new_key)
    with pytest.raises(UntrustedLog, match="Add the previous key"):
        await log.append_all()
    for keys in (f"{new_key},{derive_public_key(AUDIT_KEY)}", new_key):
        audit_keyring.load_keys(keys)
        await log.append_actions(1)
    assert await log.list_kinds([old_head], new_key) == []
    audit_keyring.load_keys(AUDIT_KEY)
    await record_action(log.database, "resume", OPERATOR, "schedule:late")
    assert await log.list_kinds(key=new_key) == [("inserted", "schedule:late")]


async def test_a_service_without_the_key_performs_no_action_and_deletes_nothing(log):
    log.settle_effect(1)
    audit_keyring.load_keys("")
    with pytest.raises(Unavailable, match="RECIBO_AUDIT_KEYS"):
        await record_action(log.database, "pause", OPERATOR, "schedule:daily")
    with pytest.raises(Unavailable, match="RECIBO_AUDIT_KEYS"):
        await prune_conversations(log.database, 60, "")
    assert log.execute_sql("select count(*) from recibo.audit_queue join recibo.calls on calls.id = subject") == [(1,)]
    log.execute_sql("delete from recibo.audit_head")  # While the log is off, retention also empties the queue.
    await prune_conversations(log.database, 60, "")
    assert log.execute_sql("select 1 from recibo.audit_queue") == []


async def test_effects_of_format_1_enter_the_log_and_survive_an_encryption_key_rotation(postgres):
    url = create_test_database(postgres.url)
    run_postgres_tool("psql", "--quiet", "--set=ON_ERROR_STOP=1", url, input=V1_DUMP.path.read_bytes())
    settings = Settings(postgres_url=url, audit_keys=AUDIT_KEY, encryption_keys=v1_full.ENCRYPTION_KEY)
    async with open_database(settings) as database:
        log = Log(settings, database)
        size = json.loads(await log.append_all())["size"]
    ((audited_count,),) = log.execute_sql("select count(*) from recibo.calls where recibo.is_audited(state, receipt)")
    assert size == audited_count > 0
    new_key = generate_key()
    await rotate_keys(Settings(postgres_url=url, encryption_keys=f"{new_key},{v1_full.ENCRYPTION_KEY}"))
    log.settings = Settings(postgres_url=url, encryption_keys=new_key)
    assert await log.list_kinds() == []
