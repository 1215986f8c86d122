"""Stores the schemas, sinks and dead letters that processes share through the database."""

from recibo_contracts import messages
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import Unavailable, sanitize_text
from recibo_contracts.serialization.codec import SchemaDocument
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.database.query import Session
from recibo_platform.encryption.keyring import keyring
from recibo_platform.json_schema.validator import SchemaValidator
from recibo_platform.observability.logging import log

MAX_DEAD_LETTERS = 10_000


async def save_sinks(session: Session, workspace: Workspace, replace: bool) -> None:
    for name, sink in workspace.sinks.items():
        await queries.sinks.register_sink(session, name=name, types=list(sink.events), replace=replace)


class SchemaRegistry:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._saved_digests: set[str] = set()
        self._incarnation: str | None = None
        self._validators: dict[str | None, SchemaValidator] = {None: SchemaValidator("{}")}

    def set_database_incarnation(self, incarnation: str | None) -> None:
        """Forget the saved digests if `incarnation` has changed, because a restored database may lack those schemas."""
        if incarnation != self._incarnation:
            self._incarnation, self._saved_digests = incarnation, set()

    async def save_schema(self, schema: SchemaDocument) -> None:
        if schema.digest not in self._saved_digests:
            await queries.registry.save_schema(self._database, digest=schema.digest, schema=schema.text)
            self._saved_digests.add(schema.digest)

    async def register_sinks(self, workspace: Workspace) -> None:
        """Start filling the outbox of each sink that is new. Existing sinks keep their event types."""
        await save_sinks(self._database, workspace, replace=False)

    async def load_validator(self, digest: str | None) -> SchemaValidator:
        """Return the validator for `digest`. A schema is saved before a receipt refers to it, and never changes."""
        if digest not in self._validators:
            (row,) = await queries.registry.get_schema(self._database, digest=digest)
            self._validators[digest] = SchemaValidator(row.schema)
        return self._validators[digest]

    def get_cached_validator(self, digest: str | None) -> SchemaValidator | None:
        return self._validators.get(digest)

    async def record_dead_letter(self, subject: str, message: messages.InvalidMessage) -> None:
        subject, reason = sanitize_text(subject), sanitize_text(message.reason)
        sample = "" if keyring.active_key_prefix else sanitize_text(message.sample)
        log.warning("message set aside", subject=subject, reason=reason)
        try:
            await queries.registry.insert_dead_letter(
                self._database, subject=subject, reason=reason, sample=sample, retained_count=MAX_DEAD_LETTERS
            )
        except Unavailable:
            return  # The warning above is then the only record of the message.
