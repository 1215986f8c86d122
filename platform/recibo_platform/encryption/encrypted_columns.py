"""The tables and columns that store encrypted payloads, which a key rotation must rewrite."""

ENCRYPTED_COLUMNS = (
    ("recibo.assistant_versions", "settings"),
    ("recibo.crons", "payload"),
    ("recibo.crons", "identity"),
    ("recibo.item_embeddings", "encrypted_embedding"),
    ("recibo.inputs", "input"),
    ("recibo.inputs", "context"),
    ("recibo.executions", "output"),
    ("recibo.calls", "input"),
    ("recibo.calls", "requested"),
    ("recibo.calls", "evidence"),
    ("recibo.calls", "output"),
    ("recibo.calls", "serialized_value"),
    ("recibo.signals", "payload"),
    ("recibo.runs", "details"),
    ("recibo.chunks", "data"),
    ("recibo.model_requests", "response"),
    ("recibo.model_requests", "continuation"),
    ("recibo.model_requests", "prompt"),
    ("recibo.memory_entries", "turn"),
    ("recibo.payload_blocks", "data"),
    # Secrets move from the queue to the entries, so a rotation must rewrite the queue first.
    ("recibo.audit_queue", "secret"),
    ("recibo.audit_entries", "secret"),
    ("checkpoint_blobs", "blob"),
    ("checkpoint_writes", "blob"),
)
