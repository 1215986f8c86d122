"""The limits past which Recibo refuses. docs/reference/limits.md explains each."""

MIB = 1024 * 1024

MAX_PAYLOAD_BYTES = 32 * MIB
MAX_STATE_BYTES = 64 * MIB
MAX_NESTING_DEPTH = 64
MAX_CONTAINERS = 1_000_000
MAX_CALLS_PER_STEP = 50_000
MAX_TASKS_PER_STEP = 50_000
MAX_CHILD_DEPTH = 32
MAX_LABELS = 32
MAX_PRIORITY = 100
MAX_MESSAGE_CHARS = 2000
MAX_DURATION_SECONDS = 10 * 366 * 86400

# NATS takes 1 MiB by default, headers included, and escaping can double a payload inside a message.
MAX_INLINE_BYTES = 256 * 1024
CHUNK_BYTES = 512 * 1024
MAX_ITEMS_PER_MESSAGE = 256
